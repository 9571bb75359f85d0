//! Who a workload is. It says so once; `--describe` prints that, and each record holds it.

use crate::metrics::Metric;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct About {
    /// What its work is counted in: `samples`, `images` or `flop`.
    pub unit: String,
    /// Whether it trains a model, and so has the four modes and runs on several ranks.
    pub trains: bool,
    /// Its metrics. Of those that an evaluation has, the first is the main one.
    pub metrics: Vec<Metric>,
    /// The settings that label its rows in a table, in order.
    pub labels: Vec<Label>,
    /// Its own settings that change how fast the task runs, and not the task.
    pub speed_settings: Vec<String>,
    /// Its own settings that change only what is written.
    pub output_settings: Vec<String>,
    /// Its own settings that change what is learned and not a step's work. Tables leave them out.
    pub recipe_settings: Vec<String>,
    /// Its own settings whose values name its measurements, which tables need not repeat.
    pub case_settings: Vec<String>,
    /// Its own phases of a step, in order. They come before the upload.
    pub phases: Vec<String>,
    /// The implementations in its twin.
    pub twins: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Label {
    pub setting: String,
    /// How a value is shown, with `{}` in its place: `length {}`.
    pub phrase: String,
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

impl About {
    /// A workload that times a kernel or a loader.
    pub fn kernel(unit: &str) -> Self {
        Self {
            unit: unit.into(),
            ..Self::default()
        }
    }

    /// A workload that trains a model.
    pub fn model(unit: &str, metrics: impl IntoIterator<Item = Metric>) -> Self {
        let about = Self {
            trains: true,
            metrics: metrics.into_iter().collect(),
            ..Self::kernel(unit)
        };
        about.label("model", "{}")
    }

    #[must_use]
    pub fn label(mut self, setting: &str, phrase: &str) -> Self {
        let (setting, phrase) = (setting.into(), phrase.into());
        self.labels.push(Label { setting, phrase });
        self
    }

    #[must_use]
    pub fn speed_settings(mut self, names: &[&str]) -> Self {
        self.speed_settings = owned(names);
        self
    }

    #[must_use]
    pub fn output_settings(mut self, names: &[&str]) -> Self {
        self.output_settings = owned(names);
        self
    }

    #[must_use]
    pub fn recipe_settings(mut self, names: &[&str]) -> Self {
        self.recipe_settings = owned(names);
        self
    }

    #[must_use]
    pub fn case_settings(mut self, names: &[&str]) -> Self {
        self.case_settings = owned(names);
        self
    }

    #[must_use]
    pub fn phases(mut self, names: &[&str]) -> Self {
        self.phases = owned(names);
        self
    }

    #[must_use]
    pub fn twins(mut self, names: &[&str]) -> Self {
        self.twins = owned(names);
        self
    }

    /// Every phase that a step may have, in order: its own among those of the harness.
    pub fn step_phases(&self) -> impl Iterator<Item = &str> {
        let later = [
            "upload",
            "forward",
            "loss",
            "backward",
            "wait for ranks",
            "communication",
            "update",
        ];
        let own = self.phases.iter().map(String::as_str);
        std::iter::once("data").chain(own).chain(later)
    }

    /// The metric of this name.
    pub fn metric(&self, name: &str) -> Metric {
        let declared = self.metrics.iter().find(|metric| metric.name == name);
        declared.map_or_else(|| Metric::undeclared(name), Metric::clone)
    }

    /// What 0.1.0 assumed of every workload, for records that hold no description. It never grows.
    pub(crate) fn assumed() -> Self {
        let metrics = [
            "hr",
            "top1",
            "mcc",
            "pearson",
            "accuracy",
            "f1",
            "exact_match",
            "total_loss",
        ];
        Self::model("", metrics.map(Metric::undeclared))
            .label("task", "{}")
            .label("seq_length", "length {}")
            .label("image_size", "{} px")
            .label("width", "width {}")
            .label("height", "height {}")
            .label("iterations", "iterations {}")
            .speed_settings(&["workers"])
            .output_settings(&["image"])
            .recipe_settings(&["beta1", "beta2"])
            .case_settings(&["size"])
            .phases(&["read", "decode", "transform"])
    }
}
