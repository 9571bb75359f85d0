//! From rows to training items and one held-out item for each user.

use super::{
    FILE_LIMIT, Ratings,
    locate::unread_test_lists,
    rows::{Reader, Row},
    sampling::Candidates,
};
use crate::text::{Lines, file_name, quoted};
use burnmark_core::{Error, Result, record::Warning};
use rayon::slice::ParallelSliceMut;
use std::path::{Path, PathBuf};

/// Holds out each user's latest item, as NVIDIA's NCF recipe does.
pub(super) fn leave_last_out(path: &Path, min_ratings: usize, name: String) -> Result<Ratings> {
    let mut reader = Reader::default();
    let (mut rows, timed) = reader.read(path)?;
    let mut counts = vec![0; reader.users.len()];
    for row in &rows {
        counts[row.user as usize] += 1;
    }
    let read = rows.len();
    rows.retain(|row| counts[row.user as usize] >= min_ratings);
    if rows.is_empty() {
        let most = counts.iter().max().unwrap_or(&0);
        let cause =
            format!("no user has {min_ratings} ratings (the most is {most}); lower --min-ratings");
        return Err(Error::input(path, cause));
    }
    let users = renumber(&mut rows, reader.users.len(), |row| &mut row.user);
    let items = renumber(&mut rows, reader.items.len(), |row| &mut row.item);

    let mut ratings = Ratings::empty(name, items, reader.warnings);
    ratings.warnings.extend(unread_test_lists(path));
    if !timed {
        ratings.warnings.push(Warning::new(
            "the ratings have no timestamps, so each user's last row is held out",
            "add a timestamp column unless the rows are in order of time",
        ));
    }
    let dropped_users = counts.len() - users;
    ratings.skip(
        read - rows.len(),
        &format!("by {dropped_users} users who have fewer than {min_ratings}"),
        "lower --min-ratings to keep them",
    );
    rows.par_sort_by(|a, b| a.user.cmp(&b.user).then(a.time.total_cmp(&b.time)));
    add_users(&mut ratings, &rows, users, |_, items| {
        // A user's only rating is of more use in training.
        (items.len() > 1).then(|| items.pop())?
    });
    Ok(ratings)
}

/// Takes the split, and the negatives to rank, as the files give them.
pub(super) fn as_published(files: &[PathBuf; 3], name: String) -> Result<Ratings> {
    let [train_path, test_path, negatives_path] = files;
    let mut reader = Reader::default();
    let (mut train, _) = reader.read(train_path)?;
    let (test, _) = reader.read(test_path)?;
    let mut held_out = vec![None; reader.users.len()];
    for (index, row) in test.iter().enumerate() {
        if held_out[row.user as usize].replace(row.item).is_some() {
            let number = index + 1;
            let cause = format!("rating {number} is its user's second; keep one for each user");
            return Err(Error::input(test_path, cause));
        }
    }
    let candidates = read_negatives(negatives_path, &mut reader, &held_out)?;
    if candidates.len() < test.len() {
        let cause = format!(
            "it has lines for {} of the {} users in {}; use the three files of one split",
            candidates.len(),
            test.len(),
            file_name(test_path)
        );
        return Err(Error::input(negatives_path, cause));
    }

    let mut ratings = Ratings::empty(name, reader.items.len(), reader.warnings);
    ratings.published = Some(candidates);
    let read = train.len();
    train.retain(|row| held_out[row.user as usize] != Some(row.item));
    ratings.skip(
        read - train.len(),
        "in training that are also test ratings",
        "use the three files of one split",
    );
    train.par_sort_by_key(|row| row.user);
    add_users(&mut ratings, &train, held_out.len(), |user, _| {
        held_out[user]
    });
    Ok(ratings)
}

/// Reads lines of `(user,item) negative negative ...`.
fn read_negatives(
    path: &Path,
    reader: &mut Reader,
    held_out: &[Option<u32>],
) -> Result<Candidates> {
    let mut lines = Lines::open(path, FILE_LIMIT)?;
    let mut lists: Vec<Vec<u32>> = vec![Vec::new(); held_out.len()];
    while let Some(line) = lines.next_line()? {
        let parts = line
            .text
            .split(|c: char| c.is_whitespace() || "(),;\"".contains(c));
        let mut ids = parts.filter(|part| !part.is_empty());
        let Some(user_id) = ids.next() else { continue };
        let user = reader.users.number(user_id) as usize;
        let items: Vec<u32> = ids.map(|id| reader.items.number(id)).collect();
        if items.len() < 2 {
            return Err(line.error("expected (user,item) and then negatives; complete the line"));
        }
        if held_out.get(user) != Some(&Some(items[0])) {
            return Err(line.error(format!(
                "the test ratings do not hold this item for user {}; \
                 use the three files of one split",
                quoted(user_id)
            )));
        }
        if !std::mem::replace(&mut lists[user], items).is_empty() {
            let user = quoted(user_id);
            return Err(line.error(format!("a second line for user {user}; keep one")));
        }
    }
    let mut lengths = lists.iter().map(Vec::len).filter(|&length| length > 0);
    let width = lengths.next().unwrap_or(1);
    if let Some(other) = lengths.find(|&length| length != width) {
        let cause = format!(
            "some lines have {} negatives and others {}, so scores would not be comparable; \
             check that the file is whole",
            width - 1,
            other - 1
        );
        return Err(Error::input(path, cause));
    }
    let users = (0..).zip(&lists).filter(|(_, list)| !list.is_empty());
    Ok(Candidates {
        users: users.map(|(user, _)| user).collect(),
        items: lists.concat(),
        width,
    })
}

/// Numbers one kind of id anew, in order of first appearance, and gives how many there are.
fn renumber(rows: &mut [Row], before: usize, id: impl Fn(&mut Row) -> &mut u32) -> usize {
    let mut numbers = vec![None; before];
    let mut count = 0;
    for row in rows {
        let id = id(row);
        *id = *numbers[*id as usize].get_or_insert_with(|| {
            count += 1;
            count - 1
        });
    }
    count as usize
}

/// Adds each user's distinct items from `rows`, which are sorted by user.
fn add_users(
    ratings: &mut Ratings,
    mut rows: &[Row],
    users: usize,
    hold_out: impl Fn(usize, &mut Vec<u32>) -> Option<u32>,
) {
    ratings.training.reserve_exact(rows.len());
    let mut last_rated_by = vec![usize::MAX; ratings.items];
    let mut items = Vec::new();
    let mut repeats = 0;
    for user in 0..users {
        let count = rows
            .iter()
            .take_while(|row| row.user as usize == user)
            .count();
        let own;
        (own, rows) = rows.split_at(count);
        items.clear();
        items.extend(own.iter().map(|row| row.item));
        items.retain(|&item| std::mem::replace(&mut last_rated_by[item as usize], user) != user);
        repeats += count - items.len();
        let held_out = hold_out(user, &mut items);
        ratings.add_user(&items, held_out);
    }
    ratings.skip(
        repeats,
        "of items that the same user had rated before",
        "none is needed: the earliest of each is kept",
    );
}
