//! Variable selection, static contexts, an LSTM over the past and one over the future, attention
//! whose heads share their values, and a head for three quantiles.

use crate::{
    blocks::{Gate, GatedResidual, Maker, Selection},
    windows::{SEASONS_IN_A_CYCLE, Spans},
};
use burn::{
    module::Module,
    tensor::{DType, Device, Int, Tensor},
};
use burnmark_core::random::Seed;
use burnmark_models::layers::{Embedding, Init, Linear, Lstm};
use burnmark_ops::{AttentionOptions, LstmOptions, Ops};
use serde::Serialize;

pub const QUANTILES: [f64; 3] = [0.1, 0.5, 0.9];

#[derive(Clone, Debug, Serialize)]
pub struct Config {
    #[serde(flatten)]
    pub spans: Spans,
    pub width: usize,
    pub heads: usize,
    /// The user's known columns.
    pub known: usize,
    /// The values of each static variable, of which the first tells the targets apart.
    pub categories: Vec<usize>,
    pub dropout: f64,
}

impl Config {
    /// Those of one window's square products.
    pub fn forward_flops(&self) -> f64 {
        let [past, future, known] =
            [self.spans.past, self.spans.horizon, self.known].map(|it| it as f64);
        let (selection, shared) = (
            |variables: f64| 5.0 * variables + 1.0,
            8.0 + 2.0 + 4.0 + 1.0,
        );
        let squares = past * (selection(4.0 + known) + shared)
            + future * (selection(3.0 + known) + shared + 9.0);
        2.0 * squares * (self.width as f64).powi(2)
    }

    pub fn init(&self, seed: Seed, device: &Device) -> Tft {
        let Self {
            width,
            heads,
            known,
            dropout,
            ..
        } = *self;
        let maker = Maker {
            width,
            dropout,
            seed,
            device,
        };
        let tables = |name, rows: &[usize]| {
            let table = |(&rows, index)| {
                Embedding::new(
                    [rows, width],
                    Init::Normal(0.5),
                    seed.named(name).at(index),
                    device,
                )
            };
            Vec::from_iter(rows.iter().zip(0..).map(table))
        };
        let lstm = |name| {
            Lstm::new(
                [width; 2],
                Init::Uniform((width as f32).sqrt().recip()),
                seed.named(name),
                device,
            )
        };
        Tft {
            statics: tables("statics", &self.categories),
            calendar: tables("calendar", &[self.spans.season, SEASONS_IN_A_CYCLE]),
            reals: (0..2 + known)
                .map(|index| maker.at(index).linear("reals", [1, width]))
                .collect(),
            static_selection: maker
                .named("static")
                .selection(self.categories.len(), false),
            contexts: (0..4)
                .map(|index| maker.named("contexts").at(index).residual(false))
                .collect(),
            past_selection: maker.named("past").selection(4 + known, true),
            future_selection: maker.named("future").selection(3 + known, true),
            encoder: lstm("encoder"),
            decoder: lstm("decoder"),
            lstm_gate: maker.named("lstm").gate(width),
            enrichment: maker.named("enrichment").residual(true),
            query: maker.linear("query", [width; 2]),
            key: maker.linear("key", [width; 2]),
            value: maker.linear("value", [width, width / heads]),
            attention_output: maker.linear("attention", [width / heads, width]),
            attention_gate: maker.named("attention").gate(width),
            positionwise: maker.named("positionwise").residual(false),
            output_gate: maker.named("output").gate(width),
            quantiles: maker.linear("quantiles", [width, QUANTILES.len()]),
            heads,
        }
    }
}

/// The past or the future of a batch of windows.
pub struct Steps {
    /// [windows, steps, variables]. Only the past has the first, which is the target.
    pub reals: Tensor<3>,
    /// [windows, steps, 2]: the step within its season, and the season within its cycle.
    pub calendar: Tensor<3, Int>,
}

#[derive(Module, Debug)]
pub struct Tft {
    statics: Vec<Embedding>,
    calendar: Vec<Embedding>,
    reals: Vec<Linear>,
    static_selection: Selection,
    /// For selection, enrichment, and the LSTM's hidden values and cells.
    contexts: Vec<GatedResidual>,
    past_selection: Selection,
    future_selection: Selection,
    encoder: Lstm,
    decoder: Lstm,
    lstm_gate: Gate,
    enrichment: GatedResidual,
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    attention_gate: Gate,
    positionwise: GatedResidual,
    output_gate: Gate,
    quantiles: Linear,
    #[module(skip)]
    heads: usize,
}

/// Each column of `ids`, looked up in its table.
fn looked_up(ops: &Ops, tables: &[Embedding], ids: Tensor<2, Int>) -> Vec<Tensor<2>> {
    let column = |(index, table): (usize, &Embedding)| {
        ops.embedding(table.at(&ids.clone().narrow(1, index, 1).squeeze_dim(1)))
    };
    tables.iter().enumerate().map(column).collect()
}

impl Tft {
    /// [windows, horizon * quantiles], in f32. `statics` is [windows, variables].
    pub fn forward(
        &self,
        ops: &Ops,
        statics: Tensor<2, Int>,
        past: Steps,
        future: Steps,
    ) -> Tensor<2> {
        let [windows, horizon, _] = future.reals.dims();
        let statics =
            self.static_selection
                .forward(ops, looked_up(ops, &self.statics, statics), None);
        let [selecting, enriching, hidden, cells] =
            [0, 1, 2, 3].map(|it| self.contexts[it].forward(ops, statics.clone(), None));
        let past = self.selected(ops, &self.past_selection, past, &selecting);
        let future = ops.layer(
            "selection",
            self.selected(ops, &self.future_selection, future, &selecting),
        );

        let from = |state| LstmOptions {
            state: Some(state),
            ..LstmOptions::default()
        };
        let (encoded, state) =
            self.encoder
                .forward(ops, past.clone(), from(Tensor::cat(vec![hidden, cells], 0)));
        let (decoded, _) = self.decoder.forward(ops, future.clone(), from(state));
        let [recurrent, selected] =
            [[encoded, decoded], [past, future]].map(|it| Tensor::cat(it.into(), 1).flatten(0, 1));
        let temporal = ops.layer("lstm", self.lstm_gate.forward(ops, recurrent, selected));
        let enriched = ops.layer(
            "enrichment",
            self.enrichment
                .forward(ops, temporal.clone(), Some(&enriching)),
        );

        // Only the future's outputs are used, so only its steps are queries.
        let ahead = |x: Tensor<2>| {
            let [rows, width] = x.dims();
            let steps = rows / windows;
            x.reshape([windows, steps, width])
                .narrow(1, steps - horizon, horizon)
                .flatten::<2>(0, 1)
        };
        let queries = ahead(enriched.clone());
        let attended = self.attend(ops, windows, queries.clone(), enriched);
        let x = ops.layer(
            "attention",
            self.attention_gate.forward(ops, attended, queries),
        );
        let x = self.output_gate.forward(
            ops,
            self.positionwise.forward(ops, x, None),
            ahead(temporal),
        );
        let quantiles = self.quantiles.forward(ops, x).cast(DType::F32);
        ops.layer(
            "quantiles",
            quantiles.reshape([windows, horizon * QUANTILES.len()]),
        )
    }

    fn selected(
        &self,
        ops: &Ops,
        selection: &Selection,
        steps: Steps,
        context: &Tensor<2>,
    ) -> Tensor<3> {
        let ([windows, length, count], reals) =
            (steps.reals.dims(), steps.reals.flatten::<2>(0, 1));
        let layers = self.reals[self.reals.len() - count..].iter().enumerate();
        let mut variables = Vec::from_iter(layers.map(|(index, layer)| {
            layer
                .forward(ops, reals.clone().narrow(1, index, 1))
                .cast(DType::F32)
        }));
        variables.extend(looked_up(ops, &self.calendar, steps.calendar.flatten(0, 1)));
        selection.forward(ops, variables, Some(context)).reshape([
            windows,
            length,
            context.dims()[1],
        ])
    }

    fn attend(&self, ops: &Ops, windows: usize, queries: Tensor<2>, all: Tensor<2>) -> Tensor<2> {
        let ([horizon, steps], width) = (
            [&queries, &all].map(|it| it.dims()[0] / windows),
            all.dims()[1] / self.heads,
        );
        let by_head = |x: Tensor<2>, length| {
            x.reshape([windows, length, self.heads, width])
                .swap_dims(1, 2)
        };
        let query = by_head(
            self.query.forward(ops, queries) / (width as f32).sqrt(),
            horizon,
        );
        let scores = query
            .matmul(by_head(self.key.forward(ops, all.clone()), steps).transpose())
            .cast(DType::F32);
        let bias = AttentionOptions::causal_bias([horizon, steps], &scores.device());
        let shares =
            ops.softmax(scores + bias.unsqueeze())
                .reshape([windows, self.heads * horizon, steps]);
        let values = self
            .value
            .forward(ops, all)
            .reshape([windows, steps, width]);
        let each =
            ops.lowered(shares)
                .matmul(values)
                .reshape([windows, self.heads, horizon * width]);
        self.attention_output
            .forward(ops, each.mean_dim(1).reshape([windows * horizon, width]))
    }
}
