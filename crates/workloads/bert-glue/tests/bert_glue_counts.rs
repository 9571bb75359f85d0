//! What a training step asks of a GPU, on the software adapter.

use burnmark_core::testing::{Finished, python, succeed, workload};

/// BERT-base's tensors and operators at BERT-tiny's width, which the software adapter can afford.
const NARROW_BASE: &str = r#"
import pathlib, transformers
config = transformers.BertConfig(vocab_size=8, hidden_size=128, num_attention_heads=2, intermediate_size=512)
assert config.num_hidden_layers == 12
transformers.BertForSequenceClassification(config).save_pretrained(".")
pathlib.Path("vocab.txt").write_text("[PAD] [UNK] [CLS] [SEP] [MASK] no yes well".replace(" ", "\n"))
for split in ["train", "dev"]:
    pathlib.Path(f"{split}.tsv").write_text("sentence\tlabel\nwell no\t0\nwell yes\t1\n")
"#;

/// One test, so that the second model finds its kernels compiled.
#[test]
fn bert_tiny_and_berts_twelve_layers_keep_to_their_launches() {
    let folder = tempfile::tempdir().unwrap();
    succeed(python().args(["-c", NARROW_BASE]).current_dir(&folder));
    for (model, budget) in [("tiny", 130), (". --data .", 600)] {
        let flags = format!(
            "--backend wgpu --model {model} --seq-length 16 --batch-size 2 --steps 1 --warmup-steps 0 --no-check"
        );
        let mut command = workload(env!("CARGO_BIN_EXE_bert-glue"), &flags);
        // A graph has the same launches, and takes many steps to record.
        command.env("BURNMARK_ARMS", "step=eager");
        let record = Finished::run(command.current_dir(&folder)).ok();
        let counts = record.measurements[0].counts.unwrap();
        assert!(counts.launches.unwrap() <= budget, "{model}: {counts:?}");
        // Each sequence's ids, segments, length and label, and a page of dropout keys.
        let uploaded = 2 * (16 + 16 + 1 + 1) * 4 + 512;
        assert_eq!(
            (counts.waits, counts.uploaded_bytes),
            (Some(1), Some(uploaded))
        );
    }
}
