//! Layers on bytes against exact integers and f64, in every instruction set of this machine.

use burnmark_cpu::{
    conv::{Convolution, Windows, max_pool},
    int8::{Answer, Ending, Extremes, Instructions, Layer, Method, Quantizer, Scale, Weights},
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

fn uniform(random: &mut Xoshiro256PlusPlus, count: usize) -> Vec<f32> {
    Vec::from_iter((0..count).map(|_| random.random_range(-1.0..1.0)))
}

fn quantizer(range: [f32; 2], channels: usize) -> Quantizer {
    Quantizer::new(Scale::covering(range), &vec![1.0; channels])
}

fn distance(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let squares: f32 = actual
        .iter()
        .zip(expected)
        .map(|(a, b)| (a - b).powi(2))
        .sum();
    (squares / expected.iter().map(|it| it * it).sum::<f32>()).sqrt()
}

#[test]
fn sums_are_exact_and_values_near_those_in_f32_at_odd_shapes() {
    for seed in 0..60 {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let [images, height, width, stride] =
            [3, 9, 9, 2].map(|most| random.random_range(1..=most));
        let (channels, kernel) = (random.random_range(3..40), [1, 3, 7][seed as usize % 3]);
        let filters = random.random_range(if seed % 10 == 0 { 500..700 } else { 8..140 });
        let shape = [images, height, width, channels];
        let (maps, floats) = (
            uniform(random, shape.iter().product()),
            uniform(random, filters * channels * kernel * kernel),
        );
        let (gains, biases) = (uniform(random, filters), uniform(random, filters));
        let divisors = Vec::from_iter((0..channels).map(|_| random.random_range(1.0..1.5)));
        let input = Quantizer::new(Scale::covering([-1.0, 1.0]), &divisors).apply(&maps, shape);
        let weights = Weights::new(&floats, kernel, &divisors);
        let mut layer = Layer::new(&weights, stride, input.scale, [&gains, &biases]);

        let convolution = Convolution {
            windows: Windows::new(shape, kernel, stride),
            filters,
        };
        let mut expected = convolution.forward(&maps, &floats, None);
        for (at, value) in expected.iter_mut().enumerate() {
            *value = *value * gains[at % filters] + biases[at % filters];
        }
        let (sums, ends) = (layer.sums(&input), quantizer([-2.0, 9.0], filters));
        let residual = ends.apply(&uniform(random, expected.len()), convolution.output_shape());
        for instructions in Instructions::available() {
            layer.instructions = instructions;
            let case = format!("seed {seed} on {}", instructions.name());
            assert!(layer.sums(&input) == sums, "{case}");
            let values = layer.floats(&input);
            assert!(distance(&values, &expected) < 0.025, "{case}");
            let mut audit =
                layer.audit(&weights, [&gains, &biases], &input, Answer::Floats(&values));
            for ending in [Ending::Plain, Ending::Gelu, Ending::Plus(&residual)] {
                let bytes = layer.bytes(&input, ending, &ends);
                audit = audit.and(layer.audit(
                    &weights,
                    [&gains, &biases],
                    &input,
                    Answer::Bytes(&bytes, ending, &ends),
                ));
            }
            assert!(
                audit.sums > 0 && audit.float_error < 1e-5,
                "{case}: {audit:?}"
            );
            assert_eq!((audit.wrong_sums, audit.wrong_bytes), (0, 0), "{case}");
        }
    }
}

#[test]
fn the_largest_bytes_and_weights_do_not_saturate() {
    let (depth, ones, zeros) = (4096, [1.0; 2], [0.0; 2]);
    let weights = Weights::new(
        &[vec![1.0; depth], vec![-1.0; depth]].concat(),
        1,
        &vec![1.0; depth],
    );
    let input = quantizer([0.0, 1.0], depth).apply(&vec![1.0; depth], [1, 1, 1, depth]);
    let mut layer = Layer::new(&weights, 1, input.scale, [&ones, &zeros]);
    for instructions in Instructions::available() {
        layer.instructions = instructions;
        assert_eq!(layer.sums(&input), [4096 * 255 * 32, -4096 * 255 * 32]);
        assert!(distance(&layer.floats(&input), &[4096.0, -4096.0]) < 1e-6);
    }
}

#[test]
fn an_audit_finds_other_weights_and_one_wrong_byte() {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(0);
    let [weights, others] =
        [(); 2].map(|()| Weights::new(&uniform(random, 16 * 24), 1, &[1.0; 24]));
    let input = quantizer([-1.0, 1.0], 24).apply(&uniform(random, 5 * 24), [5, 1, 1, 24]);
    let (affine, ends) = ([&[1.0; 16][..], &[0.0; 16]], quantizer([-8.0, 8.0], 16));
    let layer = Layer::new(&weights, 1, input.scale, affine);
    let mut bytes = layer.bytes(&input, Ending::Plain, &ends);
    bytes.values_mut()[79] ^= 2;
    let answer = Answer::Bytes(&bytes, Ending::Plain, &ends);
    assert_eq!(layer.audit(&weights, affine, &input, answer).wrong_bytes, 1);
    assert_eq!(layer.audit(&others, affine, &input, answer).wrong_sums, 80);
}

#[test]
fn pooling_bytes_is_pooling_their_values() {
    let (random, shape) = (&mut Xoshiro256PlusPlus::seed_from_u64(0), [2, 7, 6, 5]);
    let bytes = quantizer([-1.0, 1.0], 5).apply(&uniform(random, 420), shape);
    let expected = max_pool::forward(&Windows::new(shape, 3, 2), &bytes.floats()).0;
    assert_eq!(bytes.max_pool(3, 2).floats(), expected);
}

#[test]
fn both_methods_clip_an_outlier_and_keep_the_rest() {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(0);
    // Exponential, so that 1% of the values are above ln 100.
    let mut values = Vec::from_iter((0..200_000).map(|_| -(1.0 - random.random::<f32>()).ln()));
    values[0] = 80.0;
    let mut extremes = Extremes::default();
    extremes.add(&values, 1);
    let mut histogram = extremes.histogram(false);
    histogram.add(&values);
    assert_eq!(histogram.range(Method::Percentile(100.0)), [0.0, 80.0]);
    assert!((histogram.range(Method::Percentile(99.0))[1] - 100f32.ln()).abs() < 0.1);
    let [low, high] = histogram.range(Method::Entropy);
    assert!(low == 0.0 && (8.0..30.0).contains(&high), "{high}");
}

#[test]
fn smoothing_divides_a_channel_by_the_root_of_its_excess() {
    let mut extremes = Extremes::default();
    extremes.add(&[0.5, 1.0, -16.0], 3);
    assert_eq!(extremes.histogram(true).divisors, [1.0, 1.0, 4.0]);
    assert_eq!(extremes.histogram(false).divisors, [1.0; 3]);
}
