//! "Infer with this": the modes `infer` and `serve`, for a model that Burnmark does not train.

use crate::{
    Run,
    command_line::{serving, values},
    entry,
};
use burn::{
    module::Module,
    tensor::{DType, Device, Tensor, TensorData},
};
use burnmark_core::{
    About, Error, Result,
    check::{Verdict, relative_error},
    events::Event,
    record::{self, Data},
    timing::Work,
};
use burnmark_ops::{Precision, parameters};
use clap::{
    CommandFactory,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use rand::RngExt;
use serde::Serialize;
use std::process::ExitCode;

/// The examples that the check runs alone.
const CHECKED_ROWS: usize = 4;

#[derive(clap::Args, Clone, Debug, Serialize)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct InferenceFlags {
    /// What is timed
    #[arg(long, default_value = "infer", value_parser = PossibleValuesParser::new([
        PossibleValue::new("infer").help("Time forward passes"),
        PossibleValue::new(serving::MODE).help(serving::HELP),
    ]).map(|name| name.to_lowercase()))]
    mode: String,
    /// Examples in one forward pass; with --mode serve, the most
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    pub batch_size: usize,
}

/// Takes one batch from the host, and brings each of its outputs back.
pub type Pass<'a> = Box<dyn FnMut() -> Result<Vec<Vec<f32>>> + 'a>;

impl Run<'_> {
    /// Runs the mode on the passes that `prepare` makes, each for so many examples.
    /// Gives the outputs of a whole batch, for the check.
    pub fn time_inference<'a>(
        &mut self,
        batch_size: usize,
        mut prepare: impl FnMut(usize) -> Result<(Work, Pass<'a>)>,
    ) -> Result<Vec<Vec<f32>>> {
        if self.serving().is_none() {
            let ((work, mut pass), unit) = (prepare(batch_size)?, self.unit.clone());
            return self.measure("infer", &unit, work, |_| pass());
        }
        self.recorder.announce(|record| Event::Prepared(record))?;
        let sizes = self.inference_sizes(batch_size);
        let passes = sizes.iter().map(|&size| Ok(prepare(size)?.1));
        let mut passes = passes.collect::<Result<Vec<_>>>()?;
        self.serve(&sizes, &mut |index| passes[index]().map(drop))?;
        passes[sizes.len() - 1]()
    }

    /// The batch sizes that [`Self::time_inference`] will ask for, the largest last.
    pub fn inference_sizes(&self, batch_size: usize) -> Vec<usize> {
        match self.serving() {
            Some(_) => self.served_sizes(batch_size),
            None => vec![batch_size],
        }
    }

    /// Ends the part of the run that counts in its peak memory, and says whether a check is wanted.
    #[doc(hidden)]
    pub fn begin_check(&mut self) -> bool {
        self.read_peak_memory();
        !self.flags.no_check && !self.flags.compile_only
    }

    /// For a run that has nothing but itself to be held to.
    #[doc(hidden)]
    pub fn stand_as_reference(&mut self) {
        self.recorder.record.check.status = record::CheckStatus::Reference;
    }

    /// Notes the model in the record. Its weights are taken to be in f32.
    #[doc(hidden)]
    pub fn set_model(&mut self, name: &str, parameters: u64) {
        self.recorder.record.model = Some(record::Model {
            name: name.into(),
            parameters,
            bytes: 4 * parameters,
        });
    }

    /// Puts a digest of the checked outputs into the record, so that `compare` can hold two runs to each other.
    #[doc(hidden)]
    pub fn set_digest(&mut self, outputs: &[Vec<f32>]) {
        let sketch = crate::training::sketch(outputs.iter().map(|it| ("outputs", &it[..])));
        if !self.flags.no_check {
            self.recorder
                .record
                .check
                .digest
                .insert("outputs".into(), sketch);
        }
    }
}

/// Times a Burn module's inference, and checks its answer
#[derive(clap::Parser, Serialize)]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    inference: InferenceFlags,
}

/// A whole inference benchmark for a Burn module. It must be the first thing that the program does.
///
/// `forward` gets a batch of inputs of the shape `example`, seeded and uniform from 0 to 1, and
/// gives a row of outputs for each. The check holds those to each example alone on `cpu`.
pub fn infer<M: Module, const D: usize, const E: usize>(
    name: &'static str,
    example: &[usize],
    model: impl Fn(&Device) -> M + Send,
    forward: impl Fn(&M, Tensor<D>) -> Tensor<E> + Send,
) -> ExitCode {
    let about = Some(About::kernel("samples"));
    entry::as_process(
        Flags::command().name(name),
        about,
        move |flags: Flags, run| {
            if example.len() + 1 != D || example.contains(&0) {
                return Err(Error::usage(format!(
                    "a batch of examples of the shape {example:?} is no Tensor<{D}>; leave the batch out of that shape"
                )));
            } else if run.flags.precision != Precision::F32 || run.is_export() {
                return Err(Error::usage(format!(
                    "{name} runs its module as it is, and has no twin; leave out --precision and --export"
                )));
            }
            let (rows, width) = (
                flags.inference.batch_size,
                example.iter().product::<usize>(),
            );
            run.require_host_memory(4.0 * rows as f64 * width as f64, "lower --batch-size")?;
            let mut generator = run.seed().named("inputs").generator();
            let inputs = Vec::from_iter((0..rows * width).map(|_| generator.random::<f32>()));
            let outputs = |model: &M, inputs: &[f32], device: &Device| {
                let shape = [&[inputs.len() / width], example].concat();
                let input = Tensor::from_data(
                    TensorData::new(inputs.to_vec(), shape),
                    (device, DType::F32),
                );
                parameters::read(forward(model, input))
            };

            let (host, device) = (Device::flex(), run.device().clone());
            host.seed(run.seed().named("weights").bits());
            let reference = model(&host);
            let own = parameters::load(model(&device), &mut parameters::weights(&reference)?);
            let own = own.map_err(|cause| {
                Error::usage(format!("the model differs from call to call: {cause}"))
            })?;
            // None of our operators is in it.
            run.recorder.record.implementation = "stock".into();
            run.set_setting("implementation", "stock");
            run.set_model(name, parameters::count(&own));
            run.set_data(Data {
                source: Data::SYNTHETIC.into(),
                ..Data::default()
            });

            let (own, inputs, device) = (&own, &inputs, &device);
            let answers = run.time_inference(rows, |rows| {
                let pass = move || Ok(vec![outputs(own, &inputs[..rows * width], device)?]);
                Ok((Work::new(rows as u64, [rows]), Box::new(pass) as Pass))
            })?;
            let (tolerance, count) = (run.arithmetic().tolerances().output, CHECKED_ROWS.min(rows));
            run.check("outputs against each example alone on cpu", || {
                let (mut verdict, length) = (Verdict::default(), answers[0].len() / rows);
                for row in (0..count).map(|index| index * (rows - 1) / (count - 1).max(1)) {
                    let expected = outputs(&reference, &inputs[row * width..][..width], &host)?;
                    let error =
                        relative_error(&answers[0][row * length..][..length], &expected, 1e-3);
                    verdict.compare(format!("example {row}"), error, tolerance);
                }
                Ok(verdict)
            })?;
            run.set_digest(&answers);
            Ok(())
        },
    )
}
