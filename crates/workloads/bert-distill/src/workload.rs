//! Distillation: fine-tuning, with a teacher beside the model.

use crate::comparison::{self, Side};
use burn::tensor::Device;
use burnmark_bert_common::{Encoder, FineTuning, Split, glue::GlueSplit, tokens};
use burnmark_core::{
    Result,
    metrics::Metric,
    random::Seed,
    record::{self, Metrics},
    timing::Work,
};
use burnmark_harness::training::{
    Batch, Batches, Evaluation, Input, Mode, Named, Objective, Scorer, Scores, Source, Stream,
    stream,
};
use burnmark_models::bert::{
    Bert,
    distill::{Recipe, Student},
};
use burnmark_ops::{
    Ops,
    parameters::{self, Arrays},
};
use serde_json::json;
use std::{cell::OnceCell, path::Path};

const SOFT_LABELS: &str = "teacher's logits";

pub struct Distillation {
    student: FineTuning<GlueSplit>,
    teacher: Encoder,
    /// The teacher's logits for each training example, where they are all that `fit` needs of it.
    soft_labels: OnceCell<Vec<Vec<f32>>>,
    recipe: Recipe,
    mode: Mode,
    seed: Seed,
}

impl Distillation {
    pub fn new(
        student: FineTuning<GlueSplit>,
        teacher: Encoder,
        recipe: Recipe,
        mode: Mode,
        seed: Seed,
    ) -> Self {
        Self {
            student,
            teacher,
            soft_labels: OnceCell::new(),
            recipe,
            mode,
            seed,
        }
    }

    fn student_of<'a>(&'a self, model: &'a Student) -> (&'a Encoder, &'a Bert) {
        (&self.student.encoder, model.bert())
    }

    fn teacher_of<'a>(&'a self, model: &'a Student) -> (&'a Encoder, &'a Bert) {
        (
            &self.teacher,
            model.teacher().expect("only `infer` has no teacher"),
        )
    }

    /// Scores and times both models on the split that decides.
    fn compare(&self, evaluation: &mut Evaluation<Student>) -> Result<()> {
        let split = self.student.data.splits.iter().find(|it| it.is_scored());
        let split = split.expect("fit and eval have a split to score");
        let mut sides = Vec::new();
        for (role, model) in [
            ("teacher", self.teacher_of(evaluation.model)),
            ("student", self.student_of(evaluation.model)),
        ] {
            let (outputs, timing) = evaluation.apart(role, |it| {
                self.student.outputs(model, split.sequences(), it)
            })?;
            sides.push(Side {
                role,
                parameters: parameters::count(model.1),
                metrics: split.score(&outputs).metrics,
                timing,
            });
        }
        comparison::report(&sides, split.name(), evaluation.run)
    }
}

impl Objective for Distillation {
    type Model = Student;

    fn model(&self, device: &Device) -> Result<Student> {
        let frozen = device.clone().without_autodiff();
        let teacher = (self.mode != Mode::Infer).then(|| self.teacher.build(&frozen));
        let (bert, seed) = (
            self.student.encoder.build(device)?,
            self.seed.named("projection"),
        );
        let student = Student::new(bert, &self.teacher.config, &self.recipe, seed, device)?;
        Ok(student.taught_by(teacher.transpose()?))
    }

    fn work(&self, batch: &Batch) -> Work {
        self.student.encoder.work(batch)
    }

    fn frozen_flops(&self, batch: &Batch) -> f64 {
        match self.mode.trains() && !batch.has(SOFT_LABELS) {
            true => self.teacher.work(batch).flops,
            false => 0.0,
        }
    }

    fn forward(&self, model: &Student, input: &Input, ops: &Ops) -> Named<2> {
        if !self.mode.trains() {
            return self.student.encoder.forward(model.bert(), input, ops);
        }
        let outputs = match input.has(SOFT_LABELS) {
            true => model.outputs_beside(ops, input.floats(SOFT_LABELS).inner(), &tokens(input)),
            false => model.outputs(ops, self.teacher_of(model).1, &tokens(input)),
        };
        let names = ["logits", SOFT_LABELS, "layer-wise losses"];
        Named(names.into_iter().zip(outputs).collect())
    }

    fn loss(&self, outputs: Named<2>, input: &Input, ops: &Ops) -> Named<1> {
        let hard_loss = |logits| {
            self.student
                .encoder
                .loss(Named::from(logits), input, ops)
                .first()
        };
        self.recipe
            .total_loss(outputs.into_array(), hard_loss)
            .into()
    }

    fn save(&self, model: &Student, folder: &Path) -> Result<()> {
        self.student.encoder.save(model.bert(), folder)
    }

    fn export_config(&self) -> serde_json::Value {
        let mut config = self.student.encoder.export_config();
        (config["teacher"], config["recipe"]) = (json!(self.teacher.config), json!(self.recipe));
        config
    }

    fn export_frozen(&self, model: &Student) -> Result<Option<Arrays>> {
        model.teacher().map(parameters::weights).transpose()
    }
}

impl Source<Student> for Distillation {
    fn data(&self) -> record::Data {
        self.student.data()
    }

    fn examples(&self) -> usize {
        self.student.examples()
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, Student>> {
        let batches = self.student.indexed_batches(epoch, positions);
        Ok(stream(batches.map(|(indices, batch)| {
            let Some(rows) = self.soft_labels.get() else {
                return Ok(batch);
            };
            let logits = indices.iter().flat_map(|&it| &rows[it]).copied();
            Ok(batch.with_cached(
                SOFT_LABELS,
                logits.collect(),
                [indices.len(), rows[0].len()],
            ))
        })))
    }
}

impl Scorer<Student> for Distillation {
    fn splits(&self) -> Vec<String> {
        self.student.splits()
    }

    fn score(&self, split: &str, evaluation: &mut Evaluation<Student>) -> Result<Scores> {
        let (model, folder) = (
            self.student_of(evaluation.model),
            evaluation.run.folder().to_owned(),
        );
        (self.student).score_with(split, &folder, |it| {
            self.student.outputs(model, it, evaluation)
        })
    }

    fn main_metrics(&self) -> Vec<&'static str> {
        self.student.main_metrics()
    }

    /// Training on layer-wise losses alone does not aim at the metric, so its newest is its best.
    fn is_better(&self, new: &Metrics, best: &Metrics, main: &[Metric]) -> bool {
        self.recipe.soft + self.recipe.hard == 0.0 || self.student.is_better(new, best, main)
    }

    /// A frozen teacher says the same in every epoch, and says it sooner with little padding.
    fn begin(&self, evaluation: &mut Evaluation<Student>) -> Result<()> {
        if !self.recipe.is_layer_wise() {
            let sequences = Vec::from_iter(self.student.data.train.iter().map(|(it, _)| it));
            let teacher = self.teacher_of(evaluation.model);
            let (logits, _) = evaluation.apart("labelling", |it| {
                self.student.outputs(teacher, &sequences, it)
            })?;
            self.soft_labels.get_or_init(|| logits);
        }
        Ok(())
    }

    fn finish(&self, evaluation: &mut Evaluation<Student>) -> Result<()> {
        let (model, folder) = (
            self.student_of(evaluation.model),
            evaluation.run.folder().to_owned(),
        );
        (self.student).write_with(&folder, |it| self.student.outputs(model, it, evaluation))?;
        self.compare(evaluation)
    }
}
