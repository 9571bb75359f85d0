//! The `cell-merge` binary, as a user runs it.

use burnmark_core::testing::{self, Finished, real_data, write_under};
use serde_json::Value;
use std::path::Path;

const BINARY: &str = env!("CARGO_BIN_EXE_cell-merge");

fn run(flags: &str, folder: &Path) -> Finished {
    let flags = format!("--steps 1 --warmup-steps 0 --backend {flags}");
    Finished::run(testing::workload(BINARY, &flags).current_dir(folder))
}

/// The count of cells and the error, before the first merge and after each.
fn history(run: &Finished) -> Vec<(u64, f64)> {
    run.checked();
    let table = std::fs::read_to_string(run.folder.path().join("history.csv")).unwrap();
    let rows = table.lines().skip(1).map(|it| it.split_once(',').unwrap());
    rows.map(|(cells, error)| (cells.parse().unwrap(), error.parse().unwrap()))
        .collect()
}

fn is_near(found: f64, expected: &Value) -> bool {
    (found / expected.as_f64().unwrap() - 1.0).abs() < 1e-8
}

#[test]
fn real_catalogues_have_their_reference_histories() {
    let Some(sky) = real_data("sky") else { return };
    let reference: Value =
        serde_json::from_slice(&std::fs::read(sky.join("reference.json")).unwrap()).unwrap();
    for name in ["lofar-field", "mrc"] {
        let (flags, known) = (format!("cpu --data {name}.csv"), &reference[name]);
        let found = history(&run(&flags, &sky));
        let expected = known["error_history"].as_array().unwrap();
        assert_eq!(
            (found.len(), found[0].0),
            (expected.len(), known["sites"].as_u64().unwrap())
        );
        for ((cells, error), expected) in found.into_iter().zip(expected) {
            assert!(is_near(error, expected), "{name} at {cells} cells");
        }
        for budget in known["budgets"].as_array().unwrap() {
            let found = history(&run(
                &format!("{flags} --error-budget {}", budget["budget"]),
                &sky,
            ));
            let (cells, error) = found[found.len() - 1];
            assert!(
                cells == budget["cells"] && is_near(error, &budget["error"]),
                "{budget}"
            );
        }
    }
}

#[test]
fn every_arm_makes_the_same_merges() {
    let merged = |arm: &str| history(&run(&format!("{arm} --sources 200"), Path::new(".")));
    let tuned = merged("cpu");
    assert!(tuned.len() > 20);
    for arm in ["cpu --implementation stock", "wgpu"] {
        assert_eq!(merged(arm), tuned, "{arm}");
    }
}

#[test]
fn a_gpu_merges_without_a_launch_for_each_round() {
    testing::assert_launches_within(BINARY, "--sources 200", 2);
}

#[test]
fn the_twin_gives_the_same_history() {
    let export = tempfile::tempdir().unwrap();
    testing::succeed(
        testing::workload(BINARY, "--backend cpu --sources 300 --steps 1 --export")
            .arg(export.path()),
    );
    Finished::run(&mut testing::twin("cell_merge_twin.py", export.path())).checked();
}

#[test]
fn sources_in_a_line_or_at_one_place_merge_however_they_are_saved() {
    let folder = tempfile::tempdir().unwrap();
    let clean = "x,y,intensity\n0,0,3\n0,0,3\n1,0,3\n4,0,9\n";
    let from_excel =
        "\u{feff}Name;Intensity;X;Y\r\na;3,0;0;0\r\nb;3,0;0;0\r\nc;3,0;1;0\r\nd;9,0;4;0\r\n";
    for table in [clean, from_excel] {
        write_under(folder.path(), "sky.csv", table);
        let found = history(&run("cpu --data sky.csv", folder.path()));
        // Joining weights a and b at distance d costs d²ab / (a + b).
        let expected = [0.0, 2.0, 2.0 + 4.5 * (11.0f64 / 3.0).powi(2)];
        assert_eq!(found.len(), expected.len());
        assert!(
            found
                .iter()
                .zip(expected)
                .all(|(it, error)| (it.1 - error).abs() < 1e-9),
            "{found:?}"
        );
    }
}

#[test]
fn a_bad_catalogue_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let cases: [(&str, &[&str]); 3] = [
        ("x,y,flux\n0,0,3\n", &["sky.csv", "no column intensity"]),
        (
            "x,y,intensity\n0,0,3\n1,0,-3\n",
            &["sky.csv", "line 3", "intensity"],
        ),
        ("x,y,intensity\n0,0,3\n1,0,1\n", &["--threshold"]),
    ];
    for (table, phrases) in cases {
        write_under(folder.path(), "sky.csv", table);
        run("cpu --data sky.csv", folder.path()).assert_refused(2, phrases);
    }
}
