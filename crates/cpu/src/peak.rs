//! Work that runs at the processor's limits, on every thread of the pool, for a caller to time.

use crate::simd::{self, Kernel, Lanes};
use rayon::prelude::*;
use std::hint::black_box;

/// Does nothing but independent multiply-adds, and returns the floating-point operations done.
pub fn arithmetic(rounds: u64) -> u64 {
    rayon::broadcast(|_| simd::dispatch(Chains { rounds }))
        .into_iter()
        .sum()
}

struct Chains {
    rounds: u64,
}

impl Kernel for Chains {
    type Output = u64;

    #[inline(always)]
    fn run<V: Lanes>(self) -> u64 {
        // Enough chains to cover the latency of every unit, and few enough to stay in registers.
        match V::REGISTERS {
            32 => self.of::<V, 24>(),
            _ => self.of::<V, 12>(),
        }
    }
}

impl Chains {
    #[inline(always)]
    fn of<V: Lanes, const COUNT: usize>(self) -> u64 {
        let (factor, addend) = black_box((V::splat(0.5), V::splat(1.0)));
        let mut chains = black_box([addend; COUNT]);
        for _ in 0..self.rounds {
            for chain in &mut chains {
                *chain = chain.mul_add(factor, addend);
            }
        }
        black_box(chains);
        2 * self.rounds * (COUNT * V::LANES) as u64
    }
}

/// Copies one buffer to another, and returns the bytes read and written.
pub fn copy(source: &[u8], target: &mut [u8]) -> u64 {
    let share = source.len().div_ceil(rayon::current_num_threads()).max(1);
    target
        .par_chunks_mut(share)
        .zip(source.par_chunks(share))
        .for_each(|(to, from)| black_box(to).copy_from_slice(from));
    2 * source.len() as u64
}

/// Starts an empty task on every thread, and waits for them.
pub fn launch() {
    rayon::broadcast(|_| ());
}
