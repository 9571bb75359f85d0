//! A comparison as text: its sides, its table with numbered notes, and its verdict.

use crate::{
    flags::{BURN, COMMIT, DEVICE_NAME, MACHINE},
    results::{Cell, naming},
    table::{self, Table},
};
use burnmark_core::Result;
use std::{collections::BTreeSet, path::Path};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Table,
    Markdown,
}

pub struct Output {
    paragraph: Vec<String>,
    table: Table,
    legend: Vec<String>,
}

impl Output {
    /// The table has `headings` and then a column for notes.
    pub fn new(sides: [(&Path, &[&Cell]); 2], method: &str, headings: &[&str]) -> Self {
        let [a, b] = sides;
        let machines = origins(a.1.iter().chain(b.1), &[(MACHINE, ""), (DEVICE_NAME, "")]);
        let [a, b] = sides.map(|(name, cells)| {
            let versions = origins(cells.iter(), &[(COMMIT, "Burnmark at "), (BURN, "Burn ")]);
            let versions = Vec::from_iter(versions.iter().map(String::as_str));
            naming::marked(name.display().to_string(), &versions)
        });
        let mut paragraph = vec![format!("A is {a}, and B is {b}.")];
        if !machines.is_empty() {
            paragraph.push(format!("They ran on {}.", machines.join("; ")));
        }
        paragraph.push(method.to_owned());
        Self {
            paragraph,
            table: Table::new(headings.iter().chain(&["Notes"])),
            legend: Vec::new(),
        }
    }

    pub fn push(&mut self, columns: impl IntoIterator<Item = String>, remarks: Vec<String>) {
        let numbers = remarks.into_iter().map(|remark| {
            let place = self
                .legend
                .iter()
                .take_while(|known| **known != remark)
                .count();
            if place == self.legend.len() {
                self.legend.push(remark);
            }
            (place + 1).to_string()
        });
        let numbers = naming::joined(numbers, ", ");
        self.table.push(columns.into_iter().chain([numbers]));
    }

    /// The verdict goes to standard error. Markdown is read elsewhere, so it opens with it too.
    pub fn print(self, format: Format, verdict: &[String]) -> Result<()> {
        let table = self.table.without_empty_columns();
        let (table, shown, lead): (_, fn(&str) -> String, _) = match format {
            Format::Table => (table.plain(), table::wrapped, &[][..]),
            Format::Markdown => (
                table.markdown(),
                |line| table::markdown(line) + "\n",
                verdict,
            ),
        };
        let lead = lead
            .iter()
            .map(|line| format!("- **{}**\n", table::markdown(line)));
        let paragraph = self.paragraph.iter().map(|line| shown(line));
        let legend = self.legend.iter().zip(1..);
        let legend = legend.map(|(remark, number)| shown(&format!("{number}. {remark}")));
        let parts = [lead.collect(), paragraph.collect(), table, legend.collect()];
        crate::print(&naming::joined(parts, "\n"))?;
        verdict.iter().for_each(|line| crate::tell(line));
        Ok(())
    }
}

/// The distinct values of some fields of the cells' origins, each behind its prefix.
fn origins<'a>(
    cells: impl Iterator<Item = &'a &'a Cell> + Clone,
    fields: &[(&str, &str)],
) -> Vec<String> {
    let each = fields.iter().flat_map(|(field, prefix)| {
        let values = BTreeSet::from_iter(cells.clone().filter_map(|cell| cell.origin.get(*field)));
        values
            .into_iter()
            .map(move |value| format!("{prefix}{value}"))
    });
    each.collect()
}
