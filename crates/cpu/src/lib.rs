//! Threaded vector kernels on plain slices.
