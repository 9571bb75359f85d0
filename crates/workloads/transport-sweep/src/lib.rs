//! Radiation swept through a cube of cells, where each waits for its three upwind neighbours.

mod reference;

use burn::tensor::{DType, Tensor, TensorData};
use burnmark_core::{About, Error, Result, check::Verdict, timing::Work};
use burnmark_harness::{Output, Run, values};
use burnmark_ops::{
    Implementation, Ops, Precision,
    parameters::read,
    transport::{DIRECTIONS, GROUPS, LIT_DIRECTION, Medium, Transport},
};
use clap::Parser;
use serde::Serialize;
use std::process::ExitCode;

const MEASUREMENT: &str = "sweep";
const ABSORPTION: f64 = 0.01;
const SCATTERING: f64 = 0.95;
/// The intensities in one cell.
const RAYS: f64 = (DIRECTIONS * GROUPS) as f64;
/// A cell's source for each unit of its summed intensity.
const RESCATTERED: f64 = SCATTERING / RAYS;
/// Three multiply-adds, and the addition to the cell's sum.
const FLOPS_PER_UPDATE: f64 = 7.0;
/// A path crosses up to 768 cells, and f32 rounds at each.
const TOLERANCE: f64 = 1e-4;

/// Sweeps a pulse through a scattering cube, in 200 directions and 32 frequency groups
#[derive(Parser, Serialize)]
#[command(name = "transport-sweep")]
struct Flags {
    /// Cells along each side
    #[arg(long, value_name = "N", default_value = "64", value_parser = |text: &str| values::count_up_to(text, 256))]
    size: usize,
    /// Sweeps in a step. Each takes its source from what the one before scattered
    #[arg(long, value_name = "N", default_value = "2", value_parser = |text: &str| values::count_up_to(text, 100))]
    iterations: usize,
}

pub fn main() -> ExitCode {
    let about = About::kernel("updates")
        .label("size", "size {}")
        .label("iterations", "iterations {}")
        .twins(&["numba"]);
    burnmark_harness::main_as(about, transport_sweep)
}

/// The first sweep's flux, and all of the last one.
struct Solution {
    unscattered: Tensor<3>,
    source: Tensor<3>,
    flux: Tensor<3>,
    leakage: Tensor<1>,
}

impl Output for Solution {
    fn wait(&self) -> Result<()> {
        self.flux.wait()
    }
}

fn solve(ops: &Ops, transport: &Transport, flags: &Flags) -> Solution {
    let mut source = Tensor::zeros([flags.size; 3], (ops.device(), DType::F32));
    let (mut flux, mut leakage) = ops.sweep(transport, source.clone());
    let unscattered = flux.clone();
    for _ in 1..flags.iterations {
        source = flux * RESCATTERED;
        (flux, leakage) = ops.sweep(transport, source.clone());
    }
    Solution {
        unscattered,
        source,
        flux,
        leakage,
    }
}

fn transport_sweep(flags: Flags, run: &mut Run) -> Result<()> {
    require_room(flags.size as f64, run)?;
    let medium = Medium {
        size: flags.size,
        extinction: ABSORPTION + SCATTERING,
        ambient: 0.0,
        pulse: 1.0,
    };
    if run.is_export() {
        return export(&medium, flags.iterations, run);
    }
    let ops = run.ops().clone();
    let transport = Transport::new(medium, &ops);
    let updates = flags.iterations as f64 * RAYS * flags.size.pow(3) as f64;
    let work = Work::new(updates as u64, []).with_flops(FLOPS_PER_UPDATE * updates);
    let solution = run.measure(MEASUREMENT, "updates", work, |_| {
        Ok(solve(&ops, &transport, &flags))
    })?;
    run.forgo_matrix_units();

    let (flux, unscattered) = (read(solution.flux)?, total(&read(solution.unscattered)?));
    run.set_figure(MEASUREMENT, "unscattered_intensity", unscattered);
    run.set_figure(MEASUREMENT, "intensity", total(&flux));
    run.check(
        "every cell against f64, the closed form, the balance of flows and a uniform field",
        || {
            let lit = medium.stencil(LIT_DIRECTION);
            let gained = RAYS * total(&read(solution.source)?) + lit.shares[0] / lit.share;
            let lost = medium.extinction * total(&flux) + total(&read(solution.leakage)?);
            let errors = [
                (
                    "a cell's intensity",
                    reference::worst_error(&flux, &reference::flux(&medium, flags.iterations)),
                ),
                (
                    "the closed form",
                    (unscattered / reference::closed_form(&medium) - 1.0).abs(),
                ),
                ("the balance", (lost / gained - 1.0).abs()),
                ("the uniform field", uniform_field_error(medium, &ops)?),
            ];
            let mut verdict = Verdict::default();
            errors
                .into_iter()
                .for_each(|(subject, error)| verdict.compare(subject, error, TOLERANCE));
            Ok(verdict)
        },
    )
}

fn total(values: &[f32]) -> f64 {
    values.iter().copied().map(f64::from).sum()
}

/// The pulse lights one group. This lights them all, from every face.
fn uniform_field_error(medium: Medium, ops: &Ops) -> Result<f64> {
    let transport = Transport::new(
        Medium {
            ambient: 1.0,
            pulse: 0.0,
            ..medium
        },
        ops,
    );
    let source = Tensor::full(
        [medium.size; 3],
        medium.extinction,
        (ops.device(), DType::F32),
    );
    let flux = read(ops.sweep(&transport, source).0)?;
    Ok(reference::worst_error(&flux, &vec![RAYS; flux.len()]))
}

fn require_room(size: f64, run: &Run) -> Result<()> {
    if run.ops().precision() != Precision::F32 {
        return Err(Error::unavailable(
            "transport-sweep runs in f32 only; leave out --precision",
        ));
    }
    // Tensor operations hold a few wavefronts of every ray, and our kernels some partial sums.
    let (widest, copies) = match run.ops().implementation() {
        Implementation::Stock => (RAYS * (size + 1.0).powi(2), 4.0),
        _ => (size.powi(3), 24.0),
    };
    run.require_tensor(widest, "lower --size")?;
    run.require_device_memory(4.0 * copies * widest, "lower --size")
}

/// The twin gets each direction's rule, and the answer to be held to.
fn export(medium: &Medium, iterations: usize, run: &Run) -> Result<()> {
    let stencils = || (0..DIRECTIONS).map(|it| medium.stencil(it));
    let shares = stencils().flat_map(|it| {
        it.shares
            .into_iter()
            .chain([it.share])
            .map(|share| share as f32)
    });
    let backwards = stencils().flat_map(|it| it.is_backwards.map(i32::from));
    let flux = reference::flux(medium, iterations)
        .into_iter()
        .map(|it| it as f32);
    let arrays = [
        ("shares", TensorData::new(shares.collect(), [DIRECTIONS, 4])),
        (
            "backwards",
            TensorData::new(backwards.collect(), [DIRECTIONS, 3]),
        ),
        ("flux", TensorData::new(flux.collect(), [medium.size; 3])),
    ];
    run.export_arrays(
        "medium",
        &arrays.map(|(name, array)| (name.into(), array)).into(),
    )?;
    run.export(serde_json::json!({
        "measurement": MEASUREMENT,
        "groups": GROUPS,
        "lit_direction": LIT_DIRECTION,
        "rescattered": RESCATTERED,
        "flops_per_update": FLOPS_PER_UPDATE,
        "tolerance": TOLERANCE,
        "floor": reference::FLOOR,
    }))
}
