//! The readers of text formats, and the model hub.

mod hub;
mod lines;
mod ratings;
mod sampling;

use std::path::PathBuf;
use tempfile::TempDir;

/// A folder that holds these files.
fn folder_of(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

/// A file, and the folder that keeps it alive.
fn saved(name: &str, content: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = folder_of(&[(name, content)]);
    let path = folder.path().join(name);
    (folder, path)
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

fn real_data(name: &str) -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os("BURNMARK_DATA")?).join(name))
}

fn property_tests() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 128,
        failure_persistence: None,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    }
}
