//! BERT's checkpoints against `transformers`, and its dropout, which no twin can repeat.

use burn::{
    module::Module,
    tensor::{Device, Tensor, TensorData},
};
use burnmark_core::{ErrorKind, Result, check::relative_error, random::Seed, testing};
use burnmark_models::bert::{
    Architecture, Bert, CONFIG_FILE, Config, Head, Input, Loaded, WEIGHTS_FILE,
};
use burnmark_ops::{
    Implementation, Ops, Precision,
    parameters::{self, Arrays, Gradients, floats},
    tensor_file,
};
use rand::RngExt;
use serde_json::json;
use std::{fs, path::Path};

const IDS: [[i32; 5]; 3] = [[1, 7, 9, 4, 2], [1, 8, 2, 0, 0], [1, 0, 0, 0, 0]];
const SEGMENTS: [[i32; 5]; 3] = [[0, 0, 1, 1, 1], [0, 1, 1, 0, 0], [0; 5]];
const LENGTHS: [i32; 3] = [5, 3, 1];
const CLASSES: Head = Head::Sequence { outputs: 3 };

fn config(architecture: Architecture) -> Config {
    let is_bert = architecture == Architecture::Bert;
    let config = Config {
        architecture,
        vocab_size: 11,
        hidden_size: 18,
        heads: 3,
        intermediate_size: 21,
        max_positions: 7,
        segment_types: if is_bert { 2 } else { 0 },
        layer_norm_eps: if is_bert { 1e-3 } else { 1e-12 },
        labels: ["no", "\"yes\"", "peut-être"].map(Into::into).into(),
        ..Config::preset("tiny").unwrap()
    };
    config.with_dropout(0.25)
}

/// Adds seeded noise within ± `size` to every weight.
fn moved(model: Bert, seed: u64, size: f32) -> (Bert, Arrays) {
    let (mut weights, mut noise) = (parameters::weights(&model).unwrap(), Arrays::new());
    let mut generator = Seed::new(seed).generator();
    for (name, array) in &mut weights {
        let shape = array.shape().clone();
        let mut steps = Vec::new();
        for value in array.as_mut_slice::<f32>().unwrap() {
            let step = size * generator.random_range(-1.0..1.0);
            *value += step;
            steps.push(step);
        }
        noise.insert(name.clone(), TensorData::new(steps, shape));
    }
    (parameters::load(model, &mut weights).unwrap(), noise)
}

/// Weights large enough for attention to be uneven, so that a swapped pair shows.
fn model(architecture: Architecture, head: Head, device: &Device) -> Bert {
    let model = Bert::new(&config(architecture), head, Seed::new(1), device);
    moved(model, 2, 0.4).0
}

fn logits(model: &Bert, head: Head, ops: &Ops) -> Tensor<2> {
    let (ids, segments) = (IDS.as_flattened(), SEGMENTS.as_flattened());
    let input = Input::new(ids, segments, &LENGTHS, 5, ops.device());
    match head {
        Head::Span => Tensor::cat(model.span(ops, &input).into(), 1),
        _ => model.classify(ops, &input),
    }
}

fn ops(implementation: Implementation) -> Ops {
    Ops::new(&Device::flex(), implementation, Precision::F32)
}

fn load(folder: &Path, head: Head) -> Result<Loaded> {
    Bert::load(
        folder,
        &Config::read(folder)?,
        head,
        Seed::new(3),
        &Device::flex(),
    )
}

/// Loads a saved classifier after `edit` has changed its weights.
fn load_edited(head: Head, edit: impl FnOnce(&mut Arrays)) -> Result<Loaded> {
    let folder = tempfile::tempdir().unwrap();
    model(Architecture::Bert, CLASSES, &Device::flex()).save(folder.path())?;
    let path = folder.path().join(WEIGHTS_FILE);
    let (mut arrays, notes) = tensor_file::read(&path)?;
    edit(&mut arrays);
    tensor_file::write(&path, &arrays, notes)?;
    load(folder.path(), head)
}

/// BERT's weights under RoBERTa's names, which is how one comes to be.
fn roberta(head: Head) -> Bert {
    let folder = tempfile::tempdir().unwrap();
    let config = Config {
        max_positions: 11,
        ..config(Architecture::Bert)
    };
    let bert = Bert::new(&config, head, Seed::new(1), &Device::flex());
    moved(bert, 2, 0.4).0.save(folder.path()).unwrap();
    let [weights, config] = [WEIGHTS_FILE, CONFIG_FILE].map(|name| folder.path().join(name));
    let (arrays, notes) = tensor_file::read(&weights).unwrap();
    let rename = |(name, array): (String, _)| {
        let name = name.replace("classifier", "classifier.out_proj");
        let name = name.replace("bert.pooler", "classifier");
        (name.replace("bert.", "roberta."), array)
    };
    tensor_file::write(&weights, &arrays.into_iter().map(rename).collect(), notes).unwrap();
    // No id is this one, so `transformers` counts the padding's positions as we do.
    let text = fs::read_to_string(&config).unwrap();
    let text = text.replace("\"bert\"", "\"roberta\", \"pad_token_id\": 3");
    fs::write(config, text).unwrap();
    load(folder.path(), head).unwrap().model
}

#[test]
fn what_we_save_gives_the_same_logits_in_transformers_and_loads_back() {
    let root = tempfile::tempdir().unwrap();
    let mut cases = Vec::new();
    for architecture in [Architecture::Bert, Architecture::DistilBert] {
        for head in [CLASSES, Head::Span] {
            let folder = root.path().join(cases.len().to_string());
            let model = model(architecture, head, &Device::flex());
            model.save(&folder).unwrap();
            cases.push((folder, head, model));
        }
    }
    for head in [CLASSES, Head::Span] {
        let (folder, model) = (root.path().join(cases.len().to_string()), roberta(head));
        model.save(&folder).unwrap();
        cases.push((folder, head, model));
    }
    let mask = LENGTHS.map(|length| [0, 1, 2, 3, 4].map(|place| i32::from(place < length)));
    let batch = json!({"input_ids": IDS, "token_type_ids": SEGMENTS, "attention_mask": mask});
    fs::write(root.path().join("batch.json"), batch.to_string()).unwrap();
    let script = testing::repository().join("crates/models/tests/models/bert_round_trip.py");
    testing::succeed(testing::python().arg(script).arg(root.path()));

    let weights = |folder| {
        let loaded = load(&root.path().join("0").join(folder), CLASSES);
        loaded.map(|it| parameters::weights(&it.model).unwrap())
    };
    for form in ["pickled", "legacy", "f64", "shards"] {
        assert_eq!(weights(form).unwrap(), weights("").unwrap(), "{form}");
    }
    weights("with-code").ok();
    assert!(!root.path().join("0/ran").exists());

    for (folder, head, saved) in cases {
        let expected = fs::read(folder.join("logits.json")).unwrap();
        let expected: Vec<f64> = serde_json::from_slice(&expected).unwrap();
        let loaded = load(&folder.join("again"), head).unwrap();
        assert!(loaded.fresh.is_empty() && loaded.unused.is_empty());
        if head == CLASSES {
            assert_eq!(loaded.model.config(), saved.config());
        }
        for model in [saved, loaded.model] {
            for implementation in Implementation::ALL {
                let found = parameters::read(logits(&model, head, &ops(implementation))).unwrap();
                let error = relative_error(&found, &expected, 0.0);
                assert!(error < 1e-5, "{head:?}, {implementation:?}: {error}");
            }
        }
    }
}

#[test]
fn early_names_and_a_bare_encoder_give_the_same_weights() {
    let weights = |loaded: Result<Loaded>| parameters::weights(&loaded.unwrap().model).unwrap();
    let renamed = load_edited(CLASSES, |arrays| {
        let rename = |(name, array): (String, _)| {
            let name = name.replace("Norm.weight", "Norm.gamma");
            let name = name.replace("Norm.bias", "Norm.beta");
            (name.replace("bert.", ""), array)
        };
        *arrays = std::mem::take(arrays).into_iter().map(rename).collect();
    });
    assert_eq!(weights(renamed), weights(load_edited(CLASSES, |_| ())));
}

#[test]
fn a_fresh_head_and_unused_weights_are_reported() {
    let loaded = load_edited(Head::Span, |_| ()).unwrap();
    assert_eq!(loaded.fresh, ["qa_outputs.weight", "qa_outputs.bias"]);
    assert_eq!(loaded.unused.len(), 4, "the pooler's and the classifier's");

    let headless = |arrays: &mut Arrays| arrays.retain(|name, _| !name.contains("classifier"));
    let loaded = load_edited(CLASSES, headless).unwrap();
    assert_eq!(loaded.fresh, ["classifier.weight", "classifier.bias"]);
}

#[test]
fn a_missing_or_misshapen_weight_is_named() {
    let refusal = |result: Result<Loaded>| {
        let error = result.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Input);
        assert!(error.message.contains(WEIGHTS_FILE), "{error}");
        error.message
    };
    let key = "bert.encoder.layer.1.attention.self.key.bias";
    for part in [key, "classifier.bias", "bert.pooler.dense"] {
        let without = load_edited(CLASSES, |arrays| {
            arrays.retain(|name, _| !name.contains(part))
        });
        let message = refusal(without);
        assert!(
            message.contains(part) && message.contains("missing"),
            "{message}"
        );
    }
    for (array, cause) in [
        (TensorData::from([0f32; 17]), "[17], where [18]"),
        (TensorData::from([0i32; 18]), "integers"),
    ] {
        let message = refusal(load_edited(CLASSES, |arrays| {
            drop(arrays.insert(key.into(), array))
        }));
        assert!(
            message.contains(key) && message.contains(cause),
            "{message}"
        );
    }
    let message = refusal(load_edited(Head::Sequence { outputs: 2 }, |_| ()));
    assert!(message.contains("classifier.weight"), "{message}");
}

#[test]
fn a_configuration_that_we_would_get_wrong_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let read = |text: &str| {
        fs::write(folder.path().join(CONFIG_FILE), text).unwrap();
        Config::read(folder.path())
    };
    assert_eq!(read("\u{feff}{}\r\n").ok(), Config::preset("base"));
    for (text, named) in [
        (r#"{"model_type": "deberta"}"#, "deberta"),
        (r#"{"hidden_act": "gelu_new"}"#, "gelu_new"),
        (
            r#"{"position_embedding_type": "relative_key"}"#,
            "relative_key",
        ),
        (r#"{"is_decoder": true}"#, "is_decoder"),
        (r#"{"num_attention_heads": 7}"#, "must divide"),
        (r#"{"model_type": "distilbert", "n_heads": 0}"#, "n_heads"),
        (r#"{"hidden_dropout_prob": 1}"#, "hidden_dropout_prob"),
        (r#"{"id2label": {"1": "yes"}}"#, "id2label"),
        ("{\n\"vocab_size\": }", "line 2"),
    ] {
        let message = read(text).unwrap_err().message;
        assert!(
            message.contains(CONFIG_FILE) && message.contains(named),
            "{message}"
        );
    }
}

#[test]
fn the_tuned_backward_pass_uses_the_masks_of_the_forward_pass() {
    let start = model(Architecture::Bert, CLASSES, &Device::flex().autodiff());
    let loss = |model: &Bert| {
        let ops = ops(Implementation::Tuned).with_dropout(Seed::new(4));
        logits(model, CLASSES, &ops).square().sum()
    };
    let gradients = Gradients::of(&loss(&start), &start).to_host().unwrap();
    for direction in 5..8 {
        let [(above, steps), (below, _)] =
            [1e-3, -1e-3].map(|size| moved(start.clone(), direction, size));
        let measured = (loss(&above) - loss(&below)).into_scalar::<f32>() / 2.0;
        let pairs = (steps.iter())
            .flat_map(|(name, steps)| floats(steps).iter().zip(floats(&gradients[name])));
        let predicted: f32 = pairs.map(|(step, slope)| step * slope).sum();
        assert!(
            (predicted / measured - 1.0).abs() < 0.01,
            "{predicted}, {measured}"
        );
    }
}

#[test]
fn dropout_disturbs_both_implementations_alike() {
    const DRAWS: u64 = 300;
    for (architecture, head) in [
        (Architecture::Bert, CLASSES),
        (Architecture::DistilBert, Head::Span),
    ] {
        let model = model(architecture, head, &Device::flex().autodiff());
        let calm = logits(&model.valid(), head, &Ops::reference());
        let [tuned, stock] = Implementation::ALL.map(|implementation| {
            let disturbance = |draw| {
                let ops = ops(implementation).with_dropout(Seed::new(draw));
                let change = logits(&model, head, &ops).inner() - calm.clone();
                change.square().mean().into_scalar::<f32>()
            };
            (0..DRAWS).map(disturbance).sum::<f32>()
        });
        assert!((tuned / stock - 1.0).abs() < 0.15, "{tuned}, {stock}");
    }
}
