use crate::{assert_refused, folder_of, saved, tokenizer_of, ways_to_save};
use burnmark_core::{Result, random::Seed, testing::real_data};
use burnmark_data::{
    corpus::{Corpus, Example, Files, Recipe},
    hub::Source,
    tokenizer::Tokenizer,
};
use std::path::Path;

const WORDS: [&str; 4] = ["red", "green", "blue", "cafe"];
/// That of `red`, after the special tokens.
const FIRST_WORD: u32 = 5;

fn recipe() -> Recipe {
    Recipe {
        length: 128,
        max_predictions: 20,
        max_examples: usize::MAX,
        block_bytes: 1 << 20,
        seed: Seed::new(0),
    }
}

fn open(path: &Path, recipe: Recipe) -> Result<Corpus> {
    let tokenizer = tokenizer_of(&format!("[MASK] {}", WORDS.join(" ")));
    Corpus::open(Files::find(path)?.train, &tokenizer, recipe)
}

fn examples(corpus: &Corpus, epoch: u64) -> Vec<Example> {
    corpus.epoch(epoch).take(0..corpus.size()).unwrap()
}

fn unmasked(example: &Example) -> Vec<u32> {
    let mut ids = example.sequence.ids.clone();
    example
        .predictions
        .iter()
        .for_each(|&(position, word)| ids[position] = word);
    ids
}

/// Each document repeats one word.
fn documents(sentences: usize) -> String {
    WORDS
        .map(|word| format!("{word} {word}\n").repeat(sentences))
        .join("\n")
        .replace("cafe", "café")
}

#[test]
fn wikitext_is_masked_and_paired_at_the_rates_of_the_paper() {
    let Some(path) = real_data("wikitext-2/wiki.valid.tokens") else {
        return;
    };
    let tokenizer =
        Tokenizer::load(&Source::find("google-bert/bert-base-uncased").unwrap()).unwrap();
    let corpus = Corpus::open(vec![path], &tokenizer, recipe()).unwrap();
    assert_eq!(corpus.documents(), 60);
    let (all, [cls, sep, mask]) = (examples(&corpus, 0), [101, 102, 103]);
    let (mut tokens, mut chosen, mut masked, mut kept) = (0, 0, 0, 0);
    for example in &all {
        let ids = &example.sequence.ids;
        assert!(ids.len() <= 128 && (1..=20).contains(&example.predictions.len()));
        tokens += ids.len();
        for &(position, word) in &example.predictions {
            assert!(word != cls && word != sep);
            chosen += 1;
            masked += usize::from(ids[position] == mask);
            kept += usize::from(ids[position] == word);
        }
    }
    let random = all.iter().filter(|it| it.is_random).count();
    // A pair of one sentence has no true second part, so a little over half are random.
    for (part, whole, rate, slack) in [
        (chosen, tokens, 0.15, 0.005),
        (masked, chosen, 0.8, 0.01),
        (kept, chosen, 0.1, 0.01),
        (random, all.len(), 0.54, 0.06),
    ] {
        assert!(
            (part as f64 / whole as f64 - rate).abs() < slack,
            "{part} of {whole} for {rate}"
        );
    }
}

#[test]
fn a_random_part_is_from_another_document_and_any_place_is_found_again() {
    let (_folder, path) = saved("text.txt", documents(60));
    // The smaller block holds a part of one document.
    for block_bytes in [100, 1 << 20] {
        let corpus = open(
            &path,
            Recipe {
                length: 12,
                block_bytes,
                ..recipe()
            },
        )
        .unwrap();
        let all = examples(&corpus, 3);
        assert!(all.iter().any(|it| it.is_random) && all.iter().any(|it| !it.is_random));
        for example in &all {
            let ids = unmasked(example);
            let (first, last) = (ids[1], ids[ids.len() - 2]);
            assert!(ids.len() <= 12 && first.min(last) >= FIRST_WORD);
            assert_eq!(example.is_random, first != last);
        }
        let middle = corpus.size() / 2;
        assert_eq!(
            corpus.epoch(3).take(middle..corpus.size()).unwrap(),
            all[middle..]
        );
        assert_ne!(examples(&corpus, 4), all);
    }
}

#[test]
fn every_way_to_save_gives_the_same_examples() {
    let read =
        |content: &[u8]| examples(&open(&saved("text.txt", content).1, recipe()).unwrap(), 0);
    let clean = read(documents(5).as_bytes());
    for (way, content) in ways_to_save(&documents(5)) {
        // Blank lines carry meaning here.
        assert!(way == "blank lines" || read(&content) == clean, "{way}");
    }
}

#[test]
fn a_folder_is_sorted_into_shards_held_out_text_and_the_rest() {
    let names = [
        "README.md",
        "train-1.txt",
        "train-2.txt",
        "wiki.test.tokens",
        "wiki.valid.tokens",
    ];
    let folder = folder_of(&names.map(|name| (name, "red\nred\n")));
    let files = Files::find(folder.path()).unwrap();
    assert_eq!(
        files.train,
        [1, 2].map(|index| folder.path().join(names[index]))
    );
    assert_eq!(files.held_out, [folder.path().join(names[4])]);
    assert!(
        files
            .warning
            .unwrap()
            .message
            .starts_with("README.md and 1 more left out")
    );
    assert_eq!(open(folder.path(), recipe()).unwrap().documents(), 2);
}

#[test]
fn text_that_cannot_be_paired_is_refused() {
    for (text, cause) in [
        ("\n", "no text"),
        ("red\nblue\nred\n", "one document"),
        ("red\n\nblue\n", "one line"),
    ] {
        assert_refused(
            open(&saved("text.txt", text).1, recipe()),
            &["text.txt", cause],
        );
    }
}

#[test]
fn extracted_articles_and_json_lines_read_as_their_documents() {
    let fingerprint = |text: String| {
        let corpus = open(&saved("wiki_00", text).1, recipe()).unwrap();
        (corpus.documents(), corpus.fingerprint().to_owned())
    };
    let articles = |write: fn(&str) -> String| fingerprint(WORDS.map(write).concat());
    let clean = fingerprint(documents(2));
    assert_eq!(clean.0, 4);
    let tagged = |it: &str| {
        format!("<doc id=\"1\" title=\"R&amp;B\">\nR&B\n\n{it} {it}\n\n{it} {it}\n\n</doc>\n")
    };
    assert_eq!(articles(tagged), clean);
    let object =
        |it: &str| format!(r#"{{"title": "T", "text": "T\n\n{it} {it}\n{it} {it}"}}"#) + "\n";
    assert_eq!(articles(object), clean);
    let rows = WORDS.map(|it| format!("T,\"T\n\n{it} {it}\n{it} {it}\"\n"));
    let table = |header: &str| {
        open(
            &saved("a.csv", format!("{header}\n{}", rows.concat())).1,
            recipe(),
        )
    };
    assert_eq!(table("title,text").unwrap().fingerprint(), clean.1);
    assert_refused(table("title,body"), &["no column is called `text`"]);
    assert_refused(table("text"), &["line 2", "more fields"]);

    let wikitext = "\n = T = \n\nred . green .\n\n = U = \n\nblue . red .\n";
    let rows = wikitext
        .lines()
        .map(|line| format!("{{\"text\": {line:?}}}\n"));
    assert_eq!(fingerprint(rows.collect()), fingerprint(wikitext.into()));
    let other = saved("a.jsonl", r#"{"body": "red"}"#);
    assert_refused(open(&other.1, recipe()), &["line 1", "no `text`"]);
    let titled = saved("a.jsonl", "// exported\n{\"text\": \"red\"}\n");
    assert_refused(open(&titled.1, recipe()), &["line 1", "JSON object"]);
}
