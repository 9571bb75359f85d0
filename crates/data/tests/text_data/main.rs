//! The readers of text formats, and the model hub.

mod corpus;
mod glue;
mod glue_exports;
mod hub;
mod lines;
mod packed;
mod parallel;
mod ratings;
mod references;
mod sampling;
mod series;
mod squad;
mod tokenizer;
mod vectors;

use burnmark_data::{hub::Source, tokenizer::Tokenizer};
use std::path::PathBuf;
use tempfile::TempDir;

/// A folder that holds these files.
fn folder_of(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

/// A file, and the folder that keeps it alive.
fn saved(name: &str, content: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = folder_of(&[(name, content)]);
    let path = folder.path().join(name);
    (folder, path)
}

/// A parquet file that Hugging Face's `datasets` 5.2 wrote.
fn export(name: &str) -> PathBuf {
    burnmark_core::testing::repository()
        .join("crates/data/tests/text_data/exports")
        .join(name)
}

/// `text`, which Windows-1252 must be able to hold, as editors and spreadsheets save it.
fn ways_to_save(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let marked = format!("\u{FEFF}{text}");
    let utf_16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let windows = text.replace('\n', "\r\n");
    vec![
        ("BOM", marked.clone().into()),
        ("CRLF", windows.clone().into()),
        ("CR", text.replace('\n', "\r").into()),
        (
            "blank lines",
            format!("\n{}\n", text.replace('\n', "\n \n")).into(),
        ),
        ("no last line end", text.trim_end_matches('\n').into()),
        (
            "UTF-16LE",
            utf_16(&marked.replace('\n', "\r\n"), u16::to_le_bytes),
        ),
        ("UTF-16BE", utf_16(&marked, u16::to_be_bytes)),
        ("UTF-16 without a mark", utf_16(text, u16::to_le_bytes)),
        (
            "Windows-1252",
            encoding_rs::WINDOWS_1252.encode(&windows).0.into(),
        ),
    ]
}

#[track_caller]
fn assert_refused<T>(result: burnmark_core::Result<T>, parts: &[&str]) {
    let Err(error) = result else {
        panic!("accepted, where an error with {parts:?} was due");
    };
    assert_eq!(error.kind.exit_code(), 2, "{error}");
    for part in parts {
        assert!(error.message.contains(part), "no {part:?} in: {error}");
    }
}

/// A tokenizer from a `vocab.txt` of BERT's special tokens, ids 0 to 3, and these.
fn tokenizer_of(words: &str) -> Tokenizer {
    let vocabulary = format!("[PAD] [UNK] [CLS] [SEP] {words}").replace(
        ' ', "
",
    );
    load_tokenizer(&[("vocab.txt", vocabulary)]).unwrap()
}

fn load_tokenizer(files: &[(&str, impl AsRef<[u8]>)]) -> burnmark_core::Result<Tokenizer> {
    let folder = folder_of(files);
    Tokenizer::load(&Source::find(folder.path().to_str().unwrap())?)
}

fn property_tests() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 128,
        failure_persistence: None,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    }
}
