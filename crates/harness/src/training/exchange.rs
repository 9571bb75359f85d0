//! Averages an update's gradients over the ranks, through host memory.

use super::{
    compression::{Compression, take_halves, take_largest},
    phases::Phases,
};
use crate::ranks::Ranks;
use burn::tensor::TensorData;
use burnmark_core::{
    Result,
    record::{Counts, Measurement, RankFigures},
    timing::{Meter, StepSample},
};
use burnmark_ops::parameters::{Arrays, floats};
use half::{f16, slice::HalfFloatSliceExt};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// The values in one collective: 16 MiB of f32, which is past the point where latency matters.
const BUCKET: usize = 1 << 22;

/// One rank's part in an update. With no examples, it has no gradients.
pub(super) struct Contribution {
    pub examples: u64,
    pub loss: f32,
    /// Of its mean loss, times `loss_scale`.
    pub gradients: Arrays,
    pub loss_scale: f32,
}

#[derive(Serialize, Deserialize)]
struct Header {
    examples: u64,
    /// JSON has no NaN.
    loss_bits: u32,
    finite: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    wait: Duration,
    communication: Duration,
    bytes: u64,
}

pub(super) struct Exchange {
    pub ranks: Ranks,
    compression: Compression,
    /// What compression has held back of each gradient, in the order of their names.
    pub residual: Vec<f32>,
    /// This rank's weighted gradients, and the sum over the ranks, in that order too.
    own: Vec<f32>,
    total: Vec<f32>,
    /// Of the steps that are not yet known to be warm.
    pending: Traffic,
    pub traffic: Traffic,
}

impl Exchange {
    pub fn new(compression: Compression, ranks: Ranks) -> Self {
        Self {
            ranks,
            compression,
            residual: Vec::new(),
            own: Vec::new(),
            total: Vec::new(),
            pending: Traffic::default(),
            traffic: Traffic::default(),
        }
    }

    /// A process alone still compresses, so that the effect on quality can be seen without MPI.
    pub fn is_needed(&self) -> bool {
        self.ranks.are_several() || self.compression != Compression::None
    }

    /// The gradients and the loss of all ranks' examples. `began` is when this rank's own were
    /// ready on its device.
    pub fn average(
        &mut self,
        own: Contribution,
        began: Instant,
        phases: &mut Phases,
    ) -> Result<(Arrays, f32)> {
        let Contribution {
            examples,
            loss,
            mut gradients,
            loss_scale,
        } = own;
        let is_finite = |array| {
            floats(array)
                .iter()
                .fold(true, |all, value| all & value.is_finite())
        };
        let finite = self.compression == Compression::None || gradients.values().all(is_finite);
        phases.end("communication")?;
        let arrived = Instant::now();
        let headers = self.ranks.gather(&Header {
            examples,
            loss_bits: loss.to_bits(),
            finite,
        })?;
        let waited = arrived.elapsed();
        phases.end("wait for ranks")?;

        if headers.iter().any(|header| header.examples == 0) {
            fill_with_zeros(&mut gradients, &self.ranks)?;
        }
        let all_examples = headers.iter().map(|header| header.examples).sum::<u64>() as f32;
        let weighted_loss = |header: &Header| {
            f32::from_bits(header.loss_bits) * (header.examples as f32 / all_examples)
        };
        let weight = examples as f32 / all_examples / loss_scale;
        self.own.clear();
        for array in gradients.values() {
            self.own
                .extend(floats(array).iter().map(|value| value * weight));
        }
        // An overflow must reach every rank, and must stay out of the residuals.
        let compression = match headers.iter().all(|header| header.finite) {
            true => self.compression,
            false => Compression::None,
        };
        self.pending.bytes += self.sum(compression, &gradients)? as u64;
        let mut sums = self.total.iter();
        for array in gradients.values_mut() {
            let values = array.as_mut_slice::<f32>().expect("gradients are f32");
            let (these, rest) = sums.as_slice().split_at(values.len());
            values
                .iter_mut()
                .zip(these)
                .for_each(|(value, sum)| *value = sum * loss_scale);
            sums = rest.iter();
        }
        self.pending.wait += waited;
        self.pending.communication += began.elapsed() - waited;
        Ok((gradients, headers.iter().map(weighted_loss).sum()))
    }

    /// Fills `total`, and returns the bytes that this rank handed over.
    fn sum(&mut self, compression: Compression, layout: &Arrays) -> Result<usize> {
        let length = self.own.len();
        self.total.resize(length, 0.0);
        if compression != Compression::None {
            self.residual.resize(length, 0.0);
            self.residual
                .iter_mut()
                .zip(&self.own)
                .for_each(|(kept, new)| *kept += new);
        }
        match compression {
            Compression::None => {
                let buckets = self.own.chunks(BUCKET).zip(self.total.chunks_mut(BUCKET));
                buckets.for_each(|(own, total)| self.ranks.sum(own, total));
                Ok(length * size_of::<f32>())
            }
            Compression::F16 => {
                let [mut own, mut sums] = [(); 2].map(|()| vec![f16::ZERO; length.min(BUCKET)]);
                for (residual, total) in self
                    .residual
                    .chunks_mut(BUCKET)
                    .zip(self.total.chunks_mut(BUCKET))
                {
                    let (own, sums) = (&mut own[..total.len()], &mut sums[..total.len()]);
                    take_halves(residual, self.ranks.count, own);
                    self.ranks.sum_halves(own, sums);
                    sums.convert_to_f32_slice(total);
                }
                Ok(length * size_of::<f16>())
            }
            Compression::TopK(ratio) => self.sum_largest(ratio, layout),
        }
    }

    /// Ranks pick different places, so their entries are gathered and added here, in rank order.
    fn sum_largest(&mut self, ratio: f64, layout: &Arrays) -> Result<usize> {
        self.total.fill(0.0);
        let (mut entries, mut bucket, mut next, mut bytes) = (Vec::new(), 0, 0, 0);
        for length in layout
            .values()
            .map(TensorData::num_elements)
            .filter(|&length| length > 0)
        {
            take_largest(
                &mut self.residual[next..][..length],
                ratio,
                next - bucket,
                &mut entries,
            );
            next += length;
            if next - bucket < BUCKET && next < self.total.len() {
                continue;
            }
            for part in self.ranks.gather_bytes(bytemuck::cast_slice(&entries))? {
                for [place, bits] in part
                    .chunks_exact(8)
                    .map(bytemuck::pod_read_unaligned::<[u32; 2]>)
                {
                    self.total[bucket + place as usize] += f32::from_bits(bits);
                }
            }
            (bucket, bytes) = (next, bytes + size_of_val(&entries[..]));
            entries.clear();
        }
        Ok(bytes)
    }

    /// What a stage of a pipeline has waited and sent in a step.
    pub fn note(&mut self, wait: Duration, bytes: u64) {
        self.pending.wait += wait;
        self.pending.bytes += bytes;
    }

    /// Keeps the traffic of this sample's steps, unless they were cold.
    pub fn settle(&mut self, sample: &StepSample) {
        let pending = std::mem::take(&mut self.pending);
        if !sample.cold {
            self.traffic.wait += pending.wait;
            self.traffic.communication += pending.communication;
            self.traffic.bytes += pending.bytes;
        }
    }
}

/// Gives a rank without examples the shapes of rank 0, which always has some.
fn fill_with_zeros(gradients: &mut Arrays, ranks: &Ranks) -> Result<()> {
    let shape = |(name, array): (&String, &TensorData)| (name.clone(), array.shape().to_vec());
    let shapes: BTreeMap<_, _> = gradients.iter().map(shape).collect();
    for (name, shape) in ranks.gather(&shapes)?.swap_remove(0) {
        gradients
            .entry(name)
            .or_insert_with(|| TensorData::zeros::<f32, _>(shape));
    }
    Ok(())
}

/// A meter's measurement, with each rank's own figures where there are several.
pub(super) fn measurement_of_ranks(
    meter: &Meter,
    counts: Option<Counts>,
    traffic: Traffic,
    ranks: &Ranks,
) -> Result<Measurement> {
    let mut measurement = meter.measurement();
    measurement.counts = counts;
    if ranks.are_several() {
        measurement.by_rank = ranks.gather(&RankFigures {
            steps: meter.steps(),
            latency_ms: measurement.latency_ms.clone(),
            wait_s: traffic.wait.as_secs_f64(),
            communication_s: traffic.communication.as_secs_f64(),
            communication_bytes: traffic.bytes,
        })?;
    }
    Ok(measurement)
}
