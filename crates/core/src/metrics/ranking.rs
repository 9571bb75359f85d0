//! Leave-one-out ranking: hit rate and NDCG at K, and AUC.

/// Totals over users. Ties and NaN lose, so a constant model scores 0 on every metric.
#[derive(Clone, Debug)]
pub struct Ranking {
    k: usize,
    users: u64,
    hits: u64,
    gain: f64,
    pairs_won: f64,
}

impl Ranking {
    pub fn at(k: usize) -> Self {
        Self {
            k,
            users: 0,
            hits: 0,
            gain: 0.0,
            pairs_won: 0.0,
        }
    }

    /// Adds one user: the held-out item and its score come first, then the other candidates.
    /// A candidate that repeats, or repeats the held-out item, counts once.
    pub fn add(&mut self, items: &[u32], scores: &[f32]) {
        assert_eq!(items.len(), scores.len(), "one score for each candidate");
        let (held_out, own_score) = (items[0], scores[0]);
        let candidates = items.iter().copied().zip(scores.iter().copied());
        let mut others: Vec<_> = candidates.filter(|&(item, _)| item != held_out).collect();
        others.sort_by_key(|&(item, _)| item);
        others.dedup_by_key(|&mut (item, _)| item);
        let beaten = others.iter().filter(|other| own_score > other.1).count();
        let rank = others.len() - beaten;

        self.users += 1;
        // Beating nothing is no hit, even where there are fewer than K candidates.
        if rank < self.k && beaten > 0 {
            self.hits += 1;
            self.gain += 1.0 / (rank as f64 + 2.0).log2();
        }
        self.pairs_won += beaten as f64 / others.len().max(1) as f64;
    }

    pub fn hit_rate(&self) -> f64 {
        self.hits as f64 / self.users as f64
    }

    pub fn ndcg(&self) -> f64 {
        self.gain / self.users as f64
    }

    /// The mean share of a user's other candidates that score below the held-out item.
    pub fn auc(&self) -> f64 {
        self.pairs_won / self.users as f64
    }
}
