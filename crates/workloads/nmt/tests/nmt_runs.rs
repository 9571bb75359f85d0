//! The `nmt` binary, as a user runs it.

use burnmark_core::{
    random::Seed,
    testing::{self, Finished, metric, python, succeed, twin, write_under},
};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_nmt");
const TRANSFORMER: &str = "--model transformer --width 24 --heads 2 --layers 2";
const GNMT: &str = "--model gnmt --width 20 --layers 3";

/// Counting words, in sentences of two to nine. The test's second line is blank.
fn numbers() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (language, words) in [
        ("en", ["one", "two", "three", "four", "five"]),
        ("de", ["eins", "zwei", "drei", "vier", "fünf"]),
    ] {
        for (split, count) in [("train", 400), ("val", 20), ("test", 20)] {
            let line = |at: u64| {
                let bits = Seed::new(at).named(split).bits() as usize;
                let sentence =
                    Vec::from_iter((0..2 + bits % 8).map(|place| words[(bits / 8 + place) % 5]));
                if (split, at) == ("test", 1) {
                    "\n".into()
                } else {
                    sentence.join(" ") + ".\n"
                }
            };
            write_under(
                folder.path(),
                &format!("{split}.{language}"),
                String::from_iter((0..count).map(line)),
            );
        }
    }
    folder
}

fn nmt(folder: &TempDir, flags: &str) -> std::process::Command {
    let mut command = testing::workload(
        BINARY,
        &format!("--backend cpu --data . --batch-size 240 {flags}"),
    );
    command.current_dir(folder);
    command
}

/// One start of PyTorch holds both models: their updates, and their searches after some training.
#[test]
fn cpu_matches_pytorch_in_training_and_token_for_token() {
    let (folder, mut exports) = (numbers(), Vec::new());
    for (index, model) in [TRANSFORMER, GNMT].into_iter().enumerate() {
        Finished::run(&mut nmt(
            &folder,
            &format!("{model} --epochs 2 --learning-rate 0.01 --checkpoint-dir {index}"),
        ))
        .checked();
        for implementation in ["stock", "tuned"] {
            for flags in [
                format!("{model} --accumulate 2 --learning-rate 1e-3 --export-updates 3"),
                format!("--mode infer --checkpoint-dir {index}"),
            ] {
                let export = folder.path().join(format!("export-{}", exports.len()));
                succeed(
                    nmt(
                        &folder,
                        &format!("{flags} --implementation {implementation} --export"),
                    )
                    .arg(&export),
                );
                exports.push(export);
            }
        }
    }
    let mut command = twin("nmt_twin.py", &exports[0]);
    exports[1..]
        .iter()
        .for_each(|export| _ = command.arg("--from").arg(export));
    assert_eq!(
        succeed(command.arg("--parity")).matches("\n0 of ").count(),
        4
    );
}

#[test]
fn it_learns_and_eval_writes_translations_that_sacrebleu_scores_alike() {
    let folder = numbers();
    let fit = format!(
        "{TRANSFORMER} --epochs 12 --dropout 0 --learning-rate 0.01 --checkpoint-dir saved"
    );
    let best = Finished::run(&mut nmt(&folder, &fit))
        .checked()
        .best
        .unwrap();
    let eval = Finished::run(&mut nmt(
        &folder,
        "--mode eval --checkpoint-dir saved --batch-size 40",
    ));
    let record = eval.checked();
    assert!(best.metrics["bleu"] > Some(50.0), "{best:?}");
    assert_eq!(
        Some(metric(&record, "validation", "bleu")),
        best.metrics["bleu"]
    );
    assert!(
        (metric(&record, "test", "loss").exp() - metric(&record, "test", "perplexity")).abs()
            < 1e-9
    );
    let mut sacrebleu = python();
    sacrebleu
        .args("-m sacrebleu test.de --score-only --width 4 --input".split(' '))
        .current_dir(&folder);
    let expected: f64 = succeed(sacrebleu.arg(eval.folder.path().join("translations-test.txt")))
        .trim()
        .parse()
        .unwrap();
    assert!((metric(&record, "test", "bleu") - expected).abs() < 1e-3);
}

#[test]
fn infer_times_sentences_and_tokens_and_words_leave_out_padding() {
    let flags = format!(
        "{TRANSFORMER} --backend cpu --vocabulary 50 --seq-length 7 --bucket-width 8 --batch-size 80 --steps 3"
    );
    let record = Finished::run(&mut testing::workload(
        BINARY,
        &format!("{flags} --mode infer"),
    ))
    .checked();
    let [sentences, tokens] = &record.measurements[..] else {
        panic!("{record:?}")
    };
    assert_eq!((sentences.work, &*tokens.name), (30, "token"));
    assert!(tokens.latency_ms.as_ref().unwrap().count > 3 && tokens.timed_s <= sentences.timed_s);
    let words = sentences.rates["words"] / sentences.throughput.unwrap();
    assert!((2.0..7.0).contains(&words), "{words}");
}

#[test]
fn training_stops_when_checkpoints_no_longer_improve() {
    let flags = format!(
        "{TRANSFORMER} --epochs 50 --learning-rate 1e-30 --checkpoint-interval 2 --patience 2 --beam-size 1"
    );
    let record = Finished::run(&mut nmt(&numbers(), &flags)).checked();
    assert_eq!(record.evaluations.last().unwrap().update, 6);
}

#[test]
fn steps_on_a_gpu_keep_to_their_launches() {
    let small = "--width 8 --heads 2 --vocabulary 16 --seq-length 4 --batch-size 8";
    testing::assert_launches_within(BINARY, &format!("{small} --model transformer"), 710);
    testing::assert_launches_within(BINARY, &format!("{small} --model gnmt"), 230);
    testing::assert_launches_within(
        BINARY,
        &format!("{small} --layers 1 --mode infer --beam-size 2"),
        630,
    );
}

#[test]
fn ranks_weigh_their_losses_by_tokens_as_one_process_does() {
    if testing::has_mpi(BINARY) {
        let folder = numbers();
        let flags = format!(
            "{GNMT} --dropout 0 --updates 4 --global-batch-size 200 --beam-size 1 --data {}",
            folder.path().display()
        );
        testing::assert_ranks_match_one_process(BINARY, &flags);
    }
}
