//! Runs a kernel with the best instruction set of this machine, chosen at run time.
//!
//! Code gets the wider instructions only where it is inlined into the call that chose them. So
//! mark the closure, [`Kernel::run`] and all that they call `#[inline(always)]`, and choose inside
//! a parallel loop, not around it.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::{
    cell::Cell,
    ops::{Add, Div, Mul, Sub},
};

/// An instruction set that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Portable,
    Neon,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

thread_local! {
    /// Only ever a level that this machine has, which is what makes [`dispatch`] sound.
    static LEVEL: Cell<Level> = Cell::new(Level::available().last().unwrap_or(Level::Portable));
}

impl Level {
    /// The levels of this machine, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512]
            .into_iter()
            .filter(|level| match level {
                Self::Portable => true,
                Self::Neon => cfg!(target_arch = "aarch64"),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => x86::has_avx2(),
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => x86::has_avx512(),
                #[cfg(not(target_arch = "x86_64"))]
                Self::Avx2 | Self::Avx512 => false,
            })
    }

    /// The level that kernels on this thread use.
    #[inline]
    pub fn current() -> Self {
        LEVEL.get()
    }
}

/// Runs a test or benchmark once for each level of this machine, in a thread pool held to it.
pub fn at_each_level(mut body: impl FnMut(Level) + Send) {
    for level in Level::available() {
        rayon::ThreadPoolBuilder::new()
            .num_threads(rayon::current_num_threads())
            .start_handler(move |_| LEVEL.set(level))
            .build()
            .expect("threads can be started")
            .install(|| body(level));
    }
}

/// Runs plain loops, which the compiler vectorises for the current level.
///
/// ```
/// let mut values = [-1.0f32, 2.0];
/// burnmark_cpu::simd::vectorized(
///     #[inline(always)]
///     || values.iter_mut().for_each(|value| *value = value.max(0.0)),
/// );
/// assert_eq!(values, [0.0, 2.0]);
/// ```
#[inline]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    struct Plain<F>(F);
    impl<R, F: FnOnce() -> R> Kernel for Plain<F> {
        type Output = R;
        #[inline(always)]
        fn run<V: Lanes>(self) -> R {
            self.0()
        }
    }
    dispatch(Plain(body))
}

/// Work that is written once for vectors of any width.
pub trait Kernel {
    type Output;
    fn run<V: Lanes>(self) -> Self::Output;
}

/// Runs a kernel with the vectors of the current level.
#[inline]
pub fn dispatch<K: Kernel>(kernel: K) -> K::Output {
    match Level::current() {
        // SAFETY: the current level is one that this machine has.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe { x86::run_avx512(kernel) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => unsafe { x86::run_avx2(kernel) },
        #[cfg(target_arch = "aarch64")]
        Level::Neon => kernel.run::<neon::Neon>(),
        _ => kernel.run::<portable::Portable>(),
    }
}

/// The most lanes that a vector of any level has.
pub const MAX_LANES: usize = 16;

/// One vector register of `f32`.
///
/// Its types are private and reach a kernel only through [`dispatch`], so holding one proves that
/// the machine has its instructions.
pub trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    /// How many such registers there are.
    const REGISTERS: usize;

    fn splat(value: f32) -> Self;
    /// `self * factor + addend`, rounded once at every level but the portable one.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// With a NaN on either side, the result depends on the level.
    fn max(self, other: Self) -> Self;
    /// Moves each lane's bits 23 places up, so that its lowest eight become an exponent.
    fn shift_into_exponent(self) -> Self;
    /// `then` in the lanes where `self < bound`, and `otherwise` in the rest, NaNs included.
    fn select_less(self, bound: Self, then: Self, otherwise: Self) -> Self;
    /// Whether `self < bound` in any lane.
    fn any_less(self, bound: Self) -> bool;

    /// A NaN stays one.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        high.select_less(self, high, self.select_less(low, low, self))
    }

    /// The two bf16 in each lane, the lower first.
    #[inline(always)]
    fn halves(self) -> [Self; 2] {
        let bits = self.to_array().map(f32::to_bits);
        [
            Self::load(&bits.map(|it| f32::from_bits(it << 16))),
            Self::load(&bits.map(|it| f32::from_bits(it & 0xffff_0000))),
        ]
    }

    /// Intel's VDPBF16PS in its order of operations, except that subnormals are not flushed.
    #[inline(always)]
    fn emulated_pair_products(self, factor: Self, addend: Self) -> Self {
        let ([low, high], [factor_low, factor_high]) = (self.halves(), factor.halves());
        low.mul_add(factor_low, high.mul_add(factor_high, addend))
    }

    /// Adds to each lane the products of its two bf16 with those of `factor`.
    ///
    /// # Safety
    /// At the level of AVX-512, the processor must have AVX-512 BF16.
    #[inline(always)]
    unsafe fn pair_products(self, factor: Self, addend: Self) -> Self {
        self.emulated_pair_products(factor, addend)
    }

    /// The first `LANES` whole numbers of a slice, which must have that many.
    #[doc(hidden)]
    #[inline(always)]
    fn of_integers<T: Copy + Into<i32>>(source: &[T]) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for (lane, &integer) in lanes.iter_mut().zip(&source[..Self::LANES]) {
            *lane = integer.into() as f32;
        }
        Self::load(&lanes)
    }

    /// The nearest byte to each lane of four vectors, followed by zeros. Ties go to the even one.
    #[doc(hidden)]
    #[inline(always)]
    fn nearest_bytes(vectors: [Self; 4]) -> [u8; 4 * MAX_LANES] {
        let mut bytes = [0; 4 * MAX_LANES];
        for (bytes, vector) in bytes.chunks_exact_mut(Self::LANES).zip(vectors) {
            (bytes.iter_mut().zip(vector.to_array()))
                .for_each(|(byte, lane)| *byte = nearest_byte(lane));
        }
        bytes
    }

    /// Four values, over and over.
    #[inline(always)]
    fn repeat(values: &[f32; 4]) -> Self {
        Self::load([*values; MAX_LANES / 4].as_flattened())
    }

    /// The sums of neighbouring lanes: those of `self`, and then those of `other`.
    #[inline(always)]
    fn pair_sums(self, other: Self) -> Self {
        let (both, half) = ([self.to_array(), other.to_array()], Self::LANES / 2);
        let mut sums = [0.0; MAX_LANES];
        for (lane, sum) in sums[..Self::LANES].iter_mut().enumerate() {
            let (lanes, first) = (&both[lane / half], lane % half * 2);
            *sum = lanes[first] + lanes[first + 1];
        }
        Self::load(&sums)
    }

    /// # Safety
    /// `source` must be readable for `LANES` values.
    #[inline(always)]
    unsafe fn read(source: *const f32) -> Self {
        // SAFETY: `Self` is `LANES` plain floats, which the caller says are there.
        unsafe { source.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `target` must be writable for `LANES` values.
    #[inline(always)]
    unsafe fn write(self, target: *mut f32) {
        // SAFETY: as in `read`.
        unsafe { target.cast::<Self>().write_unaligned(self) }
    }

    /// Reads `count <= LANES` values, and leaves zeros in the other lanes.
    ///
    /// # Safety
    /// `source` must be readable for `count` values.
    #[inline(always)]
    unsafe fn read_first(source: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `source`, and `lanes` holds any vector.
        unsafe { source.copy_to_nonoverlapping(lanes.as_mut_ptr(), count) };
        Self::load(&lanes)
    }

    /// Writes the first `count <= LANES` lanes.
    ///
    /// # Safety
    /// `target` must be writable for `count` values.
    #[inline(always)]
    unsafe fn write_first(self, target: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `target`, and the array holds any vector.
        unsafe { target.copy_from_nonoverlapping(self.to_array().as_ptr(), count) }
    }

    /// Writes the transpose of an 8 x 8 block, whose rows are a stride apart on either side.
    ///
    /// # Safety
    /// Both blocks must lie inside their allocations, and not overlap.
    #[inline(always)]
    unsafe fn transpose_8x8(source: *const f32, stride: usize, target: *mut f32, pitch: usize) {
        for i in 0..8 {
            for j in 0..8 {
                // SAFETY: both places are inside the caller's blocks.
                unsafe { *target.add(i * pitch + j) = *source.add(j * stride + i) };
            }
        }
    }

    /// The first `LANES` values of a slice, which must have that many.
    #[inline(always)]
    fn load(source: &[f32]) -> Self {
        // SAFETY: the slicing has checked the length.
        unsafe { Self::read(source[..Self::LANES].as_ptr()) }
    }

    /// Fills the first `LANES` values of a slice, which must have that many.
    #[inline(always)]
    fn store(self, target: &mut [f32]) {
        // SAFETY: the slicing has checked the length.
        unsafe { self.write(target[..Self::LANES].as_mut_ptr()) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        lanes
    }
}

#[inline(always)]
pub(crate) fn nearest_byte(value: f32) -> u8 {
    /// Adding this leaves a whole number in the lowest bits.
    const ROUNDER: f32 = (1 << 23) as f32;
    // In the forms that are one instruction each.
    let value = if value > 0.0 { value } else { 0.0 };
    let value = if value < 255.0 { value } else { 255.0 };
    (value + ROUNDER).to_bits() as u8
}

/// Asks for a cache line ahead of its use. Any address will do: none is ever read.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Implements the four operators of a vector type, each by a function of two inner values.
macro_rules! arithmetic {
    ($vector:ident: $add:expr, $sub:expr, $mul:expr, $div:expr) => {
        arithmetic!($vector, Add, add, $add);
        arithmetic!($vector, Sub, sub, $sub);
        arithmetic!($vector, Mul, mul, $mul);
        arithmetic!($vector, Div, div, $div);
    };
    ($vector:ident, $operator:ident, $method:ident, $function:expr) => {
        impl std::ops::$operator for $vector {
            type Output = Self;
            #[inline(always)]
            #[allow(unused_unsafe, reason = "the portable functions are safe")]
            fn $method(self, other: Self) -> Self {
                // SAFETY: a vector exists only on a machine that has its instructions.
                Self(unsafe { $function(self.0, other.0) })
            }
        }
    };
}
use arithmetic;
