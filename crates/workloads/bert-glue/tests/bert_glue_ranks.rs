//! BERT under `mpirun`. It needs a build with `--features burnmark-harness/mpi`.

use burnmark_core::{
    record::{Record, Status},
    testing::{self, Finished, assert_ranks_match_one_process, has_mpi, write_under},
};

const BINARY: &str = env!("CARGO_BIN_EXE_bert-glue");

#[test]
fn ranks_end_with_the_weights_of_one_process() {
    if has_mpi(BINARY) {
        let model = "--model tiny --seq-length 16 --dropout 0 --learning-rate 1e-4";
        let run = "--max-examples 41 --global-batch-size 10 --accumulate 2 --epochs 1";
        assert_ranks_match_one_process(BINARY, &format!("{model} {run}"));
    }
}

const SMALL: &str = "--seq-length 16 --dropout 0 --max-examples 24 --learning-rate 1e-4";

#[test]
fn two_stages_end_with_the_weights_of_the_unsplit_model() {
    if !has_mpi(BINARY) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let vocabulary = "[PAD] [UNK] [CLS] [SEP] [MASK] dull fine film".replace(' ', "\n");
    write_under(folder.path(), "words/vocab.txt", vocabulary);
    let row = |at: usize| {
        format!(
            "{}{}\t{}\n",
            ["dull", "fine"][at % 2],
            " film".repeat(at % 5),
            at % 2
        )
    };
    for split in ["train", "dev"] {
        let table = format!("sentence\tlabel\n{}", String::from_iter((0..24).map(row)));
        write_under(folder.path(), &format!("SST-2/{split}.tsv"), table);
    }
    let flags = format!(
        "{SMALL} --data {0}/SST-2 --tokenizer {0}/words",
        folder.path().display()
    );
    let record = testing::assert_stages_match_one_process(BINARY, "tiny", &flags);
    let figures = &record.measurements[0].figures;
    assert_eq!(figures["ideal_idle_share"], 0.2);
    let [first, second] = [0, 1].map(|it| figures[&format!("parameters_of_stage_{it}")]);
    assert_eq!(
        first + second,
        record.model.as_ref().unwrap().parameters as f64
    );
}

#[test]
fn a_killed_stage_leaves_a_record_and_the_run_resumes_to_the_same_weights() {
    if !has_mpi(BINARY) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [whole, cut, out] = ["whole", "cut", "out"].map(|it| folder.path().join(it));
    let fit = |checkpoints| {
        let run = "--backend cpu --model tiny --batch-size 8 --pipeline-stages 2 --epochs 4 --no-check --resume";
        let mut command = testing::workload(BINARY, &format!("{SMALL} {run} --checkpoint-dir"));
        testing::on_ranks(2, command.arg(checkpoints))
    };
    Finished::run(&mut fit(&whole)).ok();
    testing::kill_a_rank_at_the_first_checkpoint(fit(&cut).arg("--out").arg(&out), &cut);
    assert_eq!(
        Record::read(&out.join("record.json")).unwrap().status,
        Status::Interrupted
    );
    assert!(Finished::run(&mut fit(&cut)).ok().measurements[0].work > 0);
    assert!(testing::last_weights(&cut) == testing::last_weights(&whole));
}

#[test]
fn stages_without_their_ranks_are_refused() {
    Finished::run(&mut testing::workload(
        BINARY,
        "--backend cpu --model tiny --pipeline-stages 2",
    ))
    .assert_refused(2, &["mpirun -np 2"]);
}
