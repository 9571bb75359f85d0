//! Child processes that do not outlive the runner.

use signal_hook::consts::{SIGINT, SIGKILL, SIGTERM};
use std::{
    collections::BTreeMap,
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

/// Processes that run side by side, each for some `Job`. Any still running are stopped on drop.
pub struct Children<Job> {
    running: BTreeMap<libc::pid_t, Job>,
    sender: mpsc::Sender<Exit>,
    exits: mpsc::Receiver<Exit>,
}

type Exit = (libc::pid_t, io::Result<ExitStatus>);

impl<Job> Children<Job> {
    pub fn new() -> Self {
        let (sender, exits) = mpsc::channel();
        Self {
            running: BTreeMap::new(),
            sender,
            exits,
        }
    }

    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.running.values()
    }

    /// Starts `command` with both its outputs going to `log`.
    pub fn start(&mut self, job: Job, mut command: Command, log: File) -> io::Result<()> {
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
        let mut child = command.spawn()?;
        let group = child.id() as libc::pid_t;
        // When memory ends, Linux should kill this run and not the user's other programs.
        std::fs::write(format!("/proc/{group}/oom_score_adj"), "1000").ok();
        self.running.insert(group, job);
        let sender = self.sender.clone();
        std::thread::spawn(move || sender.send((group, child.wait())));
        Ok(())
    }

    /// Waits a moment for one of them to end.
    pub fn poll(&mut self) -> Option<(Job, io::Result<ExitStatus>)> {
        let (group, status) = self.exits.recv_timeout(POLL).ok()?;
        Some((self.running.remove(&group)?, status))
    }
}

impl<Job> Drop for Children<Job> {
    fn drop(&mut self) {
        let groups = Vec::from_iter(self.running.keys().copied());
        for signal in [SIGTERM, SIGKILL] {
            for &group in &groups {
                // SAFETY: `killpg` takes no pointers, and the group is the one made for this child.
                unsafe { libc::killpg(group, signal) };
            }
            let asked = Instant::now();
            while !self.running.is_empty() && asked.elapsed() < GRACE {
                self.poll();
            }
        }
    }
}

/// Runs one process under a time limit.
pub fn supervise(
    command: Command,
    log: File,
    limit: Duration,
    interrupt: &Interrupt,
) -> io::Result<Ending> {
    let (mut children, started) = (Children::new(), Instant::now());
    children.start((), command, log)?;
    loop {
        if let Some(((), status)) = children.poll() {
            return status.map(Ending::Exited);
        } else if interrupt.arrived() {
            return Ok(Ending::Interrupted);
        } else if started.elapsed() >= limit {
            return Ok(Ending::TimedOut);
        }
    }
}
