//! The operators of one step of a beam search, in which each row is a hypothesis. None has a gradient.

use crate::{
    AttentionOptions, Ops,
    attention::{merge, split},
    faults,
    host::Values,
    parameters::{self, device_failure},
};
use burn::tensor::{
    DType, FloatDType, Int, Tensor, TensorData,
    activation::{log_softmax, softmax},
};
use burnmark_core::Result;
use burnmark_cpu::decoding::{Position, attend, likeliest};

/// One layer's keys and values of the words so far.
#[derive(Debug, Default)]
pub struct Past {
    /// For Burn's arm: [hypotheses, heads, steps, head width].
    joined: Option<[Tensor<4>; 2]>,
    /// For ours, as each step left them. They never move.
    steps: Vec<[Values; 2]>,
    /// For each of those steps, the row in which each hypothesis has its ancestor.
    ancestors: Vec<Vec<i32>>,
}

/// The hypothesis that each new one continues.
#[derive(Debug)]
pub struct Reordering {
    parents: Vec<i32>,
    on_device: Tensor<1, Int>,
}

impl Reordering {
    pub fn new(parents: Vec<i32>, ops: &Ops) -> Self {
        let data = TensorData::new(parents.clone(), [parents.len()]);
        Self {
            on_device: Tensor::from_data(data, (ops.device(), DType::I32)),
            parents,
        }
    }

    pub fn of_rows<const D: usize>(&self, tensor: Tensor<D>) -> Tensor<D> {
        tensor.select(0, self.on_device.clone())
    }

    pub fn apply_to(&self, past: &mut Past) {
        past.joined = past
            .joined
            .take()
            .map(|both| both.map(|it| self.of_rows(it)));
        for rows in &mut past.ancestors {
            *rows = Vec::from_iter(self.parents.iter().map(|&parent| rows[parent as usize]));
        }
    }
}

impl Ops {
    /// Adds this step's keys and values to `past`, and attends to all of it.
    pub fn attend_to_past(
        &self,
        [query, key, value]: [Tensor<2>; 3],
        past: &mut Past,
        heads: usize,
    ) -> Tensor<2> {
        let (_op, [rows, width]) = (self.operator("attention"), query.dims());
        if self.tuned_on_cpu("attend_to_past") {
            past.steps.push([key, value].map(Values::of));
            past.ancestors.push((0..rows as i32).collect());
            let context = attend(
                &Values::of(query),
                [heads, width / heads],
                past.steps.len(),
                |row, step| {
                    let first = past.ancestors[step][row] as usize * width;
                    let [key, value] = past.steps[step].each_ref().map(|it| &it[first..][..width]);
                    Position {
                        key,
                        value,
                        bias: 0.0,
                    }
                },
            );
            return faults::in_output(Values::new(context, [rows, width])).into_tensor();
        }
        let mut earlier = past.joined.take().into_iter().flatten();
        let joined = [key, value].map(|new| {
            let parts = earlier.next().into_iter().chain([split(new, rows, heads)]);
            Tensor::cat(parts.collect(), 2)
        });
        past.joined = Some(joined.clone());
        self.attend_by_heads(split(query, rows, heads), joined, None)
    }

    /// Each sentence's hypotheses, which are consecutive rows of `query`, attend to its one copy of
    /// the keys and values: [sentences * length, width].
    pub fn attend_to_source(
        &self,
        [query, key, value]: [Tensor<2>; 3],
        options: &AttentionOptions,
    ) -> Tensor<2> {
        let (_op, heads) = (self.operator("attention"), options.heads);
        let ([sentences, length], [rows, width]) = (options.key_bias.dims(), query.dims());
        if self.tuned_on_cpu("attend_to_source") {
            let [query, keys, values, biases] =
                [query, key, value, options.key_bias.clone()].map(Values::of);
            let (keys, values, biases) = (&keys[..], &values[..], &biases[..]);
            let context = attend(&query, [heads, width / heads], length, |row, word| {
                let at = row / (rows / sentences) * length + word;
                let [key, value] = [keys, values].map(|it| &it[at * width..][..width]);
                Position {
                    key,
                    value,
                    bias: biases[at],
                }
            });
            return faults::in_output(Values::new(context, [rows, width])).into_tensor();
        }
        let [query, key, value] = [query, key, value].map(|it| split(it, sentences, heads));
        self.attend_by_heads(
            query,
            [key, value],
            Some(options.key_bias.clone().unsqueeze_dims(&[1, 2])),
        )
    }

    fn attend_by_heads(
        &self,
        query: Tensor<4>,
        [key, value]: [Tensor<4>; 2],
        bias: Option<Tensor<4>>,
    ) -> Tensor<2> {
        let scale = (query.dims()[3] as f32).sqrt();
        let scores = (query / scale).matmul(key.transpose()).cast(DType::F32);
        let shares = softmax(bias.into_iter().fold(scores, Tensor::add), 3);
        merge(self.lowered(shares).matmul(value))
    }

    /// The `count` likeliest words of each row, best first, with their log-probabilities. It waits
    /// for the device.
    pub fn likeliest_words(&self, logits: Tensor<2>, count: usize) -> Result<Vec<(u32, f32)>> {
        let (_op, [rows, words]) = (self.operator("likeliest_words"), logits.dims());
        if self.tuned_on_cpu("likeliest_words") {
            let (ids, logs): (Vec<_>, _) = likeliest(&Values::of(logits), words, count)
                .into_iter()
                .unzip();
            let logs = faults::in_output(Values::new(logs, [rows, count]));
            return Ok(ids.into_iter().zip(logs.iter().copied()).collect());
        }
        let (logs, ids) = log_softmax(logits.cast(DType::F32), 1).topk_with_indices(count, 1);
        // One read for both; f32 holds every id of a vocabulary exactly.
        let both = parameters::read(Tensor::stack::<3>(vec![ids.cast(FloatDType::F32), logs], 2))?;
        let word = |&[id, log]: &[f32; 2]| match (id as usize) < words {
            true => Ok((id as u32, log)),
            false => Err(device_failure("it chose a word outside the vocabulary")),
        };
        both.as_chunks().0.iter().map(word).collect()
    }
}
