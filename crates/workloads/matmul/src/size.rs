//! `--size`.

use burnmark_harness::values;
use serde::{Serialize, Serializer};
use std::{fmt, str::FromStr};

const LONGEST_SIDE: usize = 1 << 20;

/// An `m` x `k` matrix times a `k` x `n` one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub m: usize,
    pub k: usize,
    pub n: usize,
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sides = text
            .split(['x', 'X', '×'])
            .map(|side| values::count_up_to(side.trim(), LONGEST_SIDE));
        match sides.collect::<Result<Vec<_>, _>>().as_deref() {
            Ok(&[side]) => Ok(Self {
                m: side,
                k: side,
                n: side,
            }),
            Ok(&[m, k, n]) => Ok(Self { m, k, n }),
            _ => Err(format!(
                "give N or MxKxN, such as 2048 or 1024x768x3072, with whole numbers from 1 to {LONGEST_SIDE}"
            )),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}x{}", self.m, self.k, self.n)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
