//! The collectives, on MPI. A rank that dies is the launcher's to notice: it ends the others.

use super::meetings::{Ranks, Transport};
use burnmark_core::{Error, Result};
use half::{f16, slice::HalfFloatSliceExt};
use mpi::{
    Threading,
    collective::{SystemOperation, UnsafeUserOperation},
    datatype::PartitionMut,
    ffi::MPI_Datatype,
    request::WaitGuard,
    topology::SimpleCommunicator,
    traits::{Communicator, CommunicatorCollectives, Destination, Source},
};
use std::ffi::{c_int, c_void};

pub(super) fn join(launched: usize) -> Result<Ranks> {
    // The run calls MPI from a thread of its pool, but never from two at once.
    let started = mpi::initialize_with_threading(Threading::Serialized);
    let Some((universe, _)) = started.filter(|(_, support)| *support >= Threading::Serialized)
    else {
        return Err(Error::unavailable(
            "this MPI cannot be called from threads; use Open MPI 4 or newer",
        ));
    };
    let (index, count) = (
        universe.world().rank() as usize,
        universe.world().size() as usize,
    );
    if count != launched {
        return Err(Error::unavailable(format!(
            "{launched} processes were started, but MPI connects {count}; use the mpirun of the MPI that this was built with"
        )));
    }
    // `leave` finalises in its place.
    std::mem::forget(universe);
    Ok(Ranks::new(index, count, World))
}

struct World;

impl Transport for World {
    fn gather(&self, bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
        let world = SimpleCommunicator::world();
        let mut lengths = vec![0u64; world.size() as usize];
        world.all_gather_into(&(bytes.len() as u64), &mut lengths[..]);
        let mut all = vec![0u8; c_int::try_from(lengths.iter().sum::<u64>()).ok()? as usize];
        let lengths: Vec<c_int> = lengths.into_iter().map(|length| length as c_int).collect();
        let start =
            |next: &mut c_int, length: &c_int| Some(std::mem::replace(next, *next + length));
        let starts: Vec<c_int> = lengths.iter().scan(0, start).collect();
        world.all_gather_varcount_into(
            bytes,
            &mut PartitionMut::new(&mut all[..], &lengths[..], &starts[..]),
        );
        let part =
            |(&start, &length): (&c_int, &c_int)| all[start as usize..][..length as usize].to_vec();
        Some(starts.iter().zip(&lengths).map(part).collect())
    }

    fn sum(&self, own: &[f32], total: &mut [f32]) {
        SimpleCommunicator::world().all_reduce_into(own, total, SystemOperation::sum());
    }

    fn sum_halves(&self, own: &[f16], total: &mut [f16]) {
        // SAFETY: `add_halves` is commutative, and is used on 16-bit values alone.
        let add = unsafe { UnsafeUserOperation::commutative(add_halves) };
        SimpleCommunicator::world().all_reduce_into(
            own.reinterpret_cast(),
            total.reinterpret_cast_mut(),
            &add,
        );
    }

    fn swap(&self, peer: usize, bytes: Option<&[u8]>, receives: bool) -> Vec<u8> {
        let world = SimpleCommunicator::world();
        let peer = world.process_at_rank(peer as c_int);
        mpi::request::scope(|scope| {
            let _sending = bytes.map(|bytes| WaitGuard::from(peer.immediate_send(scope, bytes)));
            if receives {
                peer.receive_vec().0
            } else {
                Vec::new()
            }
        })
    }

    fn leave(&self) {
        // SAFETY: MPI was started by `join`, and this is its last call.
        unsafe { mpi::ffi::MPI_Finalize() };
    }
}

/// MPI has no half-precision type to sum.
unsafe extern "C" fn add_halves(
    terms: *mut c_void,
    sums: *mut c_void,
    length: *mut c_int,
    _: *mut MPI_Datatype,
) {
    const CHUNK: usize = 512;
    // SAFETY: MPI passes two separate buffers of `length` values of the type that was reduced.
    let (terms, sums) = unsafe {
        let length = *length as usize;
        (
            std::slice::from_raw_parts(terms.cast::<f16>(), length),
            std::slice::from_raw_parts_mut(sums.cast::<f16>(), length),
        )
    };
    let (mut wide_terms, mut wide_sums) = ([0.0; CHUNK], [0.0; CHUNK]);
    for (terms, sums) in terms.chunks(CHUNK).zip(sums.chunks_mut(CHUNK)) {
        terms.convert_to_f32_slice(&mut wide_terms[..terms.len()]);
        sums.convert_to_f32_slice(&mut wide_sums[..terms.len()]);
        wide_sums
            .iter_mut()
            .zip(wide_terms)
            .for_each(|(sum, term)| *sum += term);
        sums.convert_from_f32_slice(&wide_sums[..terms.len()]);
    }
}
