//! A few numbers that stand for a model's answer, so that two builds can be compared by their records.

use burnmark_core::random::Seed;

const LENGTH: usize = 16;

/// A count sketch: each value is added to one sum, with a sign, both chosen by its place. The
/// relative distance between two sketches then estimates that between their values.
pub(crate) fn sketch<'a>(parts: impl IntoIterator<Item = (&'a str, &'a [f32])>) -> Vec<f64> {
    let mut sums = vec![0.0; LENGTH];
    for (name, values) in parts {
        let seed = Seed::new(0).named(name);
        for (place, &value) in values.iter().enumerate() {
            let bits = seed.at(place as u64).bits();
            let sign = if bits >> 63 == 0 { 1.0 } else { -1.0 };
            sums[bits as usize % LENGTH] += sign * f64::from(value);
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;
    use burnmark_core::check::relative_error;
    use rand::RngExt;

    #[test]
    fn the_distance_of_sketches_is_near_that_of_their_values() {
        for seed in 0..50 {
            let mut generator = Seed::new(seed).generator();
            let values = Vec::from_iter((0..500).map(|_| generator.random_range(-1.0..1.0f32)));
            let mut damaged = values.clone();
            damaged[480..].fill(0.0);
            let [one, other] = [&values, &damaged].map(|it| sketch([("w", &it[..])]));
            let other = Vec::from_iter(other.into_iter().map(|sum| sum as f32));
            let share = relative_error(&other, &one, 0.0) / relative_error(&damaged, &values, 0.0);
            assert!((0.3..3.0).contains(&share), "{seed}: {share}");
        }
    }
}
