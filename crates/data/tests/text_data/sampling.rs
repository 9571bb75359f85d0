use crate::saved;
use burnmark_core::random::Seed;
use burnmark_data::ratings::{Ratings, Sample};
use std::collections::{HashMap, HashSet};

fn positives(epoch: &[Sample]) -> HashSet<(u32, u32)> {
    let positives = epoch.iter().filter(|sample| sample.is_positive());
    positives.map(|s| (s.user(), s.item())).collect()
}

/// Pearson's statistic against equal counts, in standard deviations above its mean.
fn unevenness(counts: &[usize]) -> f64 {
    let expected = counts.iter().sum::<usize>() as f64 / counts.len() as f64;
    let term = |&count: &usize| (count as f64 - expected).powi(2) / expected;
    let freedom = (counts.len() - 1) as f64;
    (counts.iter().map(term).sum::<f64>() - freedom) / (2.0 * freedom).sqrt()
}

#[test]
fn an_epoch_holds_each_positive_once_and_only_true_negatives() {
    let ratings = Ratings::synthetic(300, 200, 21, Seed::new(1));
    let epoch = ratings.epoch(4, Seed::new(2));
    assert_eq!((epoch.len(), ratings.epoch_len(4)), (30_000, 30_000));
    let rated = positives(&epoch);
    assert_eq!(rated.len(), 6000);
    for sample in epoch {
        assert!(sample.item() < 200);
        let pair = (sample.user(), sample.item());
        assert_eq!(rated.contains(&pair), sample.is_positive());
    }
    let candidates = ratings.candidates(50, Seed::new(3));
    assert_eq!(candidates.len(), 300);
    for (user, items) in (0..300).map(|index| candidates.get(index)) {
        assert_eq!(items.len(), 51);
        assert!(!items[1..].contains(&items[0]));
        assert!(items.iter().all(|&item| !rated.contains(&(user, item))));
    }
}

#[test]
fn an_epoch_depends_on_the_seed_and_not_on_the_threads() {
    let ratings = Ratings::synthetic(2000, 500, 41, Seed::new(1));
    let on = |threads, seed| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        pool.unwrap().install(|| ratings.epoch(4, Seed::new(seed)))
    };
    let (epoch, mut next) = (on(1, 5), on(1, 6));
    assert!(epoch == on(3, 5));

    // Each tenth of the users is spread evenly over each hundredth of the epoch.
    let mut counts = vec![0; 1000];
    for (index, sample) in epoch.iter().enumerate() {
        counts[index * 100 / epoch.len() * 10 + sample.user() as usize / 200] += 1;
    }
    assert!(unevenness(&counts) < 4.0);

    let mut sorted = epoch;
    sorted.sort_unstable();
    next.sort_unstable();
    assert!(sorted != next, "negatives are drawn anew");
    assert_eq!(positives(&sorted), positives(&next));
}

#[test]
fn negatives_are_uniform_and_a_user_with_every_item_gets_none() {
    let rows = |user, count| (0..count).map(move |item| format!("{user},{item},5,{item}\n"));
    let text: String = rows(0, 100).chain(rows(1, 90)).chain(rows(2, 10)).collect();
    let ratings = Ratings::load(&saved("ratings.csv", text).1, 1).unwrap();
    let epoch = ratings.epoch(500, Seed::new(1));
    assert_eq!(epoch.len(), 99 + 501 * (89 + 9));
    for (user, free) in [(0, 0), (1, 11), (2, 91)] {
        let mut counts = HashMap::new();
        for sample in epoch
            .iter()
            .filter(|s| s.user() == user && !s.is_positive())
        {
            *counts.entry(sample.item()).or_insert(0) += 1;
        }
        let counts: Vec<usize> = counts.into_values().collect();
        assert_eq!(counts.len(), free);
        assert!(free == 0 || unevenness(&counts) < 4.0);
    }
    assert_eq!(ratings.candidates(100, Seed::new(1)).len(), 2);
    assert!(ratings.warnings()[0].message.contains("1 of 3 users"));
}

#[test]
fn synthetic_ratings_can_be_learned_from_who_rated_what() {
    let (users, items) = (400, 800);
    let ratings = Ratings::synthetic(users, items, 20, Seed::new(1));
    let mut rated = vec![Vec::new(); users];
    for (user, item) in positives(&ratings.epoch(0, Seed::new(1))) {
        rated[user as usize].push(item as usize);
    }
    let mut together = vec![0; items * items];
    for list in &rated {
        for (a, b) in list.iter().flat_map(|a| list.iter().map(move |b| (a, b))) {
            together[a * items + b] += 1;
        }
    }
    let candidates = ratings.candidates(100, Seed::new(1));
    let hits = (0..users)
        .map(|index| candidates.get(index))
        .filter(|&(user, list)| {
            let score = |&item: &u32| -> u32 {
                let others = rated[user as usize].iter();
                others
                    .map(|other| together[item as usize * items + other])
                    .sum()
            };
            list[1..]
                .iter()
                .filter(|item| score(item) >= score(&list[0]))
                .count()
                < 10
        });
    // Chance is a tenth.
    assert!(hits.count() > users * 7 / 10);
}
