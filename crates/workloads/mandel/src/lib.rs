//! Escape times of the Mandelbrot set: arithmetic with branches and almost no memory traffic.

mod grid;
mod picture;
mod reference;

use burn::tensor::{DType, Tensor, TensorData};
use burnmark_core::{About, Error, Result, check::Verdict, record::Warning, timing::Work};
use burnmark_harness::{Run, values};
use burnmark_ops::{Implementation, Precision, mandel::MAX_ITERATIONS, parameters::device_failure};
use clap::Parser;
use grid::Grid;
use serde::Serialize;
use std::{path::PathBuf, process::ExitCode};

const MEASUREMENT: &str = "escape_times";
const LONGEST_SIDE: usize = 1 << 16;
/// The kernels index with 32 bits.
const MOST_PIXELS: usize = 1 << 30;
/// With fewer pixels held to one count, nearly any answer would pass.
const LEAST_HELD_SHARE: f64 = 0.01;
/// `z * z + c` is three multiply-adds.
const FLOPS_PER_ITERATION: f64 = 6.0;

/// Iterates z² + c at every pixel of a region, until |z| reaches 2
#[derive(Parser, Serialize)]
#[command(name = "mandel")]
struct Flags {
    /// Pixels across
    #[arg(long, value_name = "N", default_value = "1500", value_parser = side)]
    width: usize,
    /// Pixels down
    #[arg(long, value_name = "N", default_value = "1000", value_parser = side)]
    height: usize,
    /// The most iterations for one pixel
    #[arg(long, value_name = "N", default_value = "20", value_parser = |text: &str| values::count_up_to(text, MAX_ITERATIONS as usize))]
    iterations: usize,
    /// The real part at the left edge
    #[arg(long, value_name = "X", default_value = "-2", value_parser = coordinate)]
    x_min: f64,
    /// The real part at the right edge
    #[arg(long, value_name = "X", default_value = "1", value_parser = coordinate)]
    x_max: f64,
    /// The imaginary part at the bottom edge
    #[arg(long, value_name = "Y", default_value = "-1", value_parser = coordinate)]
    y_min: f64,
    /// The imaginary part at the top edge
    #[arg(long, value_name = "Y", default_value = "1", value_parser = coordinate)]
    y_max: f64,
    /// Draw the result in colour
    #[arg(long, value_name = "FILE.png", conflicts_with = "export")]
    #[serde(skip)]
    image: Option<PathBuf>,
}

fn side(text: &str) -> Result<usize, String> {
    values::count_up_to(text, LONGEST_SIDE)
}

fn coordinate(text: &str) -> Result<f64, String> {
    values::number(text, |value| value.abs() <= 1000.0, "from -1000 to 1000")
}

pub fn main() -> ExitCode {
    let about = About::kernel("pixels")
        .label("width", "width {}")
        .label("height", "height {}")
        .label("iterations", "iterations {}")
        .output_settings(&["image"])
        .twins(&["numba", "pytorch"]);
    burnmark_harness::main_as(about, mandel)
}

fn mandel(flags: Flags, run: &mut Run) -> Result<()> {
    let grid = prepare(&flags, run)?;
    let iterations = flags.iterations as u32;
    let axes =
        [&grid.real, &grid.imaginary].map(|axis| TensorData::new(axis.clone(), [axis.len()]));
    if run.is_export() {
        return export(&grid, iterations, axes, run);
    }
    let ops = run.ops().clone();
    let [real, imaginary] = axes.map(|axis| Tensor::from_data(axis, (ops.device(), DType::F32)));
    let work = Work::new((flags.width * flags.height) as u64, []);
    let counts = run.measure(MEASUREMENT, "pixels", work.clone(), |_| {
        Ok(ops.escape_times(real.clone(), imaginary.clone(), iterations))
    })?;
    let counts: Vec<i32> = counts.try_into_vec_as().map_err(device_failure)?;

    // A pixel that escapes has also done the iteration that took it out.
    let done = counts
        .iter()
        .map(|&count| (count as u32).saturating_add(1).min(iterations));
    let done: u64 = done.map(u64::from).sum();
    let work = work.with_count("iterations", done);
    run.restate(
        MEASUREMENT,
        &work.with_flops(FLOPS_PER_ITERATION * done as f64),
    );
    run.forgo_matrix_units();
    run.check(
        "the share of counts that f32's rounding cannot explain, against f64",
        || Ok(verdict(&grid, iterations, &counts)),
    )?;
    flags.image.map_or(Ok(()), |path| {
        picture::write(&path, &grid, iterations, &counts)
    })
}

/// Refuses what cannot work, before any of it is done.
fn prepare(flags: &Flags, run: &mut Run) -> Result<Grid> {
    if run.ops().precision() != Precision::F32 {
        return Err(Error::unavailable(
            "mandel runs in f32 only; leave out --precision",
        ));
    }
    let pixels = flags.width * flags.height;
    if pixels > MOST_PIXELS {
        return Err(Error::usage(format!(
            "{pixels} pixels are over the limit of {MOST_PIXELS}; lower --width or --height"
        )));
    }
    let grid = Grid {
        real: grid::axis("x", [flags.x_min, flags.x_max], flags.width)?,
        imaginary: grid::axis("y", [flags.y_min, flags.y_max], flags.height)?,
    };
    flags
        .image
        .as_deref()
        .map_or(Ok(()), picture::require_writable)?;
    // Tensor operations hold both parts of z and their squares beside the counts.
    let images = if run.ops().implementation() == Implementation::Stock {
        5
    } else {
        1
    };
    run.require_tensor(pixels as f64, "lower --width or --height")?;
    run.require_device_memory((4 * images * pixels) as f64, "lower --width or --height")?;
    run.require_host_memory((8 * pixels) as f64, "lower --width or --height")?;
    if grid.is_too_fine() {
        run.warn(Warning::new(
            "f32 cannot tell neighbouring pixels apart in this region",
            "widen the region, or use fewer pixels",
        ));
    }
    Ok(grid)
}

fn verdict(grid: &Grid, iterations: u32, counts: &[i32]) -> Verdict {
    let ranges = reference::ranges(grid, iterations);
    let wrong = ranges.iter().filter(|range| !range.allows(counts)).count();
    let mut verdict = Verdict::default();
    let subject = format!(
        "{wrong} wrong of {} pixels, {} of them held to one count",
        ranges.len(),
        exact(&ranges)
    );
    verdict.compare(subject, wrong as f64 / ranges.len() as f64, 0.0);
    if let Some(gap) = gap(&ranges) {
        verdict.note_gap(gap);
    }
    verdict
}

/// How many pixels are held to one count.
fn exact(ranges: &[reference::Range]) -> usize {
    ranges.iter().filter(|it| it.fewest == it.most).count()
}

fn gap(ranges: &[reference::Range]) -> Option<Warning> {
    let (exact, pixels) = (exact(ranges), ranges.len());
    ((exact as f64) < LEAST_HELD_SHARE * pixels as f64).then(|| {
        Warning::new(
            format!(
                "the counts were not checked, as only {exact} of {pixels} pixels can be held to one"
            ),
            "widen the region, or lower --iterations",
        )
    })
}

/// The twin gets the grid, and the same ranges to be held to.
fn export(
    grid: &Grid,
    iterations: u32,
    [real, imaginary]: [TensorData; 2],
    run: &Run,
) -> Result<()> {
    let ranges = reference::ranges(grid, iterations);
    let column = |field: fn(&reference::Range) -> i32| {
        TensorData::new(ranges.iter().map(field).collect(), [ranges.len()])
    };
    let arrays = [
        ("real", real),
        ("imaginary", imaginary),
        ("pixel", column(|range| range.pixel as i32)),
        ("fewest", column(|range| range.fewest)),
        ("most", column(|range| range.most)),
    ];
    run.export_arrays(
        "grid",
        &arrays.map(|(name, array)| (name.into(), array)).into(),
    )?;
    run.export(serde_json::json!({
        "measurement": MEASUREMENT,
        "flops_per_iteration": FLOPS_PER_ITERATION,
        "gap": gap(&ranges),
    }))
}
