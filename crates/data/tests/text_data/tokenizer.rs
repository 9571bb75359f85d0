use crate::{assert_refused, load_tokenizer, tokenizer_of};
use burnmark_data::{hub::Source, tokenizer::Tokenizer};

#[test]
fn an_id_is_a_line_of_the_vocabulary_however_it_was_saved() {
    let vocabulary = "\u{FEFF}[UNK]\r\n[CLS]\r\n\r\n[SEP]\r\ncafe\r\n##s\r\n中\r\n";
    let tokenizer = load_tokenizer(&[("vocab.txt", vocabulary)]).unwrap();
    assert_eq!(
        tokenizer.encode("Cafés中 [SEP] tea").unwrap(),
        [4, 5, 6, 3, 0]
    );
    assert_eq!(tokenizer.size(), 7);
}

#[test]
fn letter_case_follows_the_settings_or_else_the_vocabulary_and_survives_saving() {
    let cased = tokenizer_of("paris Paris");
    assert_eq!(cased.encode("Paris").unwrap(), [5]);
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
