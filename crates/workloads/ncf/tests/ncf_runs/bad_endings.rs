//! Damaged checkpoints, closed pipes and odd paths.

use crate::SmallSet;
use burnmark_core::{
    record::{Record, Status},
    testing::Finished,
};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::Value;
use std::{
    collections::BTreeMap, ffi::OsStr, fs, os::unix::ffi::OsStrExt, path::Path, process::Command,
};

type Tensors = BTreeMap<String, (Vec<usize>, Vec<u8>)>;

/// Writes a checkpoint again with changed tensors or notes.
fn rewrite(path: &Path, change: impl FnOnce(&mut Tensors, &mut Value)) {
    let bytes = fs::read(path).unwrap();
    let metadata = SafeTensors::read_metadata(&bytes).unwrap().1;
    let mut notes =
        serde_json::from_str(&metadata.metadata().as_ref().unwrap()["burnmark"]).unwrap();
    let tensors = SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensors()
        .into_iter();
    let mut tensors = tensors
        .map(|(name, it)| (name, (it.shape().into(), it.data().into())))
        .collect();
    change(&mut tensors, &mut notes);
    let views = tensors.iter().map(|(name, (shape, data))| {
        (
            name,
            TensorView::new(Dtype::F32, shape.clone(), data).unwrap(),
        )
    });
    let notes = [("burnmark".into(), notes.to_string())].into();
    fs::write(path, safetensors::serialize(views, Some(notes)).unwrap()).unwrap();
}

#[test]
fn a_damaged_checkpoint_is_not_resumed() {
    let set = SmallSet::new();
    set.run("--epochs 1 --checkpoint-dir saved").ok();
    let last = set.path("saved/last.safetensors");
    let whole = fs::read(&last).unwrap();
    let resume = || set.run("--epochs 2 --checkpoint-dir saved --resume");

    fs::write(&last, [&whole[..whole.len() - 64], &[0; 64]].concat()).unwrap();
    resume().assert_refused(2, &["last.safetensors", "checksum"]);

    // The first files had no checksum.
    const SLOT: &str = "optimizer/output.weight/exp_avg";
    type Damage = fn(&mut Tensors, &mut Value);
    let damages: [(Damage, &str); 4] = [
        (
            |tensors, _| tensors.retain(|name, _| !name.contains('/')),
            "is missing",
        ),
        (|tensors, _| drop(tensors.remove(SLOT)), "output.weight"),
        (
            |tensors, _| tensors.get_mut(SLOT).unwrap().0.reverse(),
            "output.weight",
        ),
        (
            |_, notes| notes["updates"] = (notes["updates"].as_u64().unwrap() - 1).into(),
            "count of updates",
        ),
    ];
    for (damage, cause) in damages {
        fs::write(&last, &whole).unwrap();
        rewrite(&last, |tensors, notes| {
            notes["checksum"] = Value::Null;
            damage(tensors, notes);
        });
        resume().assert_refused(2, &["damaged checkpoint", cause]);
    }

    fs::write(&last, &whole).unwrap();
    rewrite(&last, |_, notes| notes["checksum"] = Value::Null);
    let mut bytes = fs::read(&last).unwrap();
    let first_type = bytes.windows(3).position(|it| it == b"F32").unwrap();
    bytes[first_type] = b'I';
    fs::write(&last, bytes).unwrap();
    resume().assert_refused(2, &["last.safetensors", "f32"]);
}

#[test]
fn weights_and_outputs_that_are_not_finite_get_no_score() {
    let set = SmallSet::new();
    set.run("--epochs 1 --checkpoint-dir saved").ok();
    for (value, cause) in [
        (f32::NAN, "is not finite"),
        (f32::MAX, "outputs are not finite"),
    ] {
        rewrite(&set.path("saved/best.safetensors"), |tensors, notes| {
            notes["checksum"] = Value::Null;
            for (_, bytes) in tensors.values_mut() {
                *bytes = value.to_le_bytes().repeat(bytes.len() / 4);
            }
        });
        let run = set.run("--mode eval --checkpoint-dir saved");
        run.assert_refused(1, &[cause]);
        assert_eq!(run.record().best, None);
    }
}

#[test]
fn a_run_goes_on_when_nobody_reads_its_progress() {
    let set = SmallSet::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = set.ncf("--epochs 2 --out run");
    assert!(
        command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status()
            .unwrap()
            .success()
    );
    let record = Record::read(&set.path("run/record.json")).unwrap();
    assert_eq!((record.status, record.evaluations.len()), (Status::Ok, 2));
}

#[test]
#[cfg(target_os = "linux")]
fn a_path_that_is_not_unicode_leaves_the_settings_whole() {
    let set = SmallSet::new();
    let path = set.0.path().join(OsStr::from_bytes(b"caf\xe9.data"));
    fs::copy(set.path("u.data"), &path).unwrap();
    let run = |flags: &str| {
        let mut command = set.ncf(&format!("--epochs 1 --checkpoint-dir saved {flags}"));
        Finished::run(command.arg("--data").arg(&path))
    };
    assert_eq!(run("").checked().settings["learning_rate"], 0.001);
    run("--resume --learning-rate 0.5").assert_refused(2, &["--learning-rate 0.001, not 0.5"]);
}

#[test]
fn escapes_in_a_name_never_reach_the_terminal() {
    let set = SmallSet::new();
    let path = set.path("a\u{1b}[2Jb.data");
    fs::copy(set.path("u.data"), &path).unwrap();
    let run = Finished::run(set.ncf("--steps 1").arg("--data").arg(path));
    let shown = run.stdout() + &run.stderr();
    assert!(
        shown.contains("[2Jb") && !shown.contains('\u{1b}'),
        "{shown}"
    );
}

#[test]
fn an_update_of_very_many_passes_is_announced() {
    let run = SmallSet::new().run("--accumulate 1048576 --steps 1");
    assert!(run.stderr().contains("up to 1,048,576 passes"));
    run.checked();
}

#[test]
#[cfg(target_os = "linux")]
fn memory_over_the_limit_of_the_process_ends_in_a_failed_record() {
    let run = |flags: &str, phrase: &str| {
        let line =
            format!("ulimit -d 600000 && exec \"$0\" --backend cpu --threads 2 {flags} \"$@\"");
        let run = Finished::run(Command::new("sh").args(["-c", &line, crate::BINARY]));
        run.assert_refused(1, &[phrase, "--batch-size"]);
        let record = run.record();
        assert_eq!(record.status, Status::Failed);
        assert_eq!(record.error.unwrap().kind, "out_of_memory");
    };
    run(
        "--batch-size 400000",
        "`ulimit` allows this process 586 MiB",
    );
    // This one's lower bound fits.
    run(
        "--batch-size 150000 --implementation stock",
        "memory ran out",
    );
}

#[test]
fn stock_and_tuned_leave_nearly_the_same_digest_and_another_seed_does_not() {
    let set = SmallSet::new();
    let digest = |flags: &str| set.run(&format!("--steps 1 {flags}")).ok().check.digest;
    let [stock, tuned, other] = ["--implementation stock", "", "--seed 1"].map(digest);
    for name in ["outputs", "loss", "gradients"] {
        let norm = |values: &mut dyn Iterator<Item = f64>| values.fold(0.0, f64::hypot);
        let distance = |other: &[f64]| {
            norm(&mut stock[name].iter().zip(other).map(|(a, b)| a - b))
                / norm(&mut other.iter().copied())
        };
        assert!(
            distance(&tuned[name]) < 1e-4 && distance(&other[name]) > 1e-4,
            "{name}"
        );
    }
}
