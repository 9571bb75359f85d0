use crate::{SMALL_MODEL, SmallSet, ncf, run};
use burnmark_core::{
    record::{CheckStatus, Record},
    testing::{Finished, real_data},
};
use std::fs;

fn read(run: &Finished, name: &str) -> String {
    fs::read_to_string(run.folder.path().join(name)).unwrap()
}

fn final_loss(record: &Record) -> f64 {
    record.evaluations.last().unwrap().metrics["loss"].unwrap()
}

/// PyTorch reaches 0.64 to 0.66 over three seeds.
#[test]
fn ml_100k_reaches_pytorchs_hit_rate() {
    let Some(data) = real_data("movielens/ml-100k") else {
        return;
    };
    let flags = "--backend cpu --epochs 8 --batch-size 2048 --learning-rate 0.001 --beta1 0.9 --beta2 0.999";
    let run = Finished::run(ncf(flags).arg("--data").arg(data));
    let last = run.checked().evaluations.pop().unwrap();
    assert_eq!((last.epoch, last.examples), (8, 943));
    assert!(last.metrics["hr"].unwrap() >= 0.62, "{last:?}");
    for phrase in ["samples/s", "P10", "P50", "P90", "passed"] {
        assert!(run.stdout().contains(phrase), "{}", run.stdout());
    }
    let table = read(&run, "valid_results.csv");
    assert!(table.starts_with("timestamp,duration,epoch,K,hit_rate,NDCG\n"));
    assert_eq!(table.lines().count(), 9);
}

#[test]
fn every_movielens_layout_is_scored() {
    for (set, users) in [
        ("ml-1m", 330),
        ("ml-latest-small/ratings.csv", 610),
        ("ncf", 189),
    ] {
        let Some(data) = real_data(&format!("movielens/{set}")) else {
            return;
        };
        let run = Finished::run(
            ncf(&format!("--backend cpu --mode eval {SMALL_MODEL}"))
                .arg("--data")
                .arg(data),
        );
        assert_eq!(run.checked().evaluations[0].examples, users, "{set}");
    }
}

#[test]
fn a_timing_run_leaves_a_whole_record_and_each_step() {
    let set = SmallSet::new();
    let run = set.run("--steps 40 --warmup_steps=5 --json");
    let record = run.checked();
    assert_eq!(
        serde_json::from_str::<Record>(&run.stdout()).unwrap(),
        record
    );
    let train = &record.measurements[0];
    assert_eq!(
        (train.name.as_str(), train.unit.as_str(), train.work),
        ("train", "samples", 40 * 64)
    );
    assert!((train.throughput.unwrap() * train.timed_s / train.work as f64 - 1.0).abs() < 1e-9);
    assert_eq!(train.latency_ms.as_ref().unwrap().count, 40);
    let phases: Vec<_> = train.phases_ms.as_ref().unwrap().keys().collect();
    assert_eq!(
        phases,
        ["backward", "data", "forward", "loss", "update", "upload"]
    );
    assert!(
        record
            .tuned_operators
            .iter()
            .any(|it| it.name == "linear_relu_dropout")
    );
    assert!(record.warnings.iter().any(|it| it.message.contains("P90")));
    assert_eq!(record.data.unwrap().train_examples, Some(40 * 11 * 5));
    assert!(!run.stdout().contains(set.0.path().to_str().unwrap()));
    assert_eq!(read(&run, "metrics.csv").lines().count(), 1 + 45);
}

#[test]
fn synthetic_data_is_labelled_and_learned_up_to_the_target() {
    let flags =
        "--backend cpu --factors 16 --layers 32,16 --learning-rate 0.01 --epochs 20 --target 0.4";
    let record = run(flags).checked();
    assert_eq!(record.data.unwrap().source, "synthetic");
    let target = record.target.unwrap();
    assert!(target.reached_s.unwrap() > target.reached_training_s.unwrap());
    let (last, earlier) = record.evaluations.split_last().unwrap();
    assert!(last.metrics["hr"].unwrap() >= 0.4);
    assert!(earlier.iter().all(|it| it.metrics["hr"].unwrap() < 0.4));
}

#[test]
fn a_missed_target_is_a_result_and_patience_ends_a_stalled_run() {
    let record = SmallSet::new()
        .run("--epochs 50 --target 1 --patience 2 --learning-rate 1e-20")
        .checked();
    assert_eq!(record.target.unwrap().reached_s, None);
    assert_eq!(
        (record.evaluations.len(), record.best.unwrap().epoch),
        (3, 1)
    );
}

#[test]
fn accumulating_ragged_batches_gives_the_updates_of_whole_ones() {
    let set = SmallSet::new();
    let loss = |flags: &str| {
        final_loss(
            &set.run(&format!("--epochs 2 --dropout 0 {flags}"))
                .checked(),
        )
    };
    assert!((loss("--batch-size 192") - loss("--accumulate 3")).abs() < 1e-5);
    assert!((loss("--batch-size 192") - loss("--batch-size 64")).abs() > 1e-3);
}

#[test]
fn half_precision_learns_as_f32_does_and_warns_on_cpu() {
    let set = SmallSet::new();
    let fit = |precision: &str| {
        set.run(&format!("--epochs 2 --dropout 0 --precision {precision}"))
            .checked()
    };
    let exact = final_loss(&fit("f32"));
    for precision in ["f16", "bf16"] {
        let record = fit(precision);
        let difference = (final_loss(&record) / exact - 1.0).abs();
        assert!(
            difference > 0.0 && difference < 0.05,
            "{precision}: {difference}"
        );
        assert!(record.warnings[0].message.contains("no speed path"));
    }
}

#[test]
fn pipelining_and_a_skipped_check_are_recorded() {
    let record = SmallSet::new()
        .run("--mode infer --steps 25 --pipelined --no-check")
        .ok();
    let infer = &record.measurements[0];
    assert_eq!(
        (infer.name.as_str(), infer.work, &infer.latency_ms),
        ("infer", 25 * 64, &None)
    );
    assert_eq!(record.check.status, CheckStatus::Skipped);
    assert_eq!(record.settings["pipelined"], true);
}

#[test]
fn stock_on_cpu_is_held_to_our_kernels_and_timed_without_them() {
    let run = SmallSet::new().run("--implementation stock --steps 1");
    let record = run.checked();
    assert!(record.check.compared.unwrap().contains("own cpu kernels"));
    assert_eq!(record.tuned_operators, []);
}

#[test]
fn wgpu_trains_with_a_passed_check() {
    let run = SmallSet::new().run("--backend wgpu --steps 3");
    let record = run.checked();
    let device = record.device.unwrap();
    assert_eq!(device.backend, "wgpu");
    assert_eq!(run.stdout().contains("SOFTWARE"), device.software);
    assert!(
        record.measurements[0]
            .phases_ms
            .as_ref()
            .unwrap()
            .contains_key("backward")
    );
    assert!(
        record
            .tuned_operators
            .iter()
            .any(|it| it.name == "embedding")
    );
}

#[test]
fn auto_never_takes_a_software_adapter() {
    assert!(
        !SmallSet::new()
            .run("--backend auto --steps 1")
            .ok()
            .device
            .unwrap()
            .software
    );
}

#[test]
fn flags_win_over_the_published_recipe() {
    let recipe = burnmark_core::testing::repository().join("bench-configs/ncf-ml-20m.toml");
    let flags =
        "--backend cpu --mode train --steps 1 --global-batch-size 96 --accumulate 2 --layers 8 4";
    let settings = Finished::run(ncf(flags).arg("--config").arg(recipe))
        .checked()
        .settings;
    assert_eq!(
        (&settings["beta1"], &settings["batch_size"]),
        (&0.25.into(), &48.into())
    );
    assert_eq!(settings["layers"], serde_json::json!([8, 4]));
}
