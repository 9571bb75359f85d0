//! Which texts train a model, which pick its epoch, and which test it.

use burnmark_core::{Error, Result, random::Seed};
use burnmark_data::labelled::{LabelledTexts, Role};
use rand::seq::SliceRandom;

/// Kim's: one in ten is for validation, and for the test where the data names none.
const SHARES: usize = 10;

pub struct Splits {
    pub train: Vec<usize>,
    pub validation: Vec<usize>,
    /// May be empty.
    pub test: Vec<usize>,
}

/// Class after class, so that every so many of them keep the classes' shares. It does not depend
/// on `--seed`, so that all runs are tested on the same texts.
fn dealt(set: &LabelledTexts) -> Vec<usize> {
    let mut order = Vec::from_iter(0..set.texts.len());
    order.shuffle(&mut Seed::new(0).named("folds").generator());
    order.sort_by_key(|&index| set.texts[index].class);
    order
}

/// Every `step`th from `first` on, and the rest.
fn part(all: Vec<usize>, first: usize, step: usize) -> (Vec<usize>, Vec<usize>) {
    let every = |is_taken| {
        (all.iter().enumerate()).filter(move |(place, _)| (place % step == first) == is_taken)
    };
    <(_, _)>::from([true, false].map(|is_taken| every(is_taken).map(|it| *it.1).collect()))
}

impl Splits {
    /// As the files have them; what they lack comes out of the training texts.
    pub fn as_given(set: &LabelledTexts) -> Result<Self> {
        let of = |role| {
            Vec::from_iter(
                dealt(set)
                    .into_iter()
                    .filter(|&it| set.texts[it].role == role),
            )
        };
        match [Role::Train, Role::Validation, Role::Test].map(of) {
            [train, validation, test] if !validation.is_empty() => Ok(Self {
                train,
                validation,
                test,
            }),
            [rest, _, test] if !test.is_empty() => Self::with_test(rest, test),
            _ => Self::of_fold(set, SHARES, 1),
        }
    }

    /// `fold` counts from 1. All texts take part, whichever file they came in.
    pub fn of_fold(set: &LabelledTexts, folds: usize, fold: usize) -> Result<Self> {
        let (test, rest) = part(dealt(set), fold.saturating_sub(1), folds.max(1));
        match test.is_empty() {
            true => Err(Error::usage(format!(
                "{} texts cannot fill {folds} folds; lower --folds",
                set.texts.len()
            ))),
            false => Self::with_test(rest, test),
        }
    }

    fn with_test(rest: Vec<usize>, test: Vec<usize>) -> Result<Self> {
        let (validation, train) = part(rest, 0, SHARES);
        match train.is_empty() {
            true => Err(Error::usage(
                "too few texts are left to train and to validate on; give --data with more",
            )),
            false => Ok(Self {
                train,
                validation,
                test,
            }),
        }
    }
}
