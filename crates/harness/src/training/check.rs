//! Holds a model on the run's backend to the same model on `cpu`, `stock` and f32, and that one to
//! our own kernels.

use super::{
    answers::{Outputs, gradient_batch, loss_and_gradients, output_rows, outputs, row},
    batch::HostBatch,
    digest::sketch,
    parts::Parts,
    perturbation::perturbed_model,
    phases::Phases,
    pipeline::Stage,
};
use crate::run::Run;
use burn::{module::Module, tensor::TensorData};
use burnmark_core::{
    Result,
    check::{Tolerances, Verdict, relative_error},
    random::Seed,
    record::{CheckStatus, Digest, Warning},
};
use burnmark_ops::{
    Implementation, Ops, Precision,
    optimizer::Optimizer,
    parameters::{self, Arrays, Gradients, floats},
};
use std::slice;

/// By chance a ReLU's input rounds to the other side of 0 and moves a gradient past its tolerance.
/// Other weights escape that chance; a wrong kernel fails on them all.
const DRAWS: u64 = 4;
/// Large enough for an update to stand clear of the weights' rounding.
const UPDATE_RATE: f64 = 0.05;
/// Outputs are logits, so anything much smaller than this is as good as 0.
const OUTPUT_FLOOR: f64 = 1e-3;
/// Smaller gradients are sums of terms that f32 can no longer hold.
const SMALLEST_GRADIENT: f64 = f32::MIN_POSITIVE as f64 / f32::EPSILON as f64;

pub(super) fn check<M: Module, B: HostBatch>(
    parts: &Parts<M, B>,
    timed: &B,
    trains: bool,
    run: &mut Run,
) -> Result<()> {
    if run.flags.no_check {
        return Ok(());
    }
    // Operators of its own, so that the record lists only those that the timed steps used.
    let ops = run.ops().for_check();
    let (reference, against) = match ops.is_reference() {
        true => (
            Ops::new(ops.device(), Implementation::Tuned, Precision::F32),
            "Burnmark's own cpu kernels",
        ),
        false => (Ops::reference(), "cpu stock f32"),
    };
    let mut checker = Checker {
        parts,
        ops,
        reference,
        tolerances: run.arithmetic().tolerances(),
        digest: Digest::new(),
    };
    run.read_peak_memory();
    let small = trains.then(|| gradient_batch(parts, timed, run.device()));
    let small = small.transpose()?;
    if run.flags.compile_only {
        return checker.compile(timed, small);
    }
    if let Some((stage, batch)) = Stage::of(parts.objective, &run.timer.ranks).zip(small.as_ref()) {
        run.check("the stages' gradients against the whole model's", || {
            checker.stages(&stage, batch)
        })?;
    }
    let rows = output_rows(parts.objective, timed);
    let expected = checker.outputs_on(&checker.reference, &timed.select(&rows))?;
    if checker.ops.is_reference() && checker.reference.tuned_operators().is_empty() {
        checker.digest_alone(&timed.select(&rows), small)?;
        run.recorder.record.check.status = CheckStatus::Reference;
    } else {
        let compared = match trains {
            true if run.timer.ranks.is_pipeline => {
                "each stage's gradients against the whole model's, and its outputs, loss, gradients and an update"
            }
            true => "outputs, loss, gradients and an update",
            false => "outputs",
        };
        run.check(&format!("{compared} against {against}"), || {
            let mut verdict = checker.outputs(timed, &rows, expected)?;
            if let Some(small) = small {
                verdict.merge(checker.training(&small)?);
            }
            Ok(verdict)
        })?;
    }
    run.recorder.record.check.digest = checker.digest;
    Ok(())
}

struct Checker<'a, M: Module, B: HostBatch> {
    parts: &'a Parts<'a, M, B>,
    ops: Ops,
    reference: Ops,
    tolerances: Tolerances,
    /// Of the run's own answers, on the first set of weights.
    digest: Digest,
}

impl<M: Module, B: HostBatch> Checker<'_, M, B> {
    fn outputs_on(&self, ops: &Ops, batch: &B) -> Result<Outputs> {
        let objective = self.parts.objective;
        outputs(
            objective,
            &perturbed_model(objective, ops.device(), 0)?,
            batch,
            ops,
        )
    }

    fn gradients_on(&self, ops: &Ops, batch: &B, draw: u64) -> Result<(M, f32, Arrays)> {
        let (objective, batches) = (self.parts.objective, slice::from_ref(batch));
        let model = perturbed_model(objective, &ops.device().clone().autodiff(), draw)?;
        let (loss, gradients) = loss_and_gradients(objective, &model, batches, ops)?;
        Ok((model, loss, gradients))
    }

    /// Holds this rank's share of a pipeline's gradients to those of the whole model, on the same
    /// device. Two batches are enough for the stages to overlap.
    fn stages(&self, stage: &Stage<M, B>, batch: &B) -> Result<Verdict> {
        let (objective, ops) = (self.parts.objective, &self.ops);
        let (model, batches) = (
            perturbed_model(objective, &ops.device().clone().autodiff(), 0)?,
            [batch.clone(), batch.reshuffled()],
        );
        let (_, mut expected) = loss_and_gradients(objective, &model, &batches, ops)?;
        let floor = self.tolerances.gradient_floor * root_mean_square(expected.values());
        expected.retain(|name, _| stage.owns(name));
        let passed = stage.differentiate(
            &stage.keep_own(model, ops.device()),
            &batches,
            |_| ops.clone(),
            &mut Phases::off(),
        )?;
        let (mut verdict, actual) = (Verdict::default(), passed.gradients.to_host()?);
        compare_each(
            &mut verdict,
            "stage's gradient",
            &actual,
            &expected,
            |_| floor,
            self.tolerances.gradient,
        );
        Ok(verdict)
    }

    /// The run's own half of the check, for the kernels that it needs.
    fn compile(&self, timed: &B, small: Option<B>) -> Result<()> {
        self.outputs_on(&self.ops, timed)?;
        if let Some(small) = small {
            let (model, _, gradients) = self.gradients_on(&self.ops, &small, 0)?;
            self.changes(model, gradients, &self.ops)?;
        }
        Ok(())
    }

    /// A model without any of our operators would only be held to Burn again. Another build can
    /// still be held to its digest.
    fn digest_alone(&mut self, batch: &B, small: Option<B>) -> Result<()> {
        self.note_outputs(&self.outputs_on(&self.ops, batch)?);
        if let Some(small) = small {
            let (_, loss, gradients) = self.gradients_on(&self.ops, &small, 0)?;
            self.note_gradients(loss, &gradients);
        }
        Ok(())
    }

    fn note_outputs(&mut self, outputs: &Outputs) {
        let parts = outputs.iter().map(|(name, values)| (*name, &values[..]));
        self.digest.insert("outputs".into(), sketch(parts));
    }

    fn note_gradients(&mut self, loss: f32, gradients: &Arrays) {
        let parts = gradients
            .iter()
            .map(|(name, it)| (name.as_str(), floats(it)));
        self.digest.insert("loss".into(), vec![loss.into()]);
        self.digest.insert("gradients".into(), sketch(parts));
    }

    /// Holds these `rows` of the whole batch's outputs to `expected`.
    fn outputs(&mut self, batch: &B, rows: &[usize], expected: Outputs) -> Result<Verdict> {
        let all_rows = self.parts.objective.work(batch).units as usize;
        let (mut actual, mut verdict) = (self.outputs_on(&self.ops, batch)?, Verdict::default());
        for ((name, values), (_, expected)) in actual.iter_mut().zip(expected) {
            *values = Vec::from_iter(
                rows.iter()
                    .flat_map(|&it| row(values, it, all_rows))
                    .copied(),
            );
            verdict.compare(
                *name,
                relative_error(values, &expected, OUTPUT_FLOOR),
                self.tolerances.output,
            );
        }
        self.note_outputs(&actual);
        Ok(verdict)
    }

    /// Our kernels for `cpu` draw masks that the reference can draw too, so they keep their dropout.
    fn holds_dropout(&self) -> bool {
        let choice = (self.ops.implementation(), self.ops.precision());
        self.ops.on_cpu() && choice == (Implementation::Tuned, Precision::F32)
    }

    fn training(&mut self, batch: &B) -> Result<Verdict> {
        if self.holds_dropout() {
            // A digest has no dropout, so that it compares with any other run's.
            let (_, loss, gradients) = self.gradients_on(&self.ops, batch, 0)?;
            self.note_gradients(loss, &gradients);
        }
        let mut verdict = self.one_draw(batch, 0)?;
        for draw in 1..DRAWS {
            if verdict.failed() {
                verdict = self.one_draw(batch, draw)?;
            }
        }
        let objective = self.parts.objective;
        let (rows, fewest) = (objective.work(batch).units, objective.fewest_checked_rows());
        if verdict.failed() && rows < fewest as u64 {
            verdict = Verdict::default();
            verdict.note_gap(Warning::new(
                "the gradients were not checked, as rounding swamps them on so few examples",
                format!("give --data with {fewest} training examples or more"),
            ));
        }
        Ok(verdict)
    }

    fn one_draw(&mut self, batch: &B, draw: u64) -> Result<Verdict> {
        let [ops, reference] = [&self.ops, &self.reference].map(|ops| match self.holds_dropout() {
            true => ops.with_tuned_masks(Seed::new(draw).named("dropout")),
            false => ops.clone(),
        });
        let (reference_model, expected_loss, expected) =
            self.gradients_on(&reference, batch, draw)?;
        let (model, loss, gradients) = self.gradients_on(&ops, batch, draw)?;
        if draw == 0 && !self.holds_dropout() {
            self.note_gradients(loss, &gradients);
        }

        let mut verdict = Verdict::default();
        verdict.compare(
            "loss",
            relative_error(&[loss], &[expected_loss], OUTPUT_FLOOR),
            self.tolerances.output,
        );
        let typical = root_mean_square(expected.values());
        if typical < SMALLEST_GRADIENT {
            verdict.note_gap(Warning::new(
                "the gradients were not checked, as they all vanish in f32",
                "give the loss a larger weight",
            ));
            let own = root_mean_square(gradients.values());
            verdict.compare("gradients that should vanish", own, 2.0 * SMALLEST_GRADIENT);
            return Ok(verdict);
        }
        let floor = |name: &str| {
            // A bias sums the same terms as its weight, and keeps their rounding where they cancel.
            let module = name.strip_suffix(".bias");
            let weight = module.and_then(|module| expected.get(&format!("{module}.weight")));
            self.tolerances.gradient_floor
                * weight.map_or(typical, |it| root_mean_square([it]).max(typical))
        };
        compare_each(
            &mut verdict,
            "gradient",
            &gradients,
            &expected,
            floor,
            self.tolerances.gradient,
        );
        drop(gradients);

        // Both optimizers get the same gradients, since Adam would blow up the noise in tiny ones.
        let changes = self.changes(model, expected.clone(), &self.ops)?;
        let expected = self.changes(reference_model, expected, &self.reference)?;
        let typical = root_mean_square(expected.values());
        compare_each(
            &mut verdict,
            "update",
            &changes,
            &expected,
            |_| typical,
            self.tolerances.update,
        );
        Ok(verdict)
    }

    /// What one update adds to each weight.
    fn changes(&self, model: M, gradients: Arrays, ops: &Ops) -> Result<Arrays> {
        let mut weights = parameters::weights(&model)?;
        weights.retain(|name, _| gradients.contains_key(name));
        let gradients = Gradients::from_host(gradients, ops.device());
        let model = Optimizer::new(self.parts.optimizer).step(model, gradients, UPDATE_RATE, ops);
        let after = parameters::weights(&model)?;
        for (name, array) in &mut weights {
            let values = array.as_mut_slice::<f32>().expect("weights are f32");
            values
                .iter_mut()
                .zip(floats(&after[name]))
                .for_each(|(before, after)| *before = after - *before);
        }
        Ok(weights)
    }
}

fn root_mean_square<'a>(arrays: impl IntoIterator<Item = &'a TensorData>) -> f64 {
    let (mut squares, mut count) = (0.0, 0);
    for values in arrays.into_iter().map(floats) {
        squares += values
            .iter()
            .map(|&value| f64::from(value).powi(2))
            .sum::<f64>();
        count += values.len();
    }
    (squares / count as f64).sqrt()
}

fn compare_each(
    verdict: &mut Verdict,
    kind: &str,
    actual: &Arrays,
    expected: &Arrays,
    floor: impl Fn(&str) -> f64,
    tolerance: f64,
) {
    for (name, expected) in expected {
        let actual = actual.get(name).map(floats).unwrap_or_default();
        verdict.compare(
            format!("{kind} of {name}"),
            relative_error(actual, floats(expected), floor(name)),
            tolerance,
        );
    }
}
