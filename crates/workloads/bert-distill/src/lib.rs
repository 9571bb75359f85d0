//! Distils a BERT teacher into a smaller student on a GLUE task.

mod comparison;
mod workload;

use burnmark_bert_common::{
    BertFlags, Encoder, FineTuning,
    glue::{self, GlueFlags, TableFlags},
};
use burnmark_core::{Error, Result, record::Warning};
use burnmark_data::glue::Task;
use burnmark_harness::{
    Run, defaults,
    training::{Decay, Mode, Parts, Training},
    values,
};
use burnmark_models::bert::distill::Recipe;
use clap::Parser;
use serde::Serialize;
use std::process::ExitCode;
use workload::Distillation;

/// Teaches a small BERT (--model) a GLUE task from a frozen larger one, and times that
#[derive(Parser, Serialize)]
#[command(name = "bert-distill", mut_args = defaults(glue::DEFAULTS))]
struct Flags {
    /// A model that is fine-tuned for the task, named as --model is
    #[arg(long, value_name = "NAME", default_value = "base")]
    teacher: String,
    /// What both models' logits are divided by for the soft labels
    #[arg(long, value_name = "T", default_value = "1", value_parser = values::positive)]
    temperature: f64,
    /// The weight of the loss against the data's own labels
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = values::fraction)]
    hard_weight: f64,
    /// The weight of the loss against the teacher's predictions [default: 1 less --hard-weight]
    #[arg(long, value_name = "WEIGHT", value_parser = values::non_negative)]
    soft_weight: Option<f64>,
    /// The weight of the loss on hidden states
    #[arg(long, value_name = "WEIGHT", default_value = "0", value_parser = values::non_negative)]
    hidden_weight: f64,
    /// The weight of the loss on attention scores
    #[arg(long, value_name = "WEIGHT", default_value = "0", value_parser = values::non_negative)]
    attention_weight: f64,
    #[command(flatten)]
    #[serde(flatten)]
    glue: GlueFlags,
    #[command(flatten)]
    #[serde(flatten)]
    table: TableFlags,
    #[command(flatten)]
    #[serde(flatten)]
    bert: BertFlags,
}

impl Flags {
    fn recipe(&self) -> Result<Recipe> {
        let recipe = Recipe {
            temperature: self.temperature,
            soft: self.soft_weight.unwrap_or(1.0 - self.hard_weight),
            hard: self.hard_weight,
            hidden: self.hidden_weight,
            attention: self.attention_weight,
        };
        if recipe.soft + recipe.hard == 0.0 && !recipe.is_layer_wise() {
            return Err(Error::usage(
                "every loss has the weight 0; raise --soft-weight or another",
            ));
        }
        Ok(recipe)
    }
}

pub fn main() -> ExitCode {
    burnmark_harness::main_as(burnmark_bert_common::about(glue::METRICS), bert_distill)
}

fn bert_distill(flags: Flags, run: &mut Run) -> Result<()> {
    let (bert, recipe) = (&flags.bert, flags.recipe()?);
    run.set_setting("soft_weight", recipe.soft);
    let training = Training::new(&bert.training, run)?;
    let table = &flags.table;
    let task = table.find_task(&flags.glue, Some(&flags.teacher), bert, &training, run)?;
    let head = glue::head(task);
    let mut teacher = Encoder::find_teacher(&flags.teacher, bert, head, &training, run)?;
    let mut student = Encoder::find_as(Some(&teacher), bert, table.input, head, &training, run)?;
    recipe.check(&student.config, &teacher.config)?;
    require_same_terms(&student, &teacher, task)?;
    if training.mode == Mode::Fit && recipe.soft > 0.0 {
        if task.is_regression() {
            run.tell(&format!(
                "{task} has no soft labels, so --soft-weight weighs the data's own scores"
            ));
        } else if !teacher.has_trained_head {
            let (message, remedy) = (
                format!("the teacher has no trained head for {task}, so its predictions are noise"),
                "fine-tune it with bert-glue first, or give --soft-weight 0 and a layer-wise loss",
            );
            if bert.training.data.is_some() {
                return Err(Error::usage(format!("{message}; {remedy}")));
            }
            run.warn(Warning::new(message, remedy));
        }
    }
    // The student takes the teacher's order of classes.
    let data = glue::load_as(
        task,
        (&flags.glue, table),
        bert,
        &mut teacher,
        &training,
        run,
    )?;
    student.config.labels.clone_from(&teacher.config.labels);
    let fine_tuning = FineTuning::new(bert, student, data, &training, run);
    let all = Distillation::new(fine_tuning, teacher, recipe, training.mode, run.seed());
    let parts = Parts::new(&all, &all, &all, bert.optimizer());
    training.run_parts(&parts.with_decay(Decay::Linear), run)
}

/// Both must read the same ids, and mean the same class by each output.
fn require_same_terms(student: &Encoder, teacher: &Encoder, task: Task) -> Result<()> {
    if !student.tokenizer.agrees_with(&teacher.tokenizer) {
        return Err(Error::usage(format!(
            "the student's vocabulary ({} tokens) or casing differs from the teacher's ({}); \
             choose a student with the same tokenizer, or a preset",
            student.tokenizer.size(),
            teacher.tokenizer.size()
        )));
    }
    let order = |model: &Encoder| {
        let named = task
            .order_of(&model.config.labels)
            .filter(|_| model.has_trained_head);
        named.unwrap_or_else(|| (0..task.outputs()).collect())
    };
    if student.has_trained_head && order(student) != order(teacher) {
        return Err(Error::usage(
            "the student's classes are in another order than the teacher's; add --fresh-head",
        ));
    }
    Ok(())
}
