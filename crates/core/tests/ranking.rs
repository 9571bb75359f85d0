use burnmark_core::metrics::ranking::Ranking;
use proptest::{prelude::*, test_runner::RngSeed};

fn score(k: usize, items: &[u32], scores: &[f32]) -> (f64, f64, f64) {
    let mut ranking = Ranking::at(k);
    ranking.add(items, scores);
    (ranking.hit_rate(), ranking.ndcg(), ranking.auc())
}

#[test]
fn third_place_of_five_earns_half_the_gain() {
    let (items, scores) = ([9, 1, 2, 3, 4], [0.5, 0.9, 0.7, 0.1, 0.2]);
    assert_eq!(score(3, &items, &scores), (1.0, 0.5, 0.5));
    assert_eq!(score(2, &items, &scores), (0.0, 0.0, 0.5));
}

#[test]
fn a_constant_model_scores_zero_even_among_few_candidates() {
    assert_eq!(score(10, &[9, 1, 2], &[0.3; 3]), (0.0, 0.0, 0.0));
}

#[test]
fn nan_loses_on_either_side() {
    assert_eq!(
        score(10, &[9, 1, 2], &[f32::NAN, 0.0, 0.0]),
        (0.0, 0.0, 0.0)
    );
    assert_eq!(score(1, &[9, 1, 2], &[1.0, f32::NAN, 0.0]), (0.0, 0.0, 0.5));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn repeated_candidates_change_nothing(
        scores in prop::collection::vec(-3i8..3, 2..20),
        repeats in prop::collection::vec(0u32..20, 0..30),
    ) {
        let score_of = |items: &[u32]| {
            let scores: Vec<f32> = items.iter().map(|&item| scores[item as usize].into()).collect();
            score(4, items, &scores)
        };
        let count = scores.len() as u32;
        let distinct: Vec<u32> = (0..count).collect();
        let repeated: Vec<u32> = (0..count).chain(repeats.iter().map(|item| item % count)).collect();
        prop_assert_eq!(score_of(&distinct), score_of(&repeated));
    }
}
