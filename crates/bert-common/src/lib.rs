//! What the BERT workloads share: flags, model lookup, batches and the fine-tuning recipe.
//!
//! A binary finds its [`Encoder`], turns its files into a [`Dataset`], and runs [`FineTuning`].

mod batch;
mod dataset;
mod encoder;
mod fine_tuning;
mod flags;
pub mod glue;

pub use batch::{Batch, Padding, Target, Tokens, select_rows};
pub use dataset::{Dataset, Needs, Split};
pub use encoder::Encoder;
pub use fine_tuning::{FineTuning, Input};
pub use flags::BertFlags;
