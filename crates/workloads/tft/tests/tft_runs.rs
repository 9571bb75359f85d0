//! The `tft` binary, as a user runs it.

use burnmark_core::testing::{self, Finished, assert_parity, metric, real_data, write_under};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_tft");
const SMALL: &str = "--width 12 --heads 2 --past 9 --horizon 5 --season 4";

/// Two shops, which sell more on days with an offer. From step 120 on, all sales are `later` times as large.
fn sales(later: f64) -> (TempDir, String) {
    let row = |at: usize| {
        let (step, offer) = (at / 2, at * at / 7 % 2);
        let sold = (10 + step % 4 + 6 * offer) as f64 * if step < 120 { 1.0 } else { later };
        format!("{step},{},{offer},{sold}\n", ["=north", "south"][at % 2])
    };
    let folder = tempfile::tempdir().unwrap();
    write_under(
        folder.path(),
        "sales.csv",
        format!(
            "step,shop,offer,sold\n{}",
            String::from_iter((0..400).map(row))
        ),
    );
    let flags = format!(
        "{SMALL} --known offer --static shop --data {}",
        folder.path().join("sales.csv").display()
    );
    (folder, flags)
}

fn run(folder: &TempDir, flags: &str) -> Finished {
    Finished::run(testing::workload(BINARY, &format!("--backend cpu {flags}")).current_dir(folder))
}

#[test]
fn cpu_matches_pytorch() {
    let (_folder, flags) = sales(1.0);
    assert_parity(
        BINARY,
        &format!("{flags} --batch-size 131"),
        "cpu",
        "tft_twin.py",
    );
}

#[test]
fn a_step_on_a_gpu_keeps_to_its_launches() {
    // Each of the LSTMs' 8 steps takes two launches in either pass.
    let flags = "--width 8 --heads 2 --past 4 --horizon 4 --season 4 --batch-size 4";
    testing::assert_launches_within(BINARY, flags, 890 + 4 * 8);
}

#[test]
fn it_learns_what_is_known_ahead_and_eval_writes_the_forecasts_that_it_scored() {
    let (folder, flags) = sales(1.0);
    let fit = run(
        &folder,
        &format!("{flags} --epochs 8 --batch-size 16 --learning-rate 0.01 --checkpoint-dir saved"),
    )
    .checked();
    assert!(metric(&fit, "test", "q_risk_p50") < 0.5 * metric(&fit, "test", "naive_q_risk_p50"));

    let eval = run(
        &folder,
        "--mode eval --data sales.csv --checkpoint-dir saved",
    );
    let table = std::fs::read_to_string(eval.folder.path().join("forecasts.csv")).unwrap();
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(
        rows[0].join(","),
        "shop,target,first_time,time,actual,p10,p50,p90,naive"
    );
    assert_eq!(
        (rows.len(), &rows[1][..4]),
        (1 + 2 * 36 * 5, &["'=north", "sold", "160", "160"][..])
    );
    let column = |at: usize| {
        rows[1..]
            .iter()
            .map(move |row| row[at].parse::<f64>().unwrap())
    };
    for (name, at, quantile) in [
        ("q_risk_p10", 5, 0.1),
        ("q_risk_p90", 7, 0.9),
        ("naive_q_risk_p50", 8, 0.5),
    ] {
        let loss = |(actual, own): (f64, f64)| {
            (actual - own).abs()
                * if actual > own {
                    quantile
                } else {
                    1.0 - quantile
                }
        };
        let risk = 2.0 * column(4).zip(column(at)).map(loss).sum::<f64>() / column(4).sum::<f64>();
        assert!(
            (risk - metric(&eval.checked(), "test", name)).abs() < 1e-6,
            "{name}"
        );
    }
}

#[test]
fn training_sees_nothing_of_the_later_rows() {
    let [plain, changed] = [1.0, 50.0].map(|later| {
        let (folder, flags) = sales(later);
        run(
            &folder,
            &format!("{flags} --epochs 1 --checkpoint-dir saved"),
        )
        .checked();
        testing::last_weights(&folder.path().join("saved"))
    });
    assert_eq!(plain, changed);
}

#[test]
fn etth1_has_informers_split_and_the_known_naive_risk() {
    let Some(data) = real_data("ett/ETTh1.csv") else {
        return;
    };
    let mut command = testing::workload(
        BINARY,
        "--backend cpu --mode eval --width 2 --heads 1 --past 1 --batch-size 1024",
    );
    let record = Finished::run(command.arg("--data").arg(data)).checked();
    assert_eq!(record.evaluations[1].examples, 7 * 2857);
    assert!((metric(&record, "test", "naive_q_risk_p50") - 0.2946).abs() < 5e-5);
}

#[test]
fn too_little_data_is_refused() {
    let (folder, flags) = sales(1.0);
    run(&folder, &format!("{flags} --past 168"))
        .assert_refused(2, &["120 training steps", "--past"]);
    run(&folder, &format!("{flags} --split 100,100,100")).assert_refused(2, &["at most 200"]);
}

#[test]
fn ranks_end_with_the_weights_of_one_process() {
    if testing::has_mpi(BINARY) {
        let (_folder, flags) = sales(1.0);
        testing::assert_ranks_match_one_process(
            BINARY,
            &format!("{flags} --dropout 0 --epochs 1 --global-batch-size 50"),
        );
    }
}
