//! What the BERT workloads share: flags, model lookup, batches and the fine-tuning recipe.
//!
//! A binary finds its [`Encoder`], turns its files into a [`Dataset`], and runs the parts of
//! [`FineTuning`].

mod batch;
mod dataset;
mod encoder;
mod fine_tuning;
mod flags;
pub mod glue;
mod glue_task;
mod objective;
mod workload;

pub use batch::{Padding, Target, tokens};
pub use dataset::{Dataset, Needs, Split};
pub use encoder::Encoder;
pub use fine_tuning::FineTuning;
pub use flags::{BertFlags, InputFlags};
pub use workload::{Batch, Input, Tokens, select_rows};

use burnmark_core::{About, Result, metrics::Metric};
use burnmark_harness::{
    Run,
    training::{Parts, Training},
};
use burnmark_models::bert::Bert;

/// A workload of sequences with these metrics, and a PyTorch twin.
pub fn about(metrics: impl IntoIterator<Item = Metric>) -> About {
    About::model("sequences", metrics)
        .label("task", "{}")
        .label("seq_length", "length {}")
        .twins(&["pytorch"])
}

/// [`Training::run_parts`], compiled once for all that train a [`Bert`].
pub fn run(training: &Training, parts: &Parts<Bert>, run: &mut Run) -> Result<()> {
    training.run_parts(parts, run)
}
