//! The one error type of every binary, and the exit code that each kind gives.

use std::{fmt::Display, path::Path};

/// The result of anything that a run can fail at.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a script needs to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ErrorKind {
    /// Flags or settings that make no sense.
    Usage,
    /// A file that is missing or cannot be understood.
    Input,
    /// The backend or precision is not available on this machine.
    Unavailable,
    /// The answer differs from the reference.
    WrongResult,
    /// The loss is no longer finite.
    Diverged,
    OutOfMemory,
    /// A result could not be written.
    Output,
    /// The backend failed, or Burnmark has a bug.
    Internal,
    Interrupted,
}

impl ErrorKind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::WrongResult | Self::Diverged | Self::OutOfMemory => 1,
            Self::Output | Self::Internal => 1,
            Self::Usage | Self::Input => 2,
            Self::Unavailable => 3,
            Self::Interrupted => 130,
        }
    }

    /// The value of `error.kind` in a record.
    pub fn name(self) -> &'static str {
        match self {
            Self::Usage => "usage",
            Self::Input => "input",
            Self::Unavailable => "unavailable",
            Self::WrongResult => "wrong_result",
            Self::Diverged => "diverged",
            Self::OutOfMemory => "out_of_memory",
            Self::Output => "output",
            Self::Internal => "internal",
            Self::Interrupted => "interrupted",
        }
    }
}

/// A failure whose message gives the place, the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// A fault in a whole file or folder.
    pub fn input(path: &Path, cause: impl Display) -> Self {
        Self::new(ErrorKind::Input, format!("{}: {cause}", path.display()))
    }

    /// A fault on one line of a file; lines count from 1.
    pub fn input_at(path: &Path, line: u64, cause: impl Display) -> Self {
        let message = format!("{}, line {line}: {cause}", path.display());
        Self::new(ErrorKind::Input, message)
    }

    /// A failure to write `path`.
    pub fn output(path: &Path, cause: impl Display) -> Self {
        let message = format!(
            "cannot write {}: {cause}; check the folder's permissions and the free disk space",
            path.display()
        );
        Self::new(ErrorKind::Output, message)
    }
}
