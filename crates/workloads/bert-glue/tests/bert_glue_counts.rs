//! What a training step asks of a GPU, on the software adapter.

use burnmark_core::testing::{Finished, workload};

fn assert_keeps_to(model: &str, budget: u64) {
    let flags = format!(
        "--backend wgpu --model {model} --seq-length 16 --batch-size 2 --steps 1 --warmup-steps 0 --no-check"
    );
    let mut command = workload(env!("CARGO_BIN_EXE_bert-glue"), &flags);
    // A graph has the same launches, and takes many steps to record.
    let record = Finished::run(command.env("BURNMARK_ARMS", "step=eager")).ok();
    let counts = record.measurements[0].counts.unwrap();
    assert!(counts.launches.unwrap() <= budget, "{counts:?}");
    // Each sequence's ids, segments, length and label, and a page of dropout keys.
    let uploaded = 2 * (16 + 16 + 1 + 1) * 4 + 512;
    assert_eq!(
        (counts.waits, counts.uploaded_bytes),
        (Some(1), Some(uploaded))
    );
}

#[test]
fn tiny_keeps_to_its_launches() {
    assert_keeps_to("tiny", 130);
}

#[test]
fn base_keeps_to_its_launches() {
    assert_keeps_to("base", 600);
}
