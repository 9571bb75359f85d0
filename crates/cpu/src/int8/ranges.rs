//! The range that an activation's bytes are to cover, from two passes over samples of it.

const BINS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// The limit that loses the least information, as in Migacz, "8-bit Inference with TensorRT" (2017).
    Entropy,
    /// The limit that holds this percentage of the values.
    Percentile(f64),
}

/// The first pass: the lowest and the highest value of each channel.
#[derive(Clone, Debug, Default)]
pub struct Extremes(Vec<[f32; 2]>);

impl Extremes {
    pub fn add(&mut self, values: &[f32], channels: usize) {
        self.0.resize(channels, [0.0; 2]);
        for pixel in values.chunks_exact(channels) {
            for ([low, high], &value) in self.0.iter_mut().zip(pixel) {
                (*low, *high) = (low.min(value), high.max(value));
            }
        }
    }

    /// If it `smooths`, a channel larger than the median one hands the square root of its excess
    /// to the weights, as in Xiao et al., "SmoothQuant" (2022). Transformers have a few such.
    pub fn histogram(&self, smooths: bool) -> Histogram {
        let sizes = Vec::from_iter(self.0.iter().map(|[low, high]| high.max(-low)));
        let mut sorted = sizes.clone();
        sorted.sort_by(f32::total_cmp);
        let median = sorted[sorted.len() / 2];
        let divisor = |size: &f32| match smooths && median > 0.0 {
            true => (size / median).max(1.0).sqrt(),
            false => 1.0,
        };
        let divisors = Vec::from_iter(sizes.iter().map(divisor));
        let smoothed = (self.0.iter().zip(&divisors)).map(|(ends, by)| ends.map(|end| end / by));
        Histogram {
            extremes: smoothed.fold([0.0; 2], |all, it| [all[0].min(it[0]), all[1].max(it[1])]),
            counts: vec![0; BINS],
            divisors,
        }
    }
}

/// The second pass: the sizes of the values, each over its channel's divisor.
#[derive(Clone, Debug)]
pub struct Histogram {
    pub divisors: Vec<f32>,
    extremes: [f32; 2],
    counts: Vec<u64>,
}

impl Histogram {
    /// Zeros are left out: every scale holds them exactly, and a ReLU makes many.
    pub fn add(&mut self, values: &[f32]) {
        let width = self.bin_width();
        let factors = Vec::from_iter(self.divisors.iter().map(|it| (it * width).recip()));
        for pixel in values.chunks_exact(factors.len()) {
            for (&value, factor) in pixel.iter().zip(&factors) {
                let bin = ((value.abs() * factor) as usize).min(BINS - 1);
                self.counts[bin] += u64::from(value != 0.0);
            }
        }
    }

    pub fn range(&self, method: Method) -> [f32; 2] {
        let bins = match method {
            Method::Percentile(percent) => self.bins_holding(percent / 100.0),
            Method::Entropy => self.most_faithful_bins(),
        };
        let limit = bins as f32 * self.bin_width();
        [self.extremes[0].max(-limit), self.extremes[1].min(limit)]
    }

    fn bin_width(&self) -> f32 {
        self.extremes[1].max(-self.extremes[0]) / BINS as f32
    }

    fn bins_holding(&self, share: f64) -> usize {
        let (wanted, mut held) = (share * self.counts.iter().sum::<u64>() as f64, 0);
        let last = self.counts.iter().position(|count| {
            held += count;
            held as f64 >= wanted
        });
        last.map_or(BINS, |last| last + 1)
    }

    fn most_faithful_bins(&self) -> usize {
        let levels = if self.extremes[0] < 0.0 { 128 } else { 256 };
        let limits = (levels..=BINS).rev().step_by(8);
        let losses = limits.map(|bins| (self.divergence(bins, levels), bins));
        (losses.min_by(|a, b| a.0.total_cmp(&b.0))).map_or(BINS, |best| best.1)
    }

    /// Kullback and Leibler's, of the values clipped to `bins` from those spread over `levels`.
    fn divergence(&self, bins: usize, levels: usize) -> f64 {
        let (kept, clipped) = self.counts.split_at(bins);
        let [kept_total, clipped] = [kept, clipped].map(|it| it.iter().sum::<u64>() as f64);
        let mut divergence = 0.0;
        for level in 0..levels {
            let merged = level * bins / levels..(level + 1) * bins / levels;
            let count = |bin: usize| kept[bin] as f64 + if bin + 1 == bins { clipped } else { 0.0 };
            let filled = merged.clone().map(count).filter(|&count| count > 0.0);
            let mean = kept[merged].iter().sum::<u64>() as f64 / filled.clone().count() as f64;
            for share in filled.map(|count| count / (kept_total + clipped)) {
                divergence += share * (share * kept_total / mean).ln();
            }
        }
        if divergence.is_nan() {
            f64::INFINITY
        } else {
            divergence
        }
    }
}
