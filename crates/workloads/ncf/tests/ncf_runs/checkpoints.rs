use crate::{SmallSet, ncf};
use burnmark_core::{
    record::{Record, Status},
    testing::Finished,
};
use safetensors::SafeTensors;
use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{Child, Stdio},
    thread::sleep,
    time::Duration,
};

fn tensors(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let bytes = fs::read(path).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    file.iter()
        .map(|(name, view)| (name.into(), view.data().to_vec()))
        .collect()
}

fn assert_same_checkpoints(set: &SmallSet, folders: [&str; 2]) {
    for file in ["best.safetensors", "last.safetensors"] {
        let [one, other] = folders.map(|folder| tensors(&set.path(folder).join(file)));
        assert!(!one.is_empty() && one == other, "{file} differs");
    }
}

fn spawn(set: &SmallSet, flags: &str) -> Child {
    // Nobody reads it, as when Ctrl-C has ended `tee` too.
    let (_, closed) = std::io::pipe().unwrap();
    set.ncf(flags)
        .stdout(Stdio::null())
        .stderr(closed)
        .spawn()
        .unwrap()
}

/// Returns false if the run ends first.
fn wait_until(child: &mut Child, condition: impl Fn() -> bool) -> bool {
    while !condition() {
        if child.try_wait().unwrap().is_some() {
            return false;
        }
        sleep(Duration::from_micros(300));
    }
    true
}

#[test]
fn a_run_killed_again_and_again_ends_with_the_weights_of_an_unbroken_one() {
    for implementation in ["tuned", "stock"] {
        let set = SmallSet::new();
        let flags = format!(
            "--implementation {implementation} --epochs 4 --dropout 0.5 --lr-warmup 0.3 --accumulate 2"
        );
        let unbroken = set.run(&format!("{flags} --checkpoint-dir unbroken")).ok();

        let flags = format!("{flags} --checkpoint-dir killed --checkpoint-every 1 --resume");
        let last = set.path("killed/last.safetensors");
        let mut kills = 0;
        for round in 0..12 {
            let before = fs::read(&last).ok();
            let mut child = spawn(&set, &format!("{flags} --out run{round}"));
            // The first kill comes before any checkpoint; the others at varying times after a new one.
            if round == 0 || wait_until(&mut child, || fs::read(&last).ok() != before) {
                sleep(Duration::from_micros(round * 700));
                kills += 1;
            }
            child.kill().unwrap();
            child.wait().unwrap();
        }
        let resumed = set.run(&format!("{flags} --threads 1")).ok();
        assert!(kills > 2);
        assert_eq!(resumed.evaluations, unbroken.evaluations);
        assert_same_checkpoints(&set, ["unbroken", "killed"]);
    }
}

#[test]
fn a_signal_leaves_a_record_and_a_checkpoint() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let set = SmallSet::new();
        let mut child = spawn(&set, "--epochs 1000000 --checkpoint-dir saved --out run");
        assert!(wait_until(&mut child, || set
            .path("saved/last.safetensors")
            .exists()));
        // SAFETY: this only sends a signal, to a child that has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        assert_eq!(child.wait().unwrap().code(), Some(130));
        let record = Record::read(&set.path("run/record.json")).unwrap();
        assert_eq!(record.status, Status::Interrupted);
        assert!(!record.evaluations.is_empty());
        set.run("--mode eval --model saved/last.safetensors")
            .checked();
    }
}

#[test]
fn a_constant_rate_lets_a_finished_run_go_on_for_more_epochs() {
    let set = SmallSet::new();
    set.run("--epochs 3 --checkpoint-dir whole").ok();
    set.run("--epochs 1 --checkpoint-dir parts").ok();
    set.run("--epochs 3 --checkpoint-dir parts --resume").ok();
    assert_same_checkpoints(&set, ["whole", "parts"]);
}

#[test]
fn a_stored_checkpoint_of_version_1_is_scored_and_resumed() {
    let set = SmallSet::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ncf_runs/checkpoint-v1");
    fs::create_dir(set.path("old")).unwrap();
    for file in ["best.safetensors", "last.safetensors"] {
        fs::copy(stored.join(file), set.path("old").join(file)).unwrap();
    }
    let scored = set.run("--mode eval --model old").checked().best.unwrap();
    let resumed = set
        .run("--epochs 2 --checkpoint-dir old --resume")
        .ok()
        .evaluations;
    let fresh = set.run("--epochs 2").ok().evaluations;
    // The first evaluation of a resumed run is the one in the file.
    for (actual, expected) in [(&scored, &resumed[0]), (&resumed[1], &fresh[1])] {
        let [actual, expected] = [actual, expected].map(|it| it.metrics["loss"].unwrap());
        assert!((actual - expected).abs() < 1e-4, "{actual} for {expected}");
    }
}

#[test]
fn eval_loads_the_best_weights_and_not_the_last() {
    let set = SmallSet::new();
    let fit = set
        .run("--epochs 40 --patience 2 --learning-rate 0.02 --checkpoint-dir saved")
        .ok();
    let best = fit.best.unwrap();
    assert_ne!(best.metrics, fit.evaluations.last().unwrap().metrics);
    for source in ["--model", "--checkpoint-dir"] {
        // The layers come from the checkpoint.
        let mut eval = ncf(&format!(
            "--backend cpu --mode eval --batch-size 64 --data u.data {source} saved"
        ));
        let record = Finished::run(eval.current_dir(set.0.path())).checked();
        assert_eq!(record.evaluations[0].metrics, best.metrics);
    }
}

#[test]
fn a_checkpoint_is_neither_overwritten_nor_resumed_with_other_settings() {
    let set = SmallSet::new();
    set.run("--epochs 1 --checkpoint-dir saved").ok();
    let permissions = |name| set.path(name).metadata().unwrap().permissions();
    assert_eq!(permissions("saved/last.safetensors"), permissions("u.data"));
    let again = |flags: &str| set.run(&format!("--epochs 1 --checkpoint-dir saved {flags}"));
    again("").assert_refused(2, &["already holds a checkpoint", "--resume"]);
    again("--resume --learning-rate 0.5").assert_refused(2, &["--learning-rate 0.001, not 0.5"]);

    let ratings = fs::read_to_string(set.path("u.data")).unwrap();
    fs::write(set.path("u.data"), ratings.split_once('\n').unwrap().1).unwrap();
    again("--resume").assert_refused(2, &["other data"]);
    set.run("--mode eval --model saved")
        .assert_refused(2, &["other data"]);

    let last = set.path("saved/last.safetensors");
    fs::write(&last, &fs::read(&last).unwrap()[..9000]).unwrap();
    again("--resume").assert_refused(2, &["last.safetensors", "not a whole safetensors file"]);
}
