//! Steps that are replayed as graphs, on the software adapter.

use crate::SmallSet;
use burnmark_core::{
    check::relative_error,
    record::Record,
    testing::{Finished, last_weights},
};

fn step_arm(record: &Record) -> Option<&str> {
    let step = record.tuned_operators.iter().find(|it| it.name == "step");
    step?.arm.as_deref()
}

#[test]
fn twenty_replayed_updates_with_dropout_and_a_changing_rate_are_twenty_ordinary_ones() {
    let set = SmallSet::new();
    let trained = |name: &str, flags: &str, arms: &str| {
        let mut command = set.ncf(&format!(
            "--updates 20 --lr-warmup 0.9 --learning-rate 0.02 --dropout 0.3 --no-check --checkpoint-dir {name} {flags}"
        ));
        let record = Finished::run(command.env("BURNMARK_ARMS", arms)).ok();
        (last_weights(&set.path(name)), record)
    };
    let (replayed, record) = trained("graph", "--backend wgpu", "step=graph");
    assert_eq!(step_arm(&record), Some("graph"));
    let (ordinary, record) = trained("eager", "--backend wgpu --pipelined", "step=eager");
    assert_eq!(step_arm(&record), Some("eager"));
    assert!(relative_error(&replayed, &ordinary, 0.0) < 1e-5);
    // `cpu` draws the same masks, and shares no code with either.
    assert!(relative_error(&replayed, &trained("cpu", "", "").0, 0.0) < 1e-4);
    assert!(relative_error(&replayed, &trained("none", "--dropout 0", "").0, 0.0) > 1e-2);
}

#[test]
fn a_replayed_step_waits_once_uploads_its_batch_and_allocates_nothing() {
    let set = SmallSet::new();
    // A user, an item and a label for each of 64 samples, and in training a page of dropout keys.
    for (flags, uploaded) in [("--mode train", 64 * 12 + 512), ("--mode infer", 64 * 12)] {
        let record = set
            .run(&format!("--backend wgpu --steps 2 {flags}"))
            .checked();
        assert_eq!(step_arm(&record), Some("graph"));
        let counts = record.measurements[0].counts.unwrap();
        assert_eq!(
            (counts.waits, counts.uploaded_bytes, counts.allocated_bytes),
            (Some(1), Some(uploaded), Some(0))
        );
    }
}

#[test]
fn a_half_precision_fit_resumes_with_its_moments_and_its_scale() {
    let set = SmallSet::new();
    let fit = |folder: &str, flags: &str| {
        let flags = format!(
            "--backend wgpu --precision f16 --batch-size 550 --checkpoint-dir {folder} {flags}"
        );
        set.run(&flags).checked();
        last_weights(&set.path(folder))
    };
    let first = fit("parts", "--epochs 1");
    let (resumed, whole) = (
        fit("parts", "--epochs 2 --resume"),
        fit("whole", "--epochs 2"),
    );
    let learned = relative_error(&first, &whole, 0.0);
    assert!(relative_error(&resumed, &whole, 0.0) < 1e-2 * learned);
}
