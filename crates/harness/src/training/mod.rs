//! "Train this": the four modes of every model workload, from three parts that it writes.
//!
//! A [`Source`] gives [`Batch`]es, an [`Objective`] turns a model and a batch into outputs and a
//! loss, and a [`Scorer`] judges the model through an [`Evaluation`]. [`Training`] runs the mode.

mod adapter;
mod answers;
mod batch;
mod check;
mod checkpoint;
mod compression;
mod dataset;
mod digest;
mod evaluation;
mod exchange;
mod export;
mod fit;
mod flags;
mod folds;
mod generation;
#[cfg(feature = "gpu")]
mod in_place;
mod int8;
mod learner;
mod modes;
mod parts;
mod passes;
mod perturbation;
mod phases;
mod pipeline;
mod plan;
mod positions;
#[cfg(feature = "gpu")]
mod replay;
mod replicas;
mod saved;
mod scoring;
mod setup;
mod timing;
mod traits;
mod updates;
mod workload;

pub use batch::{Batch, Input, Named};
pub use compression::Compression;
pub use dataset::Dataset;
pub(crate) use digest::sketch;
pub use evaluation::{Evaluation, Scores};
pub use fit::Outcome;
pub use flags::{Mode, ModelFlags};
pub use generation::Tick;
pub use int8::Int8Flags;
pub use learner::{Learner, Loss};
pub use parts::{Parts, Scorer};
pub use pipeline::{Blocks, PipelineFlags};
pub use plan::Decay;
pub use positions::Batches;
pub use saved::SavedWeights;
pub use setup::{Footprint, Training};
pub use traits::{Objective, Source, Stream, stream};
pub use workload::{BatchIterator, Predictor, Workload};
