//! A child process that runs an arm once, so that a crash ends the child and not the run.

use super::{Arm, Case, Inputs, contest, trial};
use crate::Ops;
use serde::{Deserialize, Serialize};
use std::{
    io::{self, BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

/// Enough to open a card, load a library and compile.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
struct Request {
    operator: String,
    arm: Arm,
    case: Case,
}

type Answer = Result<(), String>;

pub(super) struct Worker {
    child: Child,
    answers: Receiver<Answer>,
}

impl Worker {
    /// `command` starts a process that calls [`serve`].
    pub fn start(mut command: Command) -> io::Result<Self> {
        let pipes = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = pipes.stderr(Stdio::null()).spawn()?;
        let (output, (sender, answers)) = (child.stdout.take(), mpsc::channel());
        thread::spawn(move || {
            let lines = output.into_iter().flat_map(|it| BufReader::new(it).lines());
            // A library may print lines of its own.
            let mut answers =
                (lines.map_while(Result::ok)).flat_map(|it| serde_json::from_str(&it));
            answers.try_for_each(|answer| sender.send(answer))
        });
        Ok(Self { child, answers })
    }

    /// After an error the child's device may be unusable, so it must not be asked again.
    pub fn attempt(&mut self, operator: &str, arm: Arm, case: &Case) -> Answer {
        let request = serde_json::json!(Request {
            operator: operator.into(),
            arm,
            case: case.clone(),
        });
        // A child that has ended shows in the wait for its answer.
        (self.child.stdin.as_mut()).map(|input| writeln!(input, "{request}"));
        match self.answers.recv_timeout(PATIENCE) {
            Ok(answer) => answer.map_err(|cause| format!("failed in a child process: {cause}")),
            Err(RecvTimeoutError::Timeout) => Err(format!("hung a child process for {PATIENCE:?}")),
            Err(RecvTimeoutError::Disconnected) => {
                let end = self.child.wait().map_err(|cause| cause.to_string())?;
                Err(format!("crashed a child process ({end})"))
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The child's side: answers each request on standard input, until that ends.
pub fn serve(ops: &Ops) -> io::Result<()> {
    for line in io::stdin().lines() {
        let answer = attempt(&serde_json::from_str(&line?)?, ops);
        writeln!(io::stdout(), "\n{}", serde_json::json!(answer))?;
    }
    Ok(())
}

fn attempt(request: &Request, ops: &Ops) -> Answer {
    let Request { operator, case, .. } = request;
    let mut contests = contest::all().into_iter();
    let contest = contests.find(|it| it.operator == operator);
    let contest = contest.ok_or_else(|| format!("`{operator}` has no contest"))?;
    let forced = ops.only(contest.operator, request.arm);
    let pass = || trial::finished(Inputs::new(ops, case).pass(contest, case, &forced));
    trial::guarded(pass).map(drop).map_err(|it| it.to_string())
}
