use crate::folder_of;
use burnmark_core::Result;
use burnmark_data::vectors::Vectors;

fn read(content: impl AsRef<[u8]>) -> Result<Vec<Option<Vec<f32>>>> {
    let folder = folder_of(&[("vectors", content)]);
    let words = ["cat", "paris", "absent"].map(String::from);
    Ok(Vectors::read(&folder.path().join("vectors"), &words)?.rows)
}

const ENTRIES: [(&str, [f32; 2]); 3] = [
    ("Cat", [9.0, 9.0]),
    ("Paris", [1.5, -2.0]),
    ("cat", [0.25, 0.0]),
];

fn binary(line_end: &[u8]) -> Vec<u8> {
    let entry = |(word, values): (&str, [f32; 2])| {
        [
            word.as_bytes(),
            b" ",
            &values.map(f32::to_le_bytes).concat(),
            line_end,
        ]
        .concat()
    };
    [b"3 2\n".to_vec(), ENTRIES.map(entry).concat()].concat()
}

#[test]
fn each_layout_gives_the_same_vectors_and_the_exact_case_wins() {
    let glove = ENTRIES
        .map(|(word, [x, y])| format!("{word} {x} {y}\n"))
        .concat();
    let word2vec = format!("3 2\n{}", glove.replace('\n', " \r\n"));
    let with_blanks = format!("{glove}. . . 1 2\n");
    for content in [
        glove.into(),
        word2vec.into(),
        with_blanks.into(),
        binary(b"\n"),
        binary(b""),
    ] {
        assert_eq!(
            read(content).unwrap(),
            [Some(vec![0.25, 0.0]), Some(vec![1.5, -2.0]), None]
        );
    }
}

#[test]
fn damage_is_named() {
    let cut = binary(b"");
    for (content, phrase) in [
        (&b"a 1 2\nb 1\n"[..], "line 2: 1 values where 2"),
        (b"a 1 2\nb 1.0 2.0 3.0\n", "line 2: 3 values where 2"),
        (b"a 1 2\ncat 1 nan\n", "line 2: the vector of \"cat\""),
        (b"3 2\na 1 2\n", "first line says 3"),
        (b"just some words\n", "GloVe or word2vec"),
        (&cut[..cut.len() - 1], "vector 3 of 3"),
    ] {
        let message = read(content).unwrap_err().message;
        assert!(message.contains(phrase), "{message}");
    }
}
