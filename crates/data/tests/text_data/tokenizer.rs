use crate::{assert_refused, load_tokenizer, tokenizer_of};
use burnmark_data::{hub::Source, tokenizer::Tokenizer};
use serde_json::json;

#[test]
fn an_id_is_a_line_of_the_vocabulary_however_it_was_saved() {
    let vocabulary = "\u{FEFF}[UNK]\r\n[CLS]\r\n\r\n[SEP]\r\ncafe\r\n##s\r\n中\r\n\r\n  \r\n";
    let tokenizer = load_tokenizer(&[("vocab.txt", vocabulary)]).unwrap();
    assert_eq!(
        tokenizer.encode("Cafés中 [SEP] tea").unwrap(),
        [4, 5, 6, 3, 0]
    );
    assert_eq!(tokenizer.size(), 7);
}

#[test]
fn a_long_text_has_the_pieces_of_its_sentences_with_or_without_spaces() {
    let tokenizer = tokenizer_of("cafe ##s 中");
    for sentence in ["Cafés中 [SEP] tea ", "中"] {
        let once = tokenizer.encode(sentence).unwrap();
        assert!(tokenizer.encode(&sentence.repeat(30_000)).unwrap() == once.repeat(30_000));
    }
}

#[test]
fn letter_case_follows_the_settings_or_else_the_vocabulary_and_survives_saving() {
    let cased = tokenizer_of("paris Paris");
    assert_eq!(cased.encode("Paris").unwrap(), [5]);
    assert_eq!(tokenizer_of("париж Париж").encode("Париж").unwrap(), [5]);
    let lowered = load_tokenizer(&[
        ("vocab.txt", "[UNK]\n[CLS]\n[SEP]\nparis\nParis"),
        ("tokenizer_config.json", r#"{"do_lower_case": true}"#),
    ]);
    assert_eq!(lowered.unwrap().encode("Paris").unwrap(), [3]);

    let folder = tempfile::tempdir().unwrap();
    cased.save(folder.path()).unwrap();
    let again = Tokenizer::load(&Source::find(folder.path().to_str().unwrap()).unwrap());
    assert_eq!(again.unwrap().encode("Paris paris").unwrap(), [5, 4]);
}

/// The ids are those that `AutoTokenizer` of transformers 5.27 gives for the same files.
#[test]
fn settings_and_added_tokens_act_as_in_transformers() {
    let words =
        "[PAD] [UNK] [CLS] [SEP] [MASK] paris Paris me ##h super ##b cafe café < > e1 x ##x";
    let lower = ("tokenizer_config.json", r#"{"do_lower_case": true}"#.into());
    let vocabulary = ("vocab.txt", words.replace(' ', "\n"));
    let folder = tempfile::tempdir().unwrap();
    load_tokenizer(&[vocabulary.clone(), lower.clone()])
        .unwrap()
        .save(folder.path())
        .unwrap();
    let described = std::fs::read_to_string(folder.path().join("tokenizer.json"));
    let described = ("tokenizer.json", described.unwrap());
    let config = "tokenizer_config.json";
    let decoder = json!({
        "18": {"content": "meh", "single_word": true, "normalized": true},
        "19": {"content": "<e1>", "normalized": false, "special": true},
    });
    for (base, (name, content), expected) in [
        (
            &vocabulary,
            ("added_tokens.json", json!({"superb": 19, "meh": 18})),
            "5 18 16 18 19 13 15 14 13 15 14 11 3",
        ),
        (
            &described,
            ("added_tokens.json", json!({"meh": 18})),
            "5 18 16 18 9 10 13 15 14 13 15 14 11 3",
        ),
        (
            &vocabulary,
            (
                config,
                json!({"do_lower_case": true, "added_tokens_decoder": decoder}),
            ),
            "5 18 1 9 10 19 13 15 14 11 3",
        ),
        (
            &vocabulary,
            (
                config,
                json!({"do_lower_case": true, "extra_special_tokens": ["<e1>"]}),
            ),
            "5 7 8 1 9 10 18 13 15 14 11 3",
        ),
        (
            &described,
            (config, json!({"do_lower_case": false})),
            "6 1 1 9 10 13 15 14 13 1 14 1 3",
        ),
        (
            &described,
            (config, json!({"strip_accents": false})),
            "5 7 8 1 9 10 13 15 14 13 15 14 12 3",
        ),
        (
            &described,
            (
                config,
                json!({"do_lower_case": false, "tokenizer_class": "PreTrainedTokenizerFast"}),
            ),
            "5 7 8 1 9 10 13 15 14 13 15 14 11 3",
        ),
    ] {
        let tokenizer = load_tokenizer(&[base.clone(), lower.clone(), (name, content.to_string())]);
        let ids = tokenizer
            .unwrap()
            .encode("Paris MEH xmeh superb <e1> <E1> Café [SEP]")
            .unwrap();
        assert_eq!(
            Vec::from_iter(ids.iter().map(u32::to_string)).join(" "),
            expected,
            "{content}"
        );
    }
    for (key, value) in [
        ("truncation_side", json!("left")),
        ("split_special_tokens", json!(true)),
        ("cls_token", json!({"content": "<s>"})),
        ("tokenizer_class", json!("BertJapaneseTokenizer")),
    ] {
        let files = [
            vocabulary.clone(),
            (config, json!({key: value}).to_string()),
        ];
        assert_refused(load_tokenizer(&files), &[config, key, "not implemented"]);
    }
}

#[test]
fn an_unusable_tokenizer_is_refused() {
    assert_refused(
        load_tokenizer(&[("config.json", "{}")]),
        &["vocab.txt", "--tokenizer"],
    );
    assert_refused(
        load_tokenizer(&[("vocab.txt", "[UNK]\nword")]),
        &["no [CLS]"],
    );
    assert_refused(
        load_tokenizer(&[("vocab.txt", "[CLS]\n[SEP]")]),
        &["no [UNK]"],
    );
    assert_refused(
        load_tokenizer(&[("tokenizer.json", "{\"version\":")]),
        &["cut short"],
    );
    let byte_pairs = r#"{"model": {"type": "BPE", "vocab": {}, "merges": []}}"#;
    assert_refused(
        load_tokenizer(&[("tokenizer.json", byte_pairs)]),
        &["WordPiece"],
    );
}
