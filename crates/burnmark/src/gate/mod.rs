//! `burnmark gate`: runs two builds in turn until each cell is proved within its limits or beyond one.

mod measures;
mod sequential;
mod standing;

use crate::{
    compare::output::Format,
    programs::Programs,
    run::{Claim, Runner, Session},
    suite::{Build, Plan, Suite},
};
use burnmark_core::{Error, Result};
use measures::Limits;
use standing::Standing;
use std::path::PathBuf;

const BUILDS: [&str; 2] = ["a", "b"];
/// Takes the place of the suite's own `repeats`, and gives way to the user's `--set`.
const MOST_RUNS: &str = "repeats=100";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The baseline: a folder of the workloads' binaries, like target/release
    a: PathBuf,
    /// The build that is held against it
    b: PathBuf,
    /// A suite's TOML file, or a built-in one. Its twins are left out
    #[arg(long, default_value = "quick")]
    suite: PathBuf,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    session: Session,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

/// Returns the exit code.
pub fn main(options: &Options) -> Result<u8> {
    let session = &options.session;
    let overrides = [
        vec![MOST_RUNS.parse().map_err(Error::internal)?],
        session.set.clone(),
    ];
    let suite = Suite::find(&options.suite, &overrides.concat())?;
    let build = |name: &str, folder| {
        Programs::at(folder).map(|programs| Build {
            name: Some(name.into()),
            programs,
        })
    };
    let builds = [build(BUILDS[0], &options.a)?, build(BUILDS[1], &options.b)?];
    let mut plan = Plan::new(&suite, &builds, &session.only)?;
    plan.cells.retain(|cell| !cell.is_twin());
    if plan.cells.is_empty() {
        return Err(Error::usage(
            "only twins are left, which no build changes; add `stock` or `tuned`",
        ));
    }
    let layout = session.layout(&suite);
    let claim = Claim::take(&layout.0, &suite.name, &plan)?;
    if let Some(name) = claim.rebuilt.first() {
        let cause = format!("its runs of `{name}` are of another binary; choose another --out");
        return Err(Error::input(&layout.0, cause));
    }
    claim.save(&layout.0)?;

    let mut runner = Runner::new(&plan, &layout, &claim.manifest, session)?;
    let mut later = plan.runs();
    let mut due: Vec<_> = later.extract_if(.., |run| run.1 == 1).collect();
    loop {
        runner.run(due)?;
        if let Some(code) = runner.interruption() {
            return Ok(code);
        }
        let standing = Standing::of(&plan, &layout, options)?;
        later.retain(|run| standing.open.contains(&layout.cell(run.0)));
        let Some(&(_, round)) = later.first().filter(|_| !runner.is_out_of_budget()) else {
            return standing.announce(options);
        };
        due = later.extract_if(.., |run| run.1 == round).collect();
    }
}
