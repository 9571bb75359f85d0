use crate::{BINARY, SMALL_MODEL, SmallSet};
use burnmark_core::testing::{Finished, assert_parity, succeed, twin};
use std::fs;

const TWIN: &str = "ncf_twin.py";

#[test]
fn cpu_matches_pytorch() {
    assert_parity(BINARY, "--batch-size 301 --accumulate 2", "cpu", TWIN);
}

#[test]
fn wgpu_matches_pytorch() {
    assert_parity(
        BINARY,
        &format!("{SMALL_MODEL} --batch-size 64"),
        "wgpu",
        TWIN,
    );
}

#[test]
fn the_twin_writes_the_same_record_and_notices_other_weights() {
    let set = SmallSet::new();
    succeed(&mut set.ncf("--steps 5 --export ours"));
    let ours = set.run("--steps 5").checked();
    let theirs = Finished::run(&mut twin(TWIN, &set.path("ours"))).checked();
    assert_eq!(theirs.implementation, "pytorch");
    assert_eq!((&theirs.data, &theirs.model), (&ours.data, &ours.model));
    assert_eq!(theirs.measurements[0].work, ours.measurements[0].work);
    assert_eq!(theirs.device.unwrap().name, ours.device.unwrap().name);

    succeed(&mut set.ncf("--seed 1 --export other"));
    fs::copy(
        set.path("other/weights.safetensors"),
        set.path("ours/weights.safetensors"),
    )
    .unwrap();
    let run = Finished::run(&mut twin(TWIN, &set.path("ours")));
    run.assert_refused(1, &["wrong result"]);
    assert_eq!(run.record().measurements, []);
}
