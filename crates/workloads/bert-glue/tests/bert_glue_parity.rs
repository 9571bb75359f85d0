//! Outputs, losses, gradients and updates against PyTorch. Synthetic batches hold padding.

use burnmark_core::testing::assert_parity;

fn assert_matches(flags: &str, backend: &str) {
    assert_parity(
        env!("CARGO_BIN_EXE_bert-glue"),
        flags,
        backend,
        "bert_glue_twin.py",
    );
}

#[test]
fn cpu_matches_pytorch() {
    assert_matches(
        "--task mnli --seq-length 37 --batch-size 5 --accumulate 2",
        "cpu",
    );
}

#[test]
fn wgpu_matches_pytorch() {
    assert_matches("--task sts-b --seq-length 16 --batch-size 3", "wgpu");
}
