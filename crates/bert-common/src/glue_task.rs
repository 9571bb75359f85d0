//! Which task the flags mean: one of GLUE's, or that of the user's own table.

use crate::{BertFlags, Encoder, InputFlags, glue::GlueFlags};
use burnmark_core::{Error, Result};
use burnmark_data::{
    glue::{Reading, Task},
    local_path,
};
use burnmark_harness::{Run, training::Training};
use serde::Serialize;
use std::path::Path;

const DEFAULT_TASK: &str = "SST-2";
const CLASSES_TOLD: usize = 20;

#[derive(clap::Args, Clone, Debug, Default, Serialize)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct TableFlags {
    /// The column of your table that holds the text, or the two of a pair
    #[arg(
        long,
        value_name = "NAME[,NAME]",
        value_delimiter = ',',
        requires = "data"
    )]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub text_column: Vec<String>,
    /// The column that holds the labels. Without --task, the classes are the labels in it
    #[arg(long, value_name = "NAME", requires = "data")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_column: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub input: InputFlags,
}

impl TableFlags {
    pub(crate) fn reading(&self) -> Reading {
        let mut reading = Reading::default();
        reading.text_columns.clone_from(&self.text_column);
        reading.label_column.clone_from(&self.label_column);
        reading.skip_bad = self.input.skip_bad;
        reading
    }

    /// The task that `--task` or the data's folder names. Else, where columns are named, the
    /// table's own, with the classes of the model or its `teacher` if those fit its labels.
    pub fn find_task(
        &self,
        glue: &GlueFlags,
        teacher: Option<&str>,
        flags: &BertFlags,
        training: &Training,
        run: &mut Run,
    ) -> Result<Task> {
        let path = flags.training.data.as_deref().map(local_path).transpose()?;
        let names_columns = !self.text_column.is_empty() || self.label_column.is_some();
        let task = match (glue.named_task(path.as_deref()), path) {
            (None, Some(path)) if names_columns && self.text_column.len() <= 2 => {
                let mut outputs = Encoder::output_names(teacher, flags, training, run)?;
                outputs.retain(|_| teacher.is_some() || !self.input.fresh_head);
                let task = Task::of_table(&path, &self.reading(), &outputs)?;
                announce(task, run);
                task
            }
            (task, _) => task.unwrap_or_else(default_task),
        };
        if ![0, task.texts()].contains(&self.text_column.len()) {
            return Err(Error::usage(format!(
                "--text-column names {} columns; give one, or two for a task of pairs",
                self.text_column.len()
            )));
        }
        run.set_setting("task", task.name);
        Ok(task)
    }
}

impl GlueFlags {
    pub fn resolve_task(&self, flags: &BertFlags, run: &mut Run) -> Task {
        let path = flags
            .training
            .data
            .as_deref()
            .and_then(|path| local_path(path).ok());
        let task = self
            .named_task(path.as_deref())
            .unwrap_or_else(default_task);
        run.set_setting("task", task.name);
        task
    }

    fn named_task(&self, data: Option<&Path>) -> Option<Task> {
        let path = data.and_then(|path| path.canonicalize().ok());
        let mut names = path.iter().flat_map(|path| path.iter().rev().take(2));
        self.task
            .or_else(|| names.find_map(|name| name.to_str()?.parse().ok()))
    }
}

fn default_task() -> Task {
    DEFAULT_TASK.parse().expect("it is a task")
}

fn announce(task: Task, run: &mut Run) {
    if task.is_regression() {
        return run.tell("the labels are taken for scores, and not for classes");
    }
    let count = task.classes.len();
    let more = if count > CLASSES_TOLD { ", ..." } else { "" };
    let told = task.classes[..count.min(CLASSES_TOLD)].join(", ");
    run.tell(&format!("the classes are {told}{more}"));
    run.set_setting("outputs", count);
}
