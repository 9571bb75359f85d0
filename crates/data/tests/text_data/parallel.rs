use crate::folder_of;
use burnmark_core::Result;
use burnmark_data::parallel::{Parallel, Places, Subwords};

fn read(source: &str, target: &str, skip_bad: bool) -> Result<Parallel> {
    let folder = folder_of(&[("a.en", source), ("a.de", target)]);
    Parallel::read(
        &["a.en", "a.de"].map(|name| folder.path().join(name)),
        skip_bad,
    )
}

#[test]
fn no_stray_separator_shifts_a_pair() {
    let clean = read("a b\nc d\ne f\n", "A B\nC D\nE F\n", false).unwrap();
    for stray in ["\r", "\u{2028}", "\u{85}", "\x0B", "\x0C", "\t"] {
        for end in ["\n", "\r\n", "\r\r\n"] {
            // One on each side, so that counting lines would notice nothing.
            let (source, target) = (
                format!("a{stray}b{end}c d{end}e f"),
                format!("A B\nC D\nE{stray}F\n\n\n"),
            );
            let read = read(&source, &target, false).unwrap();
            assert_eq!(read.pairs, clean.pairs);
            assert_eq!(read.warnings.len(), if stray == "\r" { 2 } else { 0 });
        }
    }
    assert_eq!(
        read("a b\rc d\re f\r", "A B\nC D\nE F", false)
            .unwrap()
            .pairs,
        clean.pairs
    );
}

#[test]
fn unequal_files_and_lone_blank_lines_are_named() {
    let message = read("a\nb\nc\n", "A\nB\n", true).unwrap_err().message;
    assert!(
        message.contains("a.en: it has 3 lines and a.de has 2"),
        "{message}"
    );
    let (source, target) = ("a\n\nb\nc\nd\ne\n", "A\nB\nC\nD\n\nE\n");
    let message = read(source, target, false).unwrap_err().message;
    assert!(
        message.contains("a.en, line 2: it is blank here"),
        "{message}"
    );
    let skipped = read(source, target, true).unwrap();
    assert_eq!(
        Vec::from_iter(skipped.pairs.iter().map(|it| it.line)),
        [1, 3, 4, 6]
    );
    assert_eq!(skipped.warnings.len(), 2);
}

#[test]
fn splits_are_found_by_their_names() {
    let names = [
        "train.de-en.de",
        "train.de-en.en",
        "val.en.gz",
        "val.de.gz",
        "test_2016.en",
        "test_2016.de",
        "README",
    ];
    let folder = folder_of(&names.map(|name| (name, "")));
    let places = Places::find(folder.path(), ["en", "de"]).unwrap();
    assert_eq!(
        places.train.unwrap(),
        [names[1], names[0]].map(|it| folder.path().join(it))
    );
    assert!(places.validation.is_some());
    assert_eq!(
        Vec::from_iter(places.tests.iter().map(|it| &*it.0)),
        ["test_2016"]
    );
    let message = Places::find(folder.path(), ["en", "fr"])
        .unwrap_err()
        .message;
    assert!(message.contains("--target-language"), "{message}");
}

#[test]
fn subwords_give_their_text_back_and_are_the_same_each_time() {
    let texts = [
        "Zwei Männer (links), im Café.",
        "A </s> isn't an end: 3,5 km!",
        "Zwei Frauen im Park.",
    ];
    let learn = || Subwords::learn(texts.into_iter(), 80).unwrap();
    let folder = tempfile::tempdir().unwrap();
    learn().write(folder.path()).unwrap();
    let subwords = Subwords::read(folder.path()).unwrap();
    for text in texts {
        let ids = subwords.encode(text).unwrap();
        assert!(ids.iter().all(|&id| id >= Subwords::FIRST_WORD));
        assert_eq!(
            (subwords.decode(&ids).unwrap(), ids),
            (text.into(), learn().encode(text).unwrap())
        );
    }
}
