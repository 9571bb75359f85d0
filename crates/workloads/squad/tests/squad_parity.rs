//! Outputs, losses, gradients and updates against PyTorch. Synthetic batches hold padding.

use burnmark_core::testing::assert_parity;

fn assert_matches(flags: &str, backend: &str) {
    assert_parity(env!("CARGO_BIN_EXE_squad"), flags, backend, "squad_twin.py");
}

#[test]
fn cpu_matches_pytorch() {
    assert_matches("--squad-version 2.0 --seq-length 37 --batch-size 5", "cpu");
}

#[test]
fn wgpu_matches_pytorch() {
    assert_matches("--seq-length 32 --batch-size 2", "wgpu");
}
