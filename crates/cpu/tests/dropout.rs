use burnmark_cpu::dropout::Mask;

const COUNT: u32 = 1 << 18;

fn kept(probability: f64, key: u64) -> Vec<bool> {
    let mask = Mask::new(probability, key);
    (0..COUNT).map(|index| mask.factor(index) != 0.0).collect()
}

/// Within 4.5 standard deviations of the binomial's mean.
fn assert_rate(draws: impl Iterator<Item = bool>, expected: f64) {
    let (hits, count) = draws.fold((0.0, 0.0), |(hits, count), hit| {
        (hits + f64::from(hit), count + 1.0)
    });
    let deviation = (expected * (1.0 - expected) / count).sqrt();
    assert!(
        (hits / count - expected).abs() <= 4.5 * deviation,
        "{} for {expected}",
        hits / count
    );
}

#[test]
fn elements_are_kept_at_the_stated_rate() {
    for probability in [0.0, 0.1, 0.5, 0.9] {
        assert_rate(
            kept(probability, 0x1234_5678_9ABC_DEF0).into_iter(),
            1.0 - probability,
        );
    }
}

#[test]
fn neighbours_in_a_row_or_a_column_are_independent() {
    let mask = kept(0.5, 0xDEAD_BEEF_0BAD_F00D);
    for lag in [1, 2, 64, 128, 256, 768, 4096, 65_536] {
        assert_rate(mask.iter().zip(&mask[lag..]).map(|(a, b)| a == b), 0.5);
    }
}

#[test]
fn two_keys_give_independent_masks() {
    let (first, second) = (
        kept(0.5, 0x9E6C_63D0_676A_9A99),
        kept(0.5, 0x2545_F491_4F6C_DD1D),
    );
    assert_rate(first.iter().zip(&second).map(|(a, b)| a == b), 0.5);
}
