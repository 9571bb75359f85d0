//! The size of the processor's cache, which decides that of a product's blocks.

use std::sync::LazyLock;

/// Zen 3's, on which the blocks were tuned.
const USUAL_BYTES: usize = 512 << 10;

/// The bytes of a right factor that one core works on at a time: three quarters of its
/// second-level cache. A larger cache may be shared with a second thread, and so counts for less.
pub(crate) fn block_bytes() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        let bytes = second_level().clamp(USUAL_BYTES / 2, 4 * USUAL_BYTES);
        (bytes * 3 / 4).min((USUAL_BYTES * 3 / 4).max(bytes / 2))
    });
    *BYTES
}

fn second_level() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        // Intel and AMD both give KiB in this leaf, and a hypervisor that hides it gives 0.
        let kibibytes = std::arch::x86_64::__cpuid(0x8000_0006).ecx >> 16;
        if kibibytes > 0 {
            return (kibibytes as usize) << 10;
        }
    }
    USUAL_BYTES
}
