//! How ranks exchange data.
//!
//! Every meeting of the ranks begins with a gather. A rank that fails goes to one more gather with
//! its error in place of its part, so the others learn of it wherever they are, and all end alike.

use burnmark_core::{Error, ErrorKind, Result};
use half::f16;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

/// How long a failed rank waits for the others to hear of it.
const PATIENCE: Duration = Duration::from_secs(10);
/// The first byte of each part of a gather.
const PART: u8 = 0;
const FAILURE: u8 = 1;

/// The collective operations. Every rank must call the same ones in the same order.
pub(super) trait Transport: Send + Sync {
    /// Every rank's bytes, in order. `None` if there are too many for one message.
    fn gather(&self, bytes: &[u8]) -> Option<Vec<Vec<u8>>>;
    fn sum(&self, own: &[f32], total: &mut [f32]);
    fn sum_halves(&self, own: &[f16], total: &mut [f16]);
    /// Between two ranks alone.
    fn swap(&self, peer: usize, bytes: Option<&[u8]>, receives: bool) -> Vec<u8>;
    fn leave(&self) {}
}

struct Alone;

impl Transport for Alone {
    fn gather(&self, bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
        Some(vec![bytes.into()])
    }

    fn sum(&self, own: &[f32], total: &mut [f32]) {
        total.copy_from_slice(own);
    }

    fn sum_halves(&self, own: &[f16], total: &mut [f16]) {
        total.copy_from_slice(own);
    }

    fn swap(&self, _: usize, _: Option<&[u8]>, _: bool) -> Vec<u8> {
        unreachable!("a process alone has no peer")
    }
}

#[derive(Clone)]
pub(crate) struct Ranks {
    pub index: usize,
    pub count: usize,
    /// Whether they are the stages of one model, which all see every example.
    pub is_pipeline: bool,
    transport: Arc<dyn Transport>,
    /// Set once every rank knows of a failure, after which they meet no more.
    failed: Arc<AtomicBool>,
}

impl Ranks {
    pub(super) fn new(index: usize, count: usize, transport: impl Transport + 'static) -> Self {
        Self {
            index,
            count,
            is_pipeline: false,
            transport: Arc::new(transport),
            failed: Arc::default(),
        }
    }

    pub fn alone() -> Self {
        Self::new(0, 1, Alone)
    }

    /// Those among which the examples are shared out.
    pub fn sharers(&self) -> Self {
        if self.is_pipeline {
            Self::alone()
        } else {
            self.clone()
        }
    }

    /// Rank 0 alone prints and writes.
    pub fn is_first(&self) -> bool {
        self.index == 0
    }

    pub fn are_several(&self) -> bool {
        self.count > 1
    }

    pub fn require_alone(&self, workload: &str) -> Result<()> {
        match self.are_several() {
            true => Err(Error::usage(format!(
                "{workload} trains no model, so it runs as one process; leave out mpirun"
            ))),
            false => Ok(()),
        }
    }

    /// Every rank's bytes, in order, or the error of the first that has failed.
    pub fn gather_bytes(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.meet(PART, bytes)
    }

    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let parts = self.gather_bytes(&serde_json::to_vec(value).map_err(misunderstood)?)?;
        parts
            .iter()
            .map(|part| serde_json::from_slice(part).map_err(misunderstood))
            .collect()
    }

    /// The bytes of one rank; those of the others are ignored.
    pub fn broadcast(&self, from: usize, bytes: &[u8]) -> Result<Vec<u8>> {
        let own = if from == self.index { bytes } else { &[] };
        Ok(self.gather_bytes(own)?.swap_remove(from))
    }

    pub fn wait_for_all(&self) -> Result<()> {
        self.gather_bytes(&[]).map(drop)
    }

    /// A sum cannot report a failure, so nothing that can fail may come between it and a gather.
    pub fn sum(&self, own: &[f32], total: &mut [f32]) {
        self.transport.sum(own, total);
    }

    /// Like [`Self::sum`].
    pub fn sum_halves(&self, own: &[f16], total: &mut [f16]) {
        self.transport.sum_halves(own, total);
    }

    /// Sends `bytes` to `peer`, and if it `receives`, gives what that rank sends meanwhile. A peer
    /// that has failed never answers: it ends itself, and the launcher then ends the rest.
    pub fn swap(&self, peer: usize, bytes: Option<&[u8]>, receives: bool) -> Vec<u8> {
        self.transport.swap(peer, bytes, receives)
    }

    fn meet(&self, kind: u8, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let parts = self.transport.gather(&[&[kind], bytes].concat());
        let mut parts = parts.ok_or_else(|| {
            Error::usage(
                "the ranks have over 2 GiB to exchange at once; use a smaller model or batch",
            )
        })?;
        if let Some(rank) = parts.iter().position(|part| part[0] == FAILURE) {
            self.failed.store(true, SeqCst);
            let (kind, message): (ErrorKind, String) =
                serde_json::from_slice(&parts[rank][1..]).map_err(misunderstood)?;
            return Err(Error::new(
                kind,
                if rank == 0 {
                    message
                } else {
                    format!("rank {rank}: {message}")
                },
            ));
        }
        parts.iter_mut().for_each(|part| drop(part.drain(..1)));
        Ok(parts)
    }

    /// The last meeting: gives every rank the same outcome, has rank 0 `report` it, and disconnects.
    pub fn leave(&self, outcome: Result<()>, report: fn(&Error)) -> Result<()> {
        let outcome = match outcome {
            Ok(()) => self.wait_for_all(),
            Err(error) if self.are_several() && !self.failed.load(SeqCst) => {
                self.spread(error, report)
            }
            known => known,
        };
        if let Some(error) = outcome.as_ref().err().filter(|_| self.is_first()) {
            report(error);
        }
        self.transport.leave();
        outcome
    }

    fn spread(&self, error: Error, report: fn(&Error)) -> Result<()> {
        let message = serde_json::to_vec(&(error.kind, &error.message)).map_err(misunderstood)?;
        let (_heard, hearing) = mpsc::channel::<()>();
        let error = Error::new(error.kind, format!("rank {}: {error}", self.index));
        std::thread::spawn(move || {
            if hearing.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                report(&error);
                // SAFETY: this only ends the process, upon which the launcher ends the others.
                unsafe { libc::_exit(error.kind.exit_code().into()) }
            }
        });
        self.meet(FAILURE, &message).map(drop)
    }
}

/// Received bytes need not be aligned.
pub(crate) fn to_floats(bytes: &[u8]) -> Vec<f32> {
    let values = bytes.as_chunks().0.iter();
    values.map(|&value| f32::from_ne_bytes(value)).collect()
}

fn misunderstood(cause: serde_json::Error) -> Error {
    Error::internal(format!(
        "the ranks do not understand each other ({cause}); run the same build on every host"
    ))
}
