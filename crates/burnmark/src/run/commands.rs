//! The command lines of a cell, and the reasons that it may have none.

use super::folder::Layout;
use crate::{
    fetch::with_data_folder,
    flags::{
        self, BACKEND, BUILD, CHECKPOINT_DIR, DEVICE, Flags, IMPLEMENTATION, PROFILE_OPS, RANKS,
        RESUME, WARMUP_STEPS, WORKLOAD,
    },
    suite::PlannedCell,
    twins,
};
use burnmark_core::{Error, Result};
use std::{path::PathBuf, process::Command};

/// What a workload takes on a GPU when it is given no `--warmup-steps`.
const GPU_WARMUP_STEPS: &str = "6";

/// The command of one run. Every error says why the cell is unavailable here.
pub fn run(
    cell: &PlannedCell,
    layout: &Layout,
    round: u32,
    was_cut_short: bool,
) -> Result<Command> {
    let mut flags = cell.flags.clone();
    if let Some(folder) = cell.checkpoints() {
        // A workload refuses a folder that holds another run's checkpoint.
        if round > 1 || cell.shares_checkpoints {
            flags.insert(
                CHECKPOINT_DIR.into(),
                format!("{folder}/{}-{round}", cell.folder_name()),
            );
        }
        if was_cut_short {
            flags.insert(RESUME.into(), true.to_string());
        }
    }
    let mut command = contender(cell, &flags, layout)?;
    command.arg("--out").arg(layout.run(cell, round));
    Ok(command)
}

/// What can be done before a cell is timed: its kernels compiled, or its twin's export made.
pub fn preparation(cell: &PlannedCell, layout: &Layout) -> Result<Command> {
    let mut command = contender(cell, &cell.flags, layout)?;
    if cell.is_twin() {
        return export(cell, layout);
    }
    command.arg("--compile-only");
    Ok(command)
}

fn contender(cell: &PlannedCell, flags: &Flags, layout: &Layout) -> Result<Command> {
    if cell.lacks_real_device {
        return Err(Error::unavailable(format!(
            "{} has only a software adapter here; install the GPU's driver, or run on the \
             adapter with --set real-devices-only=false",
            cell.flags[BACKEND]
        )));
    } else if cell.is_twin() {
        return twin(cell, layout);
    }
    let mut command = workload(cell, flags)?;
    if let Some(cache) = layout.kernel_cache(cell) {
        command.env("BURNMARK_KERNEL_CACHE", cache);
    }
    Ok(command)
}

/// The export is made on `cpu`, so what depends on the device is given as flags.
fn twin(cell: &PlannedCell, layout: &Layout) -> Result<Command> {
    let mut command = launched(cell, twins::interpreter()?)?;
    command.arg(twins::script(cell.workload())?);
    command.arg("--from").arg(layout.export(cell));
    let passed = [IMPLEMENTATION, BACKEND, DEVICE, WARMUP_STEPS, PROFILE_OPS];
    let mut flags = cell.flags.clone();
    flags.retain(|flag, _| passed.contains(&flag.as_str()));
    if cell.is_on_gpu() {
        (flags.entry(WARMUP_STEPS.into())).or_insert(GPU_WARMUP_STEPS.into());
    }
    with_flags(command, &flags)
}

/// The command that writes what a twin replays.
pub fn export(cell: &PlannedCell, layout: &Layout) -> Result<Command> {
    let mut command = workload(cell, &cell.export_flags())?;
    command.arg("--export").arg(layout.export(cell));
    Ok(command)
}

fn workload(cell: &PlannedCell, flags: &Flags) -> Result<Command> {
    with_flags(launched(cell, cell.programs.path(cell.workload())?)?, flags)
}

fn with_flags(mut command: Command, flags: &Flags) -> Result<Command> {
    for (flag, value) in flags {
        let option = format!("--{}", flags::spelled(flag));
        match (flag.as_str(), value.as_str()) {
            (WORKLOAD | BUILD | RANKS, _) | (_, "false") => continue,
            (_, "true") => command.arg(option),
            _ if value.starts_with('-') => command.arg(format!("{option}={value}")),
            _ => command.arg(option).arg(with_data_folder(value)?),
        };
    }
    Ok(command)
}

/// A program by itself, or under mpirun where the cell has several ranks.
fn launched(cell: &PlannedCell, program: PathBuf) -> Result<Command> {
    let Some(ranks) = cell.flags.get(RANKS).filter(|ranks| *ranks != "1") else {
        return Ok(Command::new(program));
    };
    let folders = std::env::var_os("PATH").unwrap_or_default();
    if !std::env::split_paths(&folders).any(|folder| folder.join("mpirun").is_file()) {
        return Err(Error::unavailable(
            "several ranks need mpirun; install Open MPI (docs/distributed.md)",
        ));
    }
    let mut command = Command::new("mpirun");
    // Left to itself, it would bind each rank to one core, and refuse more ranks than cores.
    command
        .args(["--bind-to", "none", "--oversubscribe", "-np", ranks])
        .arg(program);
    Ok(command)
}

/// A command as a POSIX shell would take it.
pub fn quoted(command: &Command) -> String {
    let is_escape = |character: char| character.is_control() && character != '\n';
    let quote = |word: &std::ffi::OsStr| {
        let word = word.to_string_lossy().replace('\0', "");
        // A terminal would obey an escape in quotes too.
        let pieces = word.split_inclusive(is_escape).map(|piece| {
            let text = piece.trim_end_matches(is_escape);
            let octal = piece[text.len()..]
                .bytes()
                .map(|byte| format!("\\{byte:03o}"));
            let escape =
                (text != piece).then(|| format!("\"$(printf '{}')\"", String::from_iter(octal)));
            shlex::try_quote(text).unwrap_or_default().into_owned() + &escape.unwrap_or_default()
        });
        pieces.collect::<String>()
    };
    let variables = command.get_envs().filter_map(|(name, value)| {
        value.map(|value| format!("{}={}", name.display(), quote(value)))
    });
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let all: Vec<_> = variables.chain(words.map(quote)).collect();
    all.join(" ")
}
