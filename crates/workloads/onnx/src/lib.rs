//! Inference of an ONNX file, which is read and planned when the program starts.
//!
//! [`file`] reads it. [`lower`] turns its operators into the few of [`graph`], for inputs of known
//! shapes, and so folds all that does not depend on their values. For `tuned`, [`fuse`] rewrites
//! that graph. A [`program`] then runs it.

mod execute;
mod file;
mod fuse;
mod graph;
mod inputs;
mod lower;
mod op;
mod program;
mod value;

use burn::tensor::TensorData;
use burnmark_core::{
    About, Error, Result,
    check::{Verdict, relative_error},
    timing::Work,
};
use burnmark_data::hub::Source;
use burnmark_harness::{InferenceFlags, Pass, Run, values};
use burnmark_ops::{Implementation, Ops, Precision, parameters::Arrays};
use clap::Parser;
use file::Model;
use inputs::Inputs;
use program::{Planner, Program};
use serde::Serialize;
use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

/// Where Optimum puts the model in a repository or a folder.
const USUAL_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];
/// An output whose root mean square is below this is as good as 0.
const OUTPUT_FLOOR: f64 = 1e-3;

/// Times the inference of an ONNX model, with no compiling
#[derive(Parser, Serialize)]
#[command(name = "onnx")]
struct Flags {
    /// An ONNX file, or a folder or Hugging Face id that has model.onnx or onnx/model.onnx
    #[arg(long, value_name = "FILE")]
    model: String,
    #[command(flatten)]
    #[serde(flatten)]
    inference: InferenceFlags,
    /// An open dimension, as in sequence_length=128, or an input's whole shape, as in pixels=1x3x224x224
    #[arg(long, value_name = "NAME=SIZES", value_delimiter = ',')]
    shape: Vec<String>,
    /// A safetensors file with values for some or all inputs, by name [default: seeded values]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "values::any_path")]
    inputs: Option<PathBuf>,
    /// Write the outputs to outputs.safetensors in the run's folder
    #[arg(long)]
    save_outputs: bool,
}

pub fn main() -> ExitCode {
    let about = About::kernel("samples")
        .label("model", "{}")
        .label("shape", "{}")
        .output_settings(&["save_outputs"])
        .twins(&["onnxruntime", "openvino"]);
    burnmark_harness::main_as(about, onnx)
}

fn onnx(flags: Flags, run: &mut Run) -> Result<()> {
    let path = find(&flags.model)?;
    let model = Model::read(&path)?;
    let mut inputs = Inputs::resolve(&model, &flags, run)?;
    let mut planner = Planner::new(&model, run.ops());
    inputs.fill(
        &planner.index_limits(&inputs.shapes(inputs.batch_size))?,
        run,
    )?;
    run.set_setting("batch_size", inputs.batch_size);
    run.set_data(inputs.data());
    let name = run.record().settings["model"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    run.set_model(&name, model.parameters());
    if run.is_export() {
        return export(&model, &inputs, run);
    }

    let mut programs = Vec::new();
    for rows in run.inference_sizes(inputs.batch_size) {
        programs.push((rows, planner.program(&inputs.shapes(rows), run)?));
    }
    // Its weights would count in the peak memory, and the check reads it again.
    drop(planner);
    drop(model);
    let answers = run.time_inference(inputs.batch_size, |rows| {
        let planned = programs.iter().find(|it| it.0 == rows);
        let (_, program) =
            planned.ok_or_else(|| Error::internal("a batch size was not planned"))?;
        let (work, arrays) = (Work::new(rows as u64, [rows]), inputs.arrays(rows));
        let pass: Pass = Box::new(move || program.run(&arrays));
        Ok((work.with_flops(program.flops), pass))
    })?;
    let whole = &programs[programs.len() - 1].1;
    if flags.save_outputs {
        run.export_arrays("outputs", &named(whole, answers.clone()))?;
    }
    check(&path, &inputs, whole, &answers, run)
}

fn find(name: &str) -> Result<PathBuf> {
    let path = Path::new(name);
    if path.is_file()
        || (!path.exists()
            && path
                .extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("onnx")))
    {
        return Ok(path.into());
    }
    let source = Source::find(name)?;
    for file in USUAL_FILES {
        if let Some(found) = source.optional_file(file)? {
            return Ok(found);
        }
    }
    let usual = USUAL_FILES.join(" nor ");
    Err(Error::input(
        path,
        format!("it has neither {usual}; name the file itself"),
    ))
}

fn named(program: &Program, outputs: Vec<Vec<f32>>) -> Arrays {
    let array = |((name, shape), values): (&(String, Vec<usize>), _)| {
        (name.clone(), TensorData::new(values, shape.clone()))
    };
    program.outputs.iter().zip(outputs).map(array).collect()
}

/// The whole batch's outputs on other operators.
fn outputs_on(
    ops: &Ops,
    model: &Model,
    inputs: &Inputs,
    run: &Run,
) -> Result<(Program, Vec<Vec<f32>>)> {
    let program = Planner::new(model, ops).program(&inputs.shapes(inputs.batch_size), run)?;
    let outputs = program.run(&inputs.arrays(inputs.batch_size))?;
    Ok((program, outputs))
}

/// Holds the run to the unfused graph on Burn's `cpu`, and that one to ours.
fn check(
    path: &Path,
    inputs: &Inputs,
    program: &Program,
    answers: &[Vec<f32>],
    run: &mut Run,
) -> Result<()> {
    if !run.begin_check() {
        return Ok(());
    }
    run.set_digest(answers);
    let (reference, against) = match run.ops().is_reference() {
        true => (
            Ops::new(run.device(), Implementation::Tuned, Precision::F32),
            "Burnmark's own cpu kernels",
        ),
        false => (Ops::reference(), "cpu stock f32"),
    };
    let (_, expected) = outputs_on(&reference, &Model::read(path)?, inputs, run)?;
    if let Some(((name, _), _)) = program
        .outputs
        .iter()
        .zip(&expected)
        .find(|(_, it)| !it.iter().all(|it| it.is_finite()))
    {
        let cause = format!(
            "the output {name:?} is not finite on these inputs, so nothing can be checked; give others with --inputs"
        );
        return Err(Error::input(path, cause));
    }
    let is_alike = |ops: &Ops| {
        ops.on_cpu() && ops.precision() == Precision::F32 && ops.tuned_operators().is_empty()
    };
    if is_alike(run.ops()) && is_alike(&reference) {
        run.stand_as_reference();
        return Ok(());
    }
    let tolerance = run.arithmetic().tolerances().output;
    run.check(&format!("outputs against {against}"), || {
        let mut verdict = Verdict::default();
        for (((name, _), actual), expected) in program.outputs.iter().zip(answers).zip(&expected) {
            if !expected.is_empty() {
                verdict.compare(
                    name,
                    relative_error(actual, expected, OUTPUT_FLOOR),
                    tolerance,
                );
            }
        }
        Ok(verdict)
    })
}

fn export(model: &Model, inputs: &Inputs, run: &Run) -> Result<()> {
    let (program, outputs) = outputs_on(&Ops::reference(), model, inputs, run)?;
    let names = model.inputs().map(|input| input.name.clone());
    let given = names.zip(inputs.arrays(inputs.batch_size)).collect();
    run.export_arrays("inputs", &given)?;
    run.export_arrays("reference", &named(&program, outputs))?;
    let file =
        std::path::absolute(&model.path).map_err(|cause| Error::input(&model.path, cause))?;
    run.export(serde_json::json!({"file": file.to_string_lossy(), "flops": program.flops}))
}
