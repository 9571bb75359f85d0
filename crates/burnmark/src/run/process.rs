//! One child process, under a time limit, that does not outlive the runner.

use signal_hook::consts::{SIGINT, SIGKILL, SIGTERM};
use std::{
    fs::File,
    io,
    os::unix::process::CommandExt,
    process::{Command, ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::{Duration, Instant},
};

/// How long a child has to write its record after it is asked to stop.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Exited(ExitStatus),
    TimedOut,
    Interrupted,
}

/// Whether Ctrl-C or SIGTERM has arrived.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn listen() -> io::Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&flag))?;
        }
        Ok(Self(flag))
    }

    pub fn arrived(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Runs `command` with both its outputs going to `log`.
pub fn supervise(
    mut command: Command,
    log: File,
    limit: Duration,
    interrupt: &Interrupt,
) -> io::Result<Ending> {
    // A group of its own, so that its helpers stop with it.
    command.process_group(0).stdin(Stdio::null());
    command.stdout(log.try_clone()?).stderr(log);
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is async-signal-safe, and the closure touches no memory of the parent.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
    let started = Instant::now();
    let mut child = command.spawn()?;
    let group = child.id() as libc::pid_t;
    // When memory ends, Linux should kill this run and not the user's other programs.
    std::fs::write(format!("/proc/{group}/oom_score_adj"), "1000").ok();

    let (sender, exit) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait()));
    let ending = loop {
        if let Ok(status) = exit.recv_timeout(POLL) {
            return status.map(Ending::Exited);
        } else if interrupt.arrived() {
            break Ending::Interrupted;
        } else if started.elapsed() >= limit {
            break Ending::TimedOut;
        }
    };
    for signal in [SIGTERM, SIGKILL] {
        // SAFETY: `killpg` takes no pointers, and the group is the one made for this child.
        unsafe { libc::killpg(group, signal) };
        exit.recv_timeout(GRACE).ok();
    }
    Ok(ending)
}
