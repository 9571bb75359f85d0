//! The processes that `mpirun` started, which train one model together. Alone, a process is rank 0 of 1.

mod lockstep;
mod meetings;
#[cfg(feature = "mpi")]
mod mpi;
mod placement;

pub(crate) use lockstep::Lockstep;
pub(crate) use meetings::{Ranks, to_floats};
pub(crate) use placement::Placement;

use burnmark_core::{Error, Result};

/// Connects to the other ranks, if a launcher started this process as one of several.
pub(crate) fn join() -> Result<Ranks> {
    let number = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    // Open MPI's launcher, MPICH's, and Slurm's with PMIx.
    let launched = number("OMPI_COMM_WORLD_SIZE").or(number("PMI_SIZE"));
    let launched = launched.or(number("PMIX_RANK").and(number("SLURM_NTASKS")));
    #[cfg(feature = "mpi")]
    if let Some(count @ 2..) = launched {
        return mpi::join(count);
    }
    without_mpi(launched)
}

fn without_mpi(launched: Option<usize>) -> Result<Ranks> {
    match launched {
        None | Some(..2) => Ok(Ranks::alone()),
        Some(count) => Err(Error::unavailable(format!(
            "this build has no MPI, so its {count} processes would not be connected; build it with \
             `cargo build --release --workspace --features burnmark-harness/mpi`, or leave out mpirun"
        ))),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_build_without_mpi_refuses_to_be_one_of_several() {
        assert!(super::without_mpi(Some(1)).is_ok());
        let error = super::without_mpi(Some(2)).err().unwrap();
        assert_eq!(error.kind.exit_code(), 3);
        assert!(error.message.contains("--features burnmark-harness/mpi"));
    }
}
