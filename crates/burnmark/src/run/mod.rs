//! `burnmark run`: every cell of a suite, in fresh processes, interleaved.

mod commands;
mod folder;
mod outcome;
mod preparation;
mod process;
mod progress;
mod runner;

use crate::{
    programs::Programs,
    report::{self, Format},
    results::Results,
    select::Selector,
    suite::{Build, Override, Plan, Suite},
    table::one_line,
    units,
};
use burnmark_core::{Error, ErrorKind, Result, files};
pub(crate) use folder::{Claim, Layout};
pub(crate) use runner::Runner;
use std::{collections::HashSet, num::NonZeroUsize, path::PathBuf, time::Duration};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A suite's TOML file; a built-in one: quick, cpu, gpu, sweep, quality or smoke; or one workload, with --set
    suite: PathBuf,
    #[command(flatten)]
    session: Session,
    /// Run each cell on the binaries in DIR, with a kernel cache of its own; repeat it to compare builds
    #[arg(long, value_name = "NAME=DIR", value_parser = parse_build)]
    build: Vec<Build>,
    /// First download the data sets that the cells lack, as `burnmark fetch` does
    #[arg(long)]
    fetch: bool,
    /// Print the commands in order, and run none
    #[arg(long, alias = "dry_run")]
    dry_run: bool,
}

/// The flags that `run` and `gate` share.
#[derive(Debug, clap::Args)]
pub(crate) struct Session {
    /// The folder for the records; running into it again resumes [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run only the cells that match, as in `ncf,cuda` or `batch-size=32`; repeat it for more
    #[arg(long, value_name = "TERMS")]
    pub only: Vec<Selector>,
    /// Change a key in every benchmark, as in `repeats=3` or `backend=[cpu,wgpu]`
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<Override>,
    /// Stop after this long, as in `10m`, and report what has run
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    budget: Option<Duration>,
    /// With `precompile`: the cells that are prepared at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// When resuming, also repeat the runs that failed or timed out
    #[arg(long, alias = "retry_failed")]
    retry_failed: bool,
}

impl Session {
    pub fn layout(&self, suite: &Suite) -> Layout {
        Layout(self.out.clone().unwrap_or_else(|| new_folder(suite)))
    }
}

fn parse_build(text: &str) -> Result<Build, String> {
    let (name, folder) = text.split_once('=').ok_or("write NAME=DIR")?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(allowed) {
        return Err(
            "name the build with letters and digits, and `-`, `_` or `.` after them".into(),
        );
    }
    Ok(Build {
        name: Some(name.to_owned()),
        programs: Programs::at(folder.as_ref()).map_err(|error| error.message)?,
    })
}

impl Options {
    fn builds(&self) -> Result<Vec<Build>> {
        let names: HashSet<_> = self.build.iter().map(|build| &build.name).collect();
        if names.len() < self.build.len() {
            return Err(Error::usage("two builds have one name; rename one"));
        } else if !names.is_empty() {
            return Ok(self.build.clone());
        }
        Ok(vec![Build {
            name: None,
            programs: Programs::beside_this_one()?,
        }])
    }
}

/// Returns the exit code.
pub fn main(options: &Options) -> Result<u8> {
    let session = &options.session;
    let suite = Suite::find(&options.suite, &session.set)?;
    let plan = Plan::new(&suite, &options.builds()?, &session.only)?;
    let layout = session.layout(&suite);
    if options.dry_run {
        crate::print(&dry_run(&plan, &layout))?;
        return Ok(0);
    }
    if options.fetch {
        crate::fetch::for_plan(&plan)?;
    }
    let claim = Claim::take(&layout.0, &suite.name, &plan)?;
    claim.save(&layout.0)?;
    for name in &claim.rebuilt {
        crate::tell(&format!(
            "warning: `{name}` has changed since this suite began, and its earlier runs are \
             kept; use a new --out to measure the new binary alone"
        ));
    }
    let mut runner = Runner::new(&plan, &layout, &claim.manifest, session)?;
    let tally = runner.run(plan.runs())?;
    if let Some(code) = runner.interruption() {
        return Ok(code);
    }

    let results = Results::read(std::slice::from_ref(&layout.0))?;
    let page = layout.0.join("report.html");
    files::write_atomically(&page, report::render(&results, Format::Html)?.as_bytes())?;
    crate::print(&report::render(&results, Format::Table)?)?;
    crate::tell(&format!("the full report is {}", page.display()));
    Ok(match (tally.failed, tally.ok) {
        (0, 0) => ErrorKind::Unavailable.exit_code(),
        (0, _) => 0,
        _ => 1,
    })
}

fn new_folder(suite: &Suite) -> PathBuf {
    let now = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let first = format!("runs/{}-{now}", suite.name);
    let later = (2..).map(|number| format!("{first}-{number}"));
    let mut names = std::iter::once(first.clone())
        .chain(later)
        .map(PathBuf::from);
    names.find(|name| !name.exists()).unwrap_or_default()
}

fn dry_run(plan: &Plan, layout: &Layout) -> String {
    let (mut lines, mut prepared) = (String::new(), HashSet::new());
    for (cell, round) in plan.runs() {
        let needed = commands::run(cell, layout, round, false).and_then(|run| {
            let is_needed = cell.is_twin() || preparation::is_wanted(cell);
            let first = is_needed.then(|| commands::preparation(cell, layout));
            let first = first.transpose()?;
            let first = first.filter(|_| prepared.insert(preparation::job_name(cell)));
            Ok(first.into_iter().chain([run]))
        });
        match needed {
            Ok(needed) => lines.extend(needed.map(|command| commands::quoted(&command) + "\n")),
            Err(error) if round == 1 => {
                lines += &(one_line(&format!("# {}: {error}", cell.label())) + "\n");
            }
            Err(_) => {}
        }
    }
    lines
}
