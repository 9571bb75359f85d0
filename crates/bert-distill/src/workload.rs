//! Distillation, as the harness runs it: fine-tuning, with a teacher beside the model.

use crate::comparison::{self, Side};
use burn::tensor::{DType, Device, Tensor, TensorData};
use burnmark_bert_common::{self as common, Encoder, FineTuning, Split, glue::GlueSplit};
use burnmark_core::{
    Result,
    random::Seed,
    record::{self, Metrics},
    timing::Work,
};
use burnmark_harness::training::{
    BatchIterator, Batches, Decay, Mode, Predictor, Scores, Workload,
};
use burnmark_models::bert::{
    Bert,
    distill::{Recipe, Student},
};
use burnmark_ops::{
    Ops,
    optimizer::OptimizerConfig,
    parameters::{self, Arrays},
};
use serde_json::json;
use std::{
    cell::{OnceCell, RefCell},
    path::Path,
    rc::Rc,
};

pub struct Distillation {
    student: FineTuning<GlueSplit>,
    teacher: Encoder,
    /// On each device that a student was built for: the run's, and the check's.
    teachers: RefCell<Vec<(Device, Rc<Bert>)>>,
    /// The teacher's logits for each training example, where they are all that `fit` needs of it.
    soft_labels: OnceCell<Vec<Vec<f32>>>,
    recipe: Recipe,
    mode: Mode,
    seed: Seed,
}

/// Which models a batch goes through.
#[derive(Clone)]
enum Pass {
    Student,
    Teacher,
    Both,
    /// The student, beside these logits of the teacher's.
    Labelled(Vec<f32>),
}

impl Pass {
    fn of(&self, examples: common::Batch) -> Batch {
        Batch {
            examples,
            pass: self.clone(),
        }
    }
}

pub struct Batch {
    examples: common::Batch,
    pass: Pass,
}

pub struct Input {
    examples: common::Input,
    pass: Pass,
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
            teachers: RefCell::default(),
            soft_labels: OnceCell::new(),
            recipe,
            mode,
            seed,
        }
    }

    fn teacher_on(&self, device: &Device) -> Result<Rc<Bert>> {
        let (device, mut teachers) = (
            device.clone().without_autodiff(),
            self.teachers.borrow_mut(),
        );
        if let Some((_, teacher)) = teachers.iter().find(|(known, _)| *known == device) {
            return Ok(teacher.clone());
        }
        let teacher = Rc::new(self.teacher.build(&device)?);
        teachers.push((device, teacher.clone()));
        Ok(teacher)
    }

    /// Scores and times both models on the split that decides.
    fn compare(&self, predictor: &mut Predictor<'_, '_, Self>) -> Result<()> {
        let split = self.student.data.splits.iter().find(|it| it.is_scored());
        let split = split.expect("fit and eval have a split to score");
        let teacher = self.teacher_on(predictor.run.device())?;
        let mut sides = Vec::new();
        for (role, pass, parameters) in [
            ("teacher", Pass::Teacher, parameters::count(&*teacher)),
            (
                "student",
                Pass::Student,
                parameters::count(predictor.model.bert()),
            ),
        ] {
            let (outputs, timing) = predictor.apart(role, |predictor| {
                self.student
                    .predict(split.sequences(), predictor, |batch| pass.of(batch))
            })?;
            sides.push(Side {
                role,
                parameters,
                metrics: split.score(&outputs).metrics,
                timing,
            });
        }
        comparison::report(&sides, split.name(), predictor.run)
    }
}

impl Workload for Distillation {
    type Model = Student;
    type Batch = Batch;
    type Input = Input;

    const UNIT: &'static str = "sequences";

    fn data(&self) -> record::Data {
        self.student.data()
    }

    fn model(&self, device: &Device) -> Result<Student> {
        if self.mode != Mode::Infer {
            self.teacher_on(device)?;
        }
        let (bert, seed) = (self.student.model(device)?, self.seed.named("projection"));
        Student::new(bert, &self.teacher.config, &self.recipe, seed, device)
    }

    fn optimizer(&self) -> OptimizerConfig {
        self.student.optimizer()
    }

    fn decay(&self) -> Decay {
        self.student.decay()
    }

    fn train_examples(&self) -> usize {
        self.student.train_examples()
    }

    fn train_batches(&self, epoch: u64, positions: Batches) -> Result<BatchIterator<'_, Batch>> {
        let batches = self.student.numbered_batches(epoch, positions);
        Ok(Box::new(batches.map(|(indices, examples)| {
            let pass = match self.soft_labels.get() {
                Some(rows) => {
                    Pass::Labelled(indices.iter().flat_map(|&it| &rows[it]).copied().collect())
                }
                None if self.mode.trains() => Pass::Both,
                None => Pass::Student,
            };
            Ok(Batch { examples, pass })
        })))
    }

    fn work(&self, batch: &Batch) -> Work {
        let (mut own, teacher) = (
            self.student.work(&batch.examples),
            batch.examples.tokens.work(&self.teacher.config),
        );
        match batch.pass {
            Pass::Teacher => return teacher,
            // The harness triples this for training, but the teacher has no backward pass.
            Pass::Both => own.flops += teacher.flops / 3.0,
            Pass::Student | Pass::Labelled(_) => {}
        }
        own
    }

    /// Asks the teacher again, so that the check covers its stored logits too.
    fn select(&self, batch: &Batch, rows: &[usize]) -> Batch {
        match &batch.pass {
            Pass::Labelled(_) => Pass::Both.of(batch.examples.select(rows)),
            pass => pass.of(batch.examples.select(rows)),
        }
    }

    fn upload(&self, batch: &Batch, device: &Device) -> Input {
        Input {
            examples: self.student.upload(&batch.examples, device),
            pass: batch.pass.clone(),
        }
    }

    fn forward(&self, model: &Student, input: &Input, ops: &Ops) -> Tensor<2> {
        let teacher = || {
            self.teacher_on(ops.device())
                .expect("it was built with the student")
        };
        let tokens = &input.examples.tokens;
        match &input.pass {
            Pass::Student => model.bert().classify(ops, tokens),
            Pass::Teacher => teacher().classify(ops, tokens),
            Pass::Both => model.forward(ops, &teacher(), tokens),
            Pass::Labelled(logits) => {
                let [rows, _] = tokens.shape();
                let logits = TensorData::new(logits.clone(), [rows, logits.len() / rows]);
                model.forward_beside(
                    ops,
                    Tensor::from_data(logits, (ops.device(), DType::F32)),
                    tokens,
                )
            }
        }
    }

    fn loss(&self, outputs: Tensor<2>, input: &Input, ops: &Ops) -> Tensor<1> {
        let hard_loss = |logits| self.student.loss(logits, &input.examples, ops);
        match input.pass {
            Pass::Student | Pass::Teacher => hard_loss(outputs),
            Pass::Both | Pass::Labelled(_) => self.recipe.loss(outputs, hard_loss),
        }
    }

    /// A frozen teacher says the same in every epoch, and says it sooner with little padding.
    fn begin(&self, predictor: &mut Predictor<'_, '_, Self>) -> Result<()> {
        if !self.recipe.is_layer_wise() {
            let sequences = Vec::from_iter(self.student.data.train.iter().map(|(it, _)| it));
            let (logits, _) = predictor.apart("labelling", |predictor| {
                self.student
                    .predict(&sequences, predictor, |batch| Pass::Teacher.of(batch))
            })?;
            self.soft_labels.get_or_init(|| logits);
        }
        Ok(())
    }

    fn splits(&self) -> Vec<String> {
        self.student.splits()
    }

    fn evaluate(&self, split: &str, predictor: &mut Predictor<'_, '_, Self>) -> Result<Scores> {
        self.student
            .score(split, predictor, |batch| Pass::Student.of(batch))
    }

    fn main_metric(&self) -> &'static str {
        self.student.main_metric()
    }

    fn merit(&self, metrics: &Metrics) -> Option<f64> {
        self.student.merit(metrics)
    }

    fn prefers_newest(&self) -> bool {
        self.recipe.soft + self.recipe.hard == 0.0
    }

    fn save_best(&self, model: &Student, folder: &Path) -> Result<()> {
        self.student.save_best(model.bert(), folder)
    }

    fn finish(&self, predictor: &mut Predictor<'_, '_, Self>) -> Result<()> {
        self.student
            .write_predictions(predictor, |batch| Pass::Student.of(batch))?;
        self.compare(predictor)
    }

    fn export_config(&self) -> serde_json::Value {
        let mut config = self.student.export_config();
        (config["teacher"], config["recipe"]) = (json!(self.teacher.config), json!(self.recipe));
        config
    }

    fn export_frozen(&self) -> Result<Option<Arrays>> {
        let weights = || parameters::weights(&*self.teacher_on(&Device::flex())?);
        self.mode.trains().then(weights).transpose()
    }

    fn export_batch(&self, batch: &Batch) -> Arrays {
        self.student.export_batch(&batch.examples)
    }
}
