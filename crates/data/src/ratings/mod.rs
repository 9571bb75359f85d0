//! Who rated what, split for leave-one-out evaluation. Memory grows with the number of ratings.

mod layout;
mod locate;
mod rows;
mod sampling;
mod split;

pub use sampling::{Candidates, Sample};

use crate::{fingerprint::Fingerprint, text::GIB};
use burnmark_core::{
    Error, Result,
    random::Seed,
    record::{Data, Warning},
};
use locate::Files;
use rand::RngExt;
use std::path::Path;

/// Five times MovieLens 32M. It also keeps the number of ids within 31 bits.
const FILE_LIMIT: u64 = 4 * GIB;

/// Users and items are numbered from 0 without gaps. Every rating counts as a positive.
#[derive(Debug)]
pub struct Ratings {
    name: String,
    items: usize,
    /// The training items of one user after another.
    training: Vec<u32>,
    /// Where each user's items begin in `training`, and then its length.
    starts: Vec<usize>,
    held_out: Vec<Option<u32>>,
    /// The candidates of a split that comes with its own.
    published: Option<Candidates>,
    skipped: u64,
    warnings: Vec<Warning>,
}

impl Ratings {
    /// Reads a MovieLens file, the NCF paper's three files, or the folder of either.
    ///
    /// Users with fewer than `min_ratings` are left out, except from the paper's finished split.
    pub fn load(path: &Path, min_ratings: usize) -> Result<Self> {
        let mut ratings = match locate::locate(path)? {
            (Files::One(file), name) => split::leave_last_out(&file, min_ratings, name)?,
            (Files::Paper(files), name) => split::as_published(&files, name)?,
        };
        let evaluated = match &ratings.published {
            Some(candidates) => candidates.len(),
            None => ratings.evaluated().count(),
        };
        if evaluated == 0 || ratings.training.is_empty() {
            let cause = "no user has an item to train on, one to hold out and one left unrated; \
                         use more ratings";
            return Err(Error::input(path, cause));
        }
        if evaluated < ratings.users() {
            let others = ratings.users() - evaluated;
            ratings.warnings.push(Warning::new(
                format!(
                    "{others} of {} users are trained on but not evaluated: \
                     they have no rating to hold out, or rated every item",
                    ratings.users()
                ),
                "none is needed: the scores are over the other users",
            ));
        }
        Ok(ratings)
    }

    /// Ratings that can be learned: each user mostly picks from one genre, and its popular items.
    ///
    /// There are at least 4 items, and each user rates from 2 to half of them.
    pub fn synthetic(users: usize, items: usize, per_user: usize, seed: Seed) -> Self {
        const MAX_GENRES: usize = 20;
        const LOYALTY: f64 = 0.9;
        let items = items.max(4);
        let per_user = per_user.clamp(2, items / 2);
        let genres = (items / (2 * per_user)).min(MAX_GENRES);
        let genre_size = items / genres;

        let mut ratings = Self::empty(Data::SYNTHETIC.into(), items, Vec::new());
        let mut last_rated_by = vec![usize::MAX; items];
        for user in 0..users {
            let mut generator = seed.named("ratings").at(user as u64).generator();
            let genre = generator.random_range(0..genres);
            let picks = std::iter::repeat_with(|| {
                if generator.random_bool(LOYALTY) {
                    let rank = generator.random::<f64>().powi(2) * genre_size as f64;
                    genre + genres * rank as usize
                } else {
                    generator.random_range(0..items)
                }
            });
            let mut rated: Vec<u32> = picks
                .filter(|&item| std::mem::replace(&mut last_rated_by[item], user) != user)
                .map(|item| item as u32)
                .take(per_user)
                .collect();
            let held_out = rated.pop();
            ratings.add_user(&rated, held_out);
        }
        ratings
    }

    pub fn users(&self) -> usize {
        self.held_out.len()
    }

    pub fn items(&self) -> usize {
        self.items
    }

    /// The record's `data`, less the example counts, which depend on the number of negatives.
    pub fn describe(&self) -> Data {
        let mut fingerprint = Fingerprint::new();
        fingerprint.number(self.items as u64);
        for (user, held_out) in self.held_out.iter().enumerate() {
            fingerprint.ids(self.training_items(user));
            fingerprint.ids(held_out.as_slice());
        }
        if let Some(candidates) = &self.published {
            fingerprint.ids(&candidates.items);
        }
        Data {
            source: self.name.clone(),
            fingerprint: fingerprint.finish(),
            skipped: self.skipped,
            ..Data::default()
        }
    }

    /// What was left out or assumed, and why.
    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings.clone()
    }

    fn empty(name: String, items: usize, warnings: Vec<Warning>) -> Self {
        Self {
            name,
            items,
            training: Vec::new(),
            starts: vec![0],
            held_out: Vec::new(),
            published: None,
            skipped: 0,
            warnings,
        }
    }

    fn add_user(&mut self, training: &[u32], held_out: Option<u32>) {
        self.training.extend_from_slice(training);
        self.starts.push(self.training.len());
        self.held_out.push(held_out);
    }

    fn skip(&mut self, count: usize, which: &str, remedy: &str) {
        if count > 0 {
            self.skipped += count as u64;
            let message = format!("left out {count} ratings {which}");
            self.warnings.push(Warning::new(message, remedy));
        }
    }

    fn training_items(&self, user: usize) -> &[u32] {
        &self.training[self.starts[user]..self.starts[user + 1]]
    }

    fn has_unrated(&self, user: usize) -> bool {
        self.training_items(user).len() + usize::from(self.held_out[user].is_some()) < self.items
    }

    /// The users who have a held-out item and something to rank it against, with that item.
    fn evaluated(&self) -> impl Iterator<Item = (usize, u32)> {
        let users = (0..self.users()).filter(|&user| self.has_unrated(user));
        users.filter_map(|user| Some((user, self.held_out[user]?)))
    }
}
