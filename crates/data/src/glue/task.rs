//! The nine tasks: their official layouts, labels and metrics (Wang et al. 2019).

use crate::table::plain_name;
use burnmark_core::{
    metrics::{
        classification::{Confusion, cross_entropy, likeliest},
        correlation::{pearson, spearman},
        named,
    },
    record::Metrics,
};
use std::{fmt, str::FromStr};

/// One GLUE task. It parses from its name in any letter case, with or without the hyphen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Task {
    pub name: &'static str,
    /// The classes as the files spell them; none for STS-B's scores.
    pub classes: &'static [&'static str],
    /// The official metrics. The first picks the best snapshot.
    pub metrics: &'static [&'static str],
    /// The header's name for each text, and its column in a labelled file without a header.
    pub(super) texts: &'static [(&'static str, usize)],
    /// The same for the label, where no column means the last.
    pub(super) label: (&'static str, Option<usize>),
    /// Hugging Face's names for the texts, where they differ.
    pub(super) other_texts: &'static [&'static str],
    /// Hugging Face's names for the classes, in the order of its numbers.
    pub(super) words: &'static [&'static str],
}

const BINARY: &[&str] = &["0", "1"];
const ENTAILMENT: &[&str] = &["entailment", "not_entailment"];
const ACCURACY: &[&str] = &["accuracy"];
const ACCURACY_AND_F1: &[&str] = &["accuracy", "f1"];

impl Task {
    pub const ALL: [Self; 9] = [
        Self {
            name: "CoLA",
            classes: BINARY,
            metrics: &["mcc", "accuracy"],
            texts: &[("sentence", 3)],
            label: ("label", Some(1)),
            other_texts: &[],
            words: &["unacceptable", "acceptable"],
        },
        Self {
            name: "SST-2",
            classes: BINARY,
            metrics: ACCURACY,
            texts: &[("sentence", 0)],
            label: ("label", Some(1)),
            other_texts: &[],
            words: &["negative", "positive"],
        },
        Self {
            name: "MRPC",
            classes: BINARY,
            metrics: ACCURACY_AND_F1,
            texts: &[("#1 String", 3), ("#2 String", 4)],
            label: ("Quality", Some(0)),
            other_texts: &["sentence1", "sentence2"],
            words: &["not_equivalent", "equivalent"],
        },
        Self {
            name: "STS-B",
            classes: &[],
            metrics: &["pearson", "spearman"],
            texts: &[("sentence1", 7), ("sentence2", 8)],
            label: ("score", None),
            other_texts: &[],
            words: &[],
        },
        Self {
            name: "QQP",
            classes: BINARY,
            metrics: ACCURACY_AND_F1,
            texts: &[("question1", 3), ("question2", 4)],
            label: ("is_duplicate", Some(5)),
            other_texts: &[],
            words: &["not_duplicate", "duplicate"],
        },
        Self {
            name: "MNLI",
            classes: &["contradiction", "entailment", "neutral"],
            metrics: ACCURACY,
            texts: &[("sentence1", 8), ("sentence2", 9)],
            label: ("gold_label", None),
            other_texts: &["premise", "hypothesis"],
            words: &["entailment", "neutral", "contradiction"],
        },
        Self {
            name: "QNLI",
            classes: ENTAILMENT,
            metrics: ACCURACY,
            texts: &[("question", 1), ("sentence", 2)],
            label: ("label", None),
            other_texts: &[],
            words: ENTAILMENT,
        },
        Self {
            name: "RTE",
            classes: ENTAILMENT,
            metrics: ACCURACY,
            texts: &[("sentence1", 1), ("sentence2", 2)],
            label: ("label", None),
            other_texts: &["premise", "hypothesis"],
            words: ENTAILMENT,
        },
        Self {
            name: "WNLI",
            classes: BINARY,
            metrics: ACCURACY,
            texts: &[("sentence1", 1), ("sentence2", 2)],
            label: ("label", None),
            other_texts: &[],
            words: &["not_entailment", "entailment"],
        },
    ];

    /// STS-B's scores run from 0 to this.
    pub(super) const TOP_SCORE: f32 = 5.0;

    pub fn is_regression(self) -> bool {
        self.classes.is_empty()
    }

    pub(super) fn text_names(self) -> Vec<&'static str> {
        self.texts.iter().map(|&(name, _)| name).collect()
    }

    /// How many texts an example has.
    pub fn texts(self) -> usize {
        self.texts.len()
    }

    /// How many logits a model gives for each example.
    pub fn outputs(self) -> usize {
        self.classes.len().max(1)
    }

    /// The loss and the task's metrics, from [`Self::outputs`] logits for each label.
    pub fn score(self, logits: &[f32], labels: &[f32]) -> Metrics {
        let mean = |total: f64| total / labels.len() as f64;
        if self.is_regression() {
            let widen = |values: &[f32]| -> Vec<f64> { values.iter().map(|&v| v.into()).collect() };
            let (predicted, labels) = (widen(logits), widen(labels));
            let errors = predicted.iter().zip(&labels).map(|(a, b)| (a - b).powi(2));
            return named([
                ("loss", mean(errors.sum())),
                ("pearson", pearson(&predicted, &labels)),
                ("spearman", spearman(&predicted, &labels)),
            ]);
        }
        let rows = (logits.chunks(self.outputs())).zip(labels.iter().map(|&label| label as usize));
        let losses = rows.clone().map(|(row, class)| cross_entropy(row, class));
        let pairs = rows.map(|(row, class)| (class, likeliest(row)));
        let confusion = Confusion::new(self.outputs(), pairs);
        let mut metrics = named([
            ("loss", mean(losses.sum())),
            ("accuracy", confusion.accuracy()),
            ("f1", confusion.f1(1)),
            ("mcc", confusion.matthews()),
        ]);
        metrics.retain(|name, _| name == "loss" || self.metrics.contains(&name.as_str()));
        metrics
    }

    /// One example's logits as a submission spells the prediction.
    pub(super) fn prediction(self, logits: &[f32]) -> String {
        if self.is_regression() && self.is_own() {
            logits[0].to_string()
        } else if self.is_regression() {
            format!("{:.3}", logits[0].clamp(0.0, Self::TOP_SCORE))
        } else {
            self.classes[likeliest(logits)].to_owned()
        }
    }

    /// For each class, which of a model's outputs stands for it, if the model names them all,
    /// or all but one.
    ///
    /// Published MNLI models disagree on that order.
    pub fn order_of(self, model_labels: &[String]) -> Option<Vec<usize>> {
        let output =
            |class| (model_labels.iter()).position(|name| self.class_named(name) == Some(class));
        let named = Vec::from_iter((0..self.classes.len()).map(output));
        let mut unnamed = (0..model_labels.len()).filter(|&output| !named.contains(&Some(output)));
        let mut spare = unnamed.next();
        let order: Option<Vec<usize>> =
            named.iter().map(|it| it.or_else(|| spare.take())).collect();
        order.filter(|order| order.len() == model_labels.len() && !order.is_empty())
    }
}

impl FromStr for Task {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = (Self::ALL.into_iter()).find(|task| plain_name(task.name) == plain_name(name));
        found.ok_or_else(|| format!("the tasks are {}", Self::ALL.map(|t| t.name).join(", ")))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
