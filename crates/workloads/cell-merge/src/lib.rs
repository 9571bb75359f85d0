//! Cuts the sky into facets: Voronoi cells, merged in rounds of which each needs the one before.

mod facets;

use burn::tensor::TensorData;
use burnmark_core::{
    About, Error, Result, files,
    record::{self, Warning},
    timing::Work,
};
use burnmark_data::sky::Catalogue;
use burnmark_harness::{Run, values};
use burnmark_ops::{Precision, merging::Graph};
use clap::Parser;
use facets::Facets;
use serde::Serialize;
use std::{path::PathBuf, process::ExitCode};

const MEASUREMENT: &str = "merge";
/// A GPU hands indices back as f32, which holds no more exactly.
const MOST_SOURCES: usize = 1 << 24;

/// Merges the Voronoi cells of a sky catalogue, the cheapest neighbours first
#[derive(Parser, Serialize)]
#[command(name = "cell-merge")]
struct Flags {
    /// A table with the columns x, y and intensity [default: synthetic sources]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "values::any_path")]
    data: Option<PathBuf>,
    /// How many synthetic sources there are
    #[arg(long, value_name = "N", default_value = "10000", value_parser = |text: &str| values::count_up_to(text, MOST_SOURCES), conflicts_with = "data")]
    sources: usize,
    /// Each source brighter than this begins a cell
    #[arg(long, value_name = "INTENSITY", default_value = "2", value_parser = values::non_negative)]
    threshold: f64,
    /// The most that intensity times squared distance from the cell's centroid may add up to [default: no limit]
    #[arg(long, value_name = "ERROR", value_parser = values::non_negative)]
    error_budget: Option<f64>,
}

pub fn main() -> ExitCode {
    let about = About::kernel("cells")
        .label("sources", "{} sources")
        .phases(&["upload", "compute"])
        .twins(&["numba"]);
    burnmark_harness::main_as(about, cell_merge)
}

fn cell_merge(flags: Flags, run: &mut Run) -> Result<()> {
    let facets = facets(&flags, run)?;
    // No cost comes near f32's largest.
    let allowance = flags.error_budget.unwrap_or(f64::MAX).min(f32::MAX.into()) - facets.error;
    if allowance < 0.0 {
        run.warn(Warning::new(
            format!(
                "nothing merges, since the cells begin with an error of {}",
                facets.error as f32
            ),
            "raise --error-budget, or lower --threshold",
        ));
    }
    let ops = run.ops().clone();
    if run.is_export() {
        return export(&facets, allowance, run);
    }
    let work = Work::new(facets.cells.len() as u64, []);
    let pairs = run.measure_phases(MEASUREMENT, "cells", work, |end_phase| {
        let graph = Graph::upload(&facets.cells, &facets.edges, &ops);
        end_phase("upload")?;
        let pairs = ops.merges(graph, allowance)?;
        end_phase("compute").map(|()| pairs)
    })?;
    run.check(
        "each merge against the cheapest pair of neighbours, in f64",
        || Ok(facets.verdict(&pairs, allowance, if ops.on_cpu() { 1e-12 } else { 1e-5 })),
    )?;

    let (history, sites) = (facets.history(&pairs), facets.cells.len());
    let figures = [
        ("first_cells", sites as f64),
        ("first_error", facets.error),
        ("last_cells", (sites + 1 - history.len()) as f64),
        ("last_error", history[history.len() - 1]),
    ];
    figures
        .into_iter()
        .for_each(|(name, value)| run.set_figure(MEASUREMENT, name, value));
    let rows = history
        .iter()
        .enumerate()
        .map(|(merges, error)| [(sites - merges).to_string(), error.to_string()]);
    files::write_csv(&run.folder().join("history.csv"), &["cells", "error"], rows)
}

fn facets(flags: &Flags, run: &mut Run) -> Result<Facets> {
    if run.ops().precision() != Precision::F32 {
        return Err(Error::unavailable(
            "cell-merge has no half precision; leave out --precision",
        ));
    }
    let catalogue = match &flags.data {
        Some(path) => Catalogue::load(path)?,
        None => Catalogue::synthetic(flags.sources, run.seed().named("sources")),
    };
    catalogue.warning.iter().for_each(|it| run.warn(it.clone()));
    let count = catalogue.sources.len();
    if let Some(path) = flags.data.as_ref().filter(|_| count > MOST_SOURCES) {
        return Err(Error::input(
            path,
            format!("its {count} sources are over the limit of {MOST_SOURCES}; give a part of it"),
        ));
    }
    run.set_setting("sources", count);
    run.set_data(record::Data {
        source: catalogue.name.clone(),
        fingerprint: catalogue.fingerprint(),
        ..record::Data::default()
    });
    let voronoi = catalogue.voronoi(flags.threshold).ok_or_else(|| {
        Error::usage(format!(
            "the {count} sources have no two places brighter than {}; lower --threshold, or give more sources",
            flags.threshold
        ))
    })?;
    Ok(Facets::new(&catalogue.sources, voronoi))
}

/// The twin gets the cells, and the history that it must give.
fn export(facets: &Facets, allowance: f64, run: &Run) -> Result<()> {
    let ops = burnmark_ops::Ops::reference();
    let history =
        facets.history(&ops.merges(Graph::upload(&facets.cells, &facets.edges, &ops), allowance)?);
    let cells = facets.cells.iter().flat_map(|it| [it.x, it.y, it.weight]);
    let ends = facets.edges.as_flattened().iter().map(|&it| it as i32);
    let arrays = [
        (
            "cells",
            TensorData::new(cells.collect(), [facets.cells.len(), 3]),
        ),
        (
            "ends",
            TensorData::new(ends.collect(), [facets.edges.len(), 2]),
        ),
        ("history", TensorData::new(history.clone(), [history.len()])),
    ];
    run.export_arrays(
        "graph",
        &arrays.map(|(name, array)| (name.into(), array)).into(),
    )?;
    run.export(serde_json::json!({"measurement": MEASUREMENT, "allowance": allowance}))
}
