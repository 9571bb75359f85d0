//! Metrics of predicted scores. Each is NaN where one side is constant or holds NaN.

/// Pearson's correlation of two equally long lists.
pub fn pearson(first: &[f64], second: &[f64]) -> f64 {
    let centred = |values: &[f64]| -> Vec<f64> {
        // Measured from the first value, a constant list is exactly zero.
        let moved = values.iter().map(|value| value - values[0]);
        let mean = moved.clone().sum::<f64>() / values.len() as f64;
        moved.map(|value| value - mean).collect()
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let (first, second) = (centred(first), centred(second));
    dot(&first, &second) / (dot(&first, &first) * dot(&second, &second)).sqrt()
}

/// Spearman's rank correlation, in which equal values share their mean rank.
pub fn spearman(first: &[f64], second: &[f64]) -> f64 {
    pearson(&ranks(first), &ranks(second))
}

fn ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.retain(|value| !value.is_nan());
    sorted.sort_by(f64::total_cmp);
    let rank = |&value: &f64| {
        let below = sorted.partition_point(|&other| other < value);
        let up_to = sorted.partition_point(|&other| other <= value);
        if value.is_nan() {
            value
        } else {
            (below + up_to) as f64 / 2.0
        }
    };
    values.iter().map(rank).collect()
}
