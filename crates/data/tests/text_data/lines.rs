use crate::{assert_refused, saved, ways_to_save};
use burnmark_core::Result;
use burnmark_data::text::{GIB, Lines};
use proptest::prelude::*;

fn read(content: impl AsRef<[u8]>) -> Result<Vec<(u64, String)>> {
    let (_folder, path) = saved("a.txt", content);
    let mut lines = Lines::open(&path, GIB)?;
    let mut all = Vec::new();
    while let Some(line) = lines.next_line()? {
        all.push((line.number, line.text.to_owned()));
    }
    Ok(all)
}

fn texts(content: impl AsRef<[u8]>) -> Vec<String> {
    let lines = read(content).unwrap();
    lines.into_iter().map(|(_, text)| text).collect()
}

#[test]
fn every_way_of_saving_reads_alike() {
    // In Windows-1252 the second line's bytes happen to be valid UTF-8.
    for (way, bytes) in ways_to_save("café “5 €”\tnaïve \nÃ©\nplain\n") {
        assert_eq!(texts(bytes), ["café “5 €”\tnaïve ", "Ã©", "plain"], "{way}");
    }
}

#[test]
fn blank_lines_count_towards_line_numbers() {
    let expected = [(2, "a".into()), (4, "b".into()), (5, "c".into())];
    assert_eq!(read("\r\na\r\n\nb\rc").unwrap(), expected);
}

#[test]
fn windows_1252_is_recognised_late_in_a_long_file_and_announced() {
    let mut bytes = b"abcde\r\n".repeat(200_000);
    bytes.extend(b"caf\xE9");
    assert_eq!(read(&bytes).unwrap().pop(), Some((200_001, "café".into())));
    let (_folder, path) = saved("a.txt", bytes);
    let (_, warning) = burnmark_data::text::read(&path, GIB).unwrap();
    assert!(warning.unwrap().message.contains("Windows-1252"));
}

#[test]
fn other_scripts_are_recognised_and_a_few_western_marks_are_not_taken_for_them() {
    use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};
    for (encoding, text) in [
        (WINDOWS_1251, "Фильм был очень хороший, а книга скучная."),
        (SHIFT_JIS, "この映画はとても面白かったです。"),
        (GBK, "这部电影非常好看，但是书很无聊。"),
        (WINDOWS_1252, "it costs £5"),
        (
            WINDOWS_1252,
            "in the years 1990 – 1995 the mill — an old one — ground rye",
        ),
        (WINDOWS_1252, "it’s Zoë’s – naïve…"),
        (WINDOWS_1252, "São Tomé, Ærø, 25°C, ½"),
    ] {
        assert_eq!(texts(encoding.encode(text).0), [text]);
    }
}

#[test]
fn a_line_from_a_windows_file_leaves_the_utf_8_around_it_alone() {
    let bytes = ["déjà\n".as_bytes(), b"caf\xE9\n", "Zoë".as_bytes()].concat();
    assert_eq!(texts(bytes), ["déjà", "café", "Zoë"]);
}

#[test]
fn what_is_not_text_is_refused_with_its_cause() {
    assert_refused(read(b"PK\x03\x04\x14\0"), &["a.txt", "zip"]);
    assert_refused(read(b"\x1F\x8B\x08\0"), &["gzip", "cut short"]);
    assert_refused(read(b"\xFD7zXZ\0"), &["unxz"]);
    assert_refused(read(b"\x89PNG\r\n\x1A\n\0\0\0\rIHDR"), &["not a text file"]);
    let damaged = b"ok\n\xC3\xA9\xC3\xA9 \xC3\n";
    assert_refused(read(damaged), &["line 2", "damaged UTF-8"]);
    assert_refused(read(vec![b'x'; 17 << 20]), &["line 1", "16.00 MiB"]);
    let (folder, path) = saved("a.txt", "0123456789");
    assert_refused(Lines::open(&path, 9), &["over the limit"]);
    assert_refused(Lines::open(folder.path(), 9), &["folder"]);
    assert_refused(Lines::open(&folder.path().join("b"), 9), &["no such file"]);
}

proptest! {
    #![proptest_config(crate::property_tests())]

    #[test]
    fn any_lines_come_back(lines in prop::collection::vec("[a-z]\\PC{0,20}", 0..8)) {
        prop_assert_eq!(&texts(lines.join("\r\n")), &lines);
        let marked = format!("\u{FEFF}{}", lines.join("\n"));
        let utf_16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        prop_assert_eq!(texts(utf_16), lines);
    }
}
