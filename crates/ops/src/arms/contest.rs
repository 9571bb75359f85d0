//! What an operator says of its arms.

use super::{CONTESTS, Inputs};
use crate::Ops;
use burn::backend::DispatchTensor;
use serde::{Deserialize, Serialize};
use std::{
    fmt,
    str::FromStr,
    sync::{Mutex, PoisonError},
};

/// One way to compute an operator, or with `Eager` and `Graph`, to issue a whole step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Arm {
    Stock,
    Ours,
    Flash,
    Products,
    CublasLt,
    Cudnn,
    Eager,
    Graph,
}

impl Arm {
    /// A library runs on a stream of its own, which a graph cannot record.
    pub fn is_library(self) -> bool {
        matches!(self, Self::CublasLt | Self::Cudnn)
    }

    /// Foreign code can end the process, and a misaligned tensor-core load ends its GPU context.
    pub(super) fn may_crash(self) -> bool {
        self.is_library() || self == Self::Flash
    }
}

impl fmt::Display for Arm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for Arm {
    type Err = serde_json::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into())
    }
}

/// The shape that an operator is called with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Case {
    /// What changes from batch to batch. Sizes within a power of two share their arm.
    pub sizes: Vec<usize>,
    /// What the model fixes.
    pub exact: Vec<usize>,
    /// Whether there is a backward pass.
    pub training: bool,
}

impl Case {
    pub fn sizes<const N: usize>(&self) -> [usize; N] {
        self.sizes[..].try_into().expect("the operator's own sizes")
    }

    pub fn exact<const N: usize>(&self) -> [usize; N] {
        self.exact[..].try_into().expect("the operator's own sizes")
    }

    /// A usual probability of dropout in training, and none otherwise.
    pub fn dropout(&self) -> f64 {
        if self.training { 0.1 } else { 0.0 }
    }

    /// The largest case that shares this one's arm.
    pub(super) fn class(&self) -> Self {
        Self {
            sizes: self.sizes.iter().map(|it| it.next_power_of_two()).collect(),
            ..self.clone()
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let passes = if self.training { "train" } else { "infer" };
        write!(formatter, "{passes} {:?} {:?}", self.sizes, self.exact)
    }
}

/// An operator's arms, and how to try them.
pub struct Contest {
    pub operator: &'static str,
    /// Besides `Stock`. Where nothing is measured, the first that is no library runs.
    pub arms: &'static [Arm],
    /// Why an arm cannot take a case on this device.
    pub obstacle: fn(&Ops, Arm, &Case) -> Option<String>,
    /// Calls the operator once on new inputs, and gives its output.
    pub call: fn(&Ops, &Case, &mut Inputs) -> DispatchTensor,
}

static ENTERED: Mutex<Vec<&Contest>> = Mutex::new(Vec::new());

/// Makes a program's own contest known to its child processes. It comes before the harness's `main`.
pub fn enter(contest: &'static Contest) {
    let mut entered = ENTERED.lock().unwrap_or_else(PoisonError::into_inner);
    entered.push(contest);
}

pub(super) fn all() -> Vec<&'static Contest> {
    let entered = ENTERED.lock().unwrap_or_else(PoisonError::into_inner);
    [CONTESTS, &entered].concat()
}
