//! `onnx` against ONNX's own cases and ONNX Runtime, and on files that are not what they claim.

use burn::tensor::TensorData;
use burnmark_core::{
    check::relative_error,
    record::Record,
    testing::{self, Finished, succeed},
};
use burnmark_ops::{parameters::floats, tensor_file};
use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

const BINARY: &str = env!("CARGO_BIN_EXE_onnx");
/// Each with the flags that it needs, and the operators that `tuned` must find in it.
const EXPORTS: [(&str, &str, &str); 5] = [
    (
        "bert",
        "--shape length=12",
        "add_norm attention feed_forward linear",
    ),
    (
        "bert-14",
        "--shape length=12",
        "add_norm attention feed_forward linear",
    ),
    ("vit", "", "add_norm attention feed_forward linear"),
    ("resnet-13", "", "conv linear max_pool"),
    ("mobilenet-13", "", "conv linear mean_pool"),
];

fn script(name: &str) -> Command {
    let mut command = testing::python();
    command.arg(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/onnx")
            .join(name),
    );
    command
}

fn made(action: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("onnx-{action}"));
    std::fs::remove_dir_all(&folder).ok();
    succeed(script("models.py").arg(action).arg(&folder));
    folder
}

fn exported(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| made("exports"));
    FOLDER.join(format!("{name}.onnx"))
}

fn onnx(model: impl AsRef<Path>, flags: &str) -> Command {
    let mut command = testing::workload(BINARY, &format!("--backend cpu {flags}"));
    command.arg("--model").arg(model.as_ref());
    command
}

fn operators(record: &Record) -> String {
    Vec::from_iter(record.tuned_operators.iter().map(|it| it.name.as_str())).join(" ")
}

/// ONNX Runtime is held to `stock`'s outputs, and `tuned` is held to those too.
fn assert_matches_onnx_runtime(mut command: impl FnMut() -> Command) -> Record {
    let export = tempfile::tempdir().unwrap();
    succeed(command().arg("--export").arg(export.path()));
    let twin = Finished::run(&mut testing::twin("onnx_twin.py", export.path())).checked();
    let own = Finished::run(&mut command()).checked();
    assert!(twin.check.error.unwrap() + own.check.error.unwrap() < 1e-4);
    own
}

#[test]
fn onnxs_node_cases_pass_for_every_listed_operator() {
    let manual = testing::repository().join("docs/workloads/onnx.md");
    for implementation in ["stock", "tuned"] {
        let flags = [
            "--backend",
            "cpu",
            "--threads",
            "1",
            "--implementation",
            implementation,
        ];
        succeed(script("node_cases.py").arg(BINARY).arg(&manual).args(flags));
    }
}

#[test]
fn pytorchs_exports_are_fused_and_match_onnx_runtime() {
    for (name, flags, fused) in EXPORTS {
        let flags = format!("{flags} --batch-size 3 --steps 1 --profile-ops");
        let record = assert_matches_onnx_runtime(|| onnx(exported(name), &flags));
        assert_eq!(operators(&record), fused, "{name}");
        let left = record.operator_profile.iter().map(|row| row.name.as_str());
        assert!(
            left.clone().count() > 0 && !left.clone().any(|it| it == "matmul" || it == "softmax"),
            "{name}"
        );
    }
}

#[test]
fn optimums_minilm_matches_onnx_runtime() {
    let flags = "--shape input_ids=2,16 --steps 1";
    let record = assert_matches_onnx_runtime(|| onnx("Xenova/all-MiniLM-L6-v2", flags));
    assert_eq!(operators(&record), "add_norm attention feed_forward linear");
    assert_eq!(record.settings["batch_size"], 2);
}

#[test]
fn small_exports_pass_their_check_on_wgpu() {
    for (name, flags, _) in [EXPORTS[0], EXPORTS[4]] {
        for implementation in ["stock", "tuned"] {
            let flags = format!(
                "{flags} --batch-size 2 --steps 1 --backend wgpu --implementation {implementation}"
            );
            let record = Finished::run(&mut onnx(exported(name), &flags)).checked();
            assert!(record.check.error.unwrap() < 1e-4, "{name}");
        }
    }
}

#[test]
fn given_inputs_reach_the_model_and_a_mask_hides_its_keys() {
    let folder = tempfile::tempdir().unwrap();
    let run = |ids: [i64; 4], name: &str| {
        let file = folder.path().join("inputs.safetensors");
        let arrays = [(name, ids), ("mask", [1, 1, 1, 0])]
            .map(|(name, it)| (name.into(), TensorData::new(it.to_vec(), [1, 4])));
        tensor_file::write(&file, &arrays.into(), Default::default()).unwrap();
        Finished::run(
            onnx(exported("bert"), "--steps 1 --save-outputs")
                .arg("--inputs")
                .arg(file),
        )
    };
    let first_tokens = |ids| {
        let run: Finished = run(ids, "ids");
        run.checked();
        let outputs = tensor_file::read(&run.folder.path().join("outputs.safetensors"))
            .unwrap()
            .0;
        floats(outputs.values().next().unwrap())[..3 * 32].to_vec()
    };
    let plain = first_tokens([5, 6, 7, 8]);
    assert!(relative_error(&first_tokens([5, 6, 7, 9]), &plain, 0.0) < 1e-6);
    assert!(relative_error(&first_tokens([5, 6, 9, 8]), &plain, 0.0) > 1e-2);
    run([5, 6, 7, 50], "ids").assert_refused(2, &["inputs.safetensors", "holds 50", "50 rows"]);
    run([5, 6, 7, 8], "words").assert_refused(2, &["\"words\"", "ids [batch, length]"]);
}

#[test]
fn open_sizes_are_asked_for_by_name() {
    let refused = |flags, phrase| {
        Finished::run(&mut onnx(exported("bert-14"), flags)).assert_refused(2, &[phrase])
    };
    refused("", "--shape length=SIZE");
    refused("--shape lenght=8", "--shape lenght is no input");
    refused(
        "--shape ids=2x8,mask=2x9",
        "mask cannot have the shape [2, 9]",
    );
    refused("--shape ids=2x8 --batch-size 3", "fixed at 2");
    refused("--shape length=0", "whole number");
}

#[test]
fn the_check_finds_a_wrong_kernel() {
    for (name, flags, fault) in [
        ("bert", "--shape length=12", "attention:output"),
        ("mobilenet-13", "", "conv:output"),
    ] {
        let mut command = onnx(exported(name), &format!("{flags} --steps 1"));
        Finished::run(command.env("BURNMARK_FAULT", fault)).assert_refused(1, &["wrong result"]);
    }
}

#[test]
fn it_serves_each_batch_size() {
    let flags = "--shape length=12 --mode serve --batch-size 4 --rate 1e6 --steps 50";
    let record = Finished::run(&mut onnx(exported("bert"), flags)).checked();
    assert!(record.measurements[0].figures["batch_size"] > 1.0);
}

#[test]
fn a_broken_or_hostile_file_is_refused_with_its_cause() {
    let folder = made("faulty").join("models");
    let run =
        |name: &str| Finished::run(&mut onnx(folder.join(format!("{name}.onnx")), "--steps 1"));
    run("sound").ok();
    for (name, phrase) in [
        ("parent", "no file inside the model's folder"),
        ("absolute", "no file inside the model's folder"),
        ("link", "no file inside the model's folder"),
        ("missing", "put that file beside the model"),
        ("short", "ends too soon"),
        ("offset", "ends too soon"),
        ("hollow", "it holds 0"),
        ("negative", "negative size"),
        ("half", "float16"),
        ("mismatch", "node 1 (Add"),
        ("cycle", "nothing before it computes"),
        ("bomb", "far larger than its file"),
        ("vast", "over the limit"),
        ("index", "index 9"),
        ("unknown", "LSTM (1×), TopK (1×), com.microsoft.Gelu (1×)"),
        ("ancient", "opset is 7"),
        ("cut", "export or copy it again"),
        ("empty", "no graph"),
        ("absent", "check the path"),
    ] {
        let refused = run(name);
        refused.assert_refused(2, &[&format!("{name}.onnx"), phrase]);
        assert!(
            refused.record().memory.peak_host_bytes < Some(500 << 20),
            "{name}"
        );
    }
}
