use crate::{assert_refused, folder_of, saved, ways_to_save};
use burnmark_core::{Result, random::Seed, testing::real_data};
use burnmark_data::ratings::Ratings;
use proptest::prelude::*;

/// User, item, and day of 2001 as month and day. Rows are not in order of time.
const ROWS: [(u32, u32, (u32, u32)); 7] = [
    (7, 30, (3, 1)),
    (9, 10, (1, 2)),
    (7, 10, (1, 3)),
    (9, 40, (2, 1)),
    (7, 20, (2, 2)),
    (9, 50, (1, 25)),
    (5, 20, (1, 1)),
];

fn table(header: &str, row: impl Fn(u32, u32, u32, u32) -> String) -> String {
    let rows = ROWS.map(|(user, item, (month, day))| row(user, item, month, day) + "\n");
    format!("{header}{}", rows.concat())
}

fn clean() -> String {
    let header = "userId,movieId,rating,timestamp\n";
    table(header, |u, i, m, d| format!("{u},{i},3.5,1000{m:03}{d:03}"))
}

fn load(content: impl AsRef<[u8]>) -> Result<Ratings> {
    Ratings::load(&saved("ratings.csv", content).1, 2)
}

fn fingerprint(content: impl AsRef<[u8]>) -> String {
    load(content).unwrap().describe().fingerprint
}

fn positives(ratings: &Ratings) -> Vec<(u32, u32)> {
    let epoch = ratings.epoch(0, Seed::new(0));
    let mut pairs: Vec<_> = epoch.iter().map(|s| (s.user(), s.item())).collect();
    pairs.sort_unstable();
    pairs
}

fn held_out(ratings: &Ratings) -> Vec<u32> {
    let candidates = ratings.candidates(1, Seed::new(0));
    (0..candidates.len())
        .map(|index| candidates.get(index).1[0])
        .collect()
}

#[test]
fn the_latest_rating_is_held_out_and_what_is_dropped_is_counted() {
    let ratings = load(clean() + "7,10,5,2000000000\n").unwrap();
    // Items in order of appearance: 30, 10, 40, 20, 50.
    assert_eq!((ratings.users(), ratings.items()), (2, 5));
    assert_eq!(positives(&ratings), [(0, 1), (0, 3), (1, 1), (1, 4)]);
    assert_eq!(held_out(&ratings), [0, 2]);
    assert_eq!(ratings.describe().skipped, 2);
    let warnings = ratings.warnings();
    assert!(warnings[0].message.contains("fewer than 2"));
    assert!(warnings[1].message.contains("rated before"));
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let header = "userId,movieId,rating,timestamp\n";
    let dated = |date: fn(u32, u32) -> String| {
        table(header, |u, i, m, d| format!("{u},{i},4,\"{}\"", date(m, d)))
    };
    let month = |m: u32| ["Jan", "Feb", "March"][m as usize - 1];
    let tables = [
        table("", |u, i, m, d| format!("{u}\t{i}\t3\t{m}{d:02}")),
        table("", |u, i, m, d| format!("{u}::{i}::3::{m}{d:02}")),
        table("", |u, i, m, d| format!("  {u}  {i}   3 {m}{d:02}")),
        table("", |u, i, m, d| format!("Zoë {u},film {i},3,{m}{d:02}")),
        table(
            "sep=;\nUser ID;Movie ID;Rating;Timestamp;\n",
            |u, i, m, d| format!("{u};{i};3,5;1.000.{m:03}.{d:03};"),
        ) + ";;;;\n",
        format!("User and movie ratings\nExported:,2024\n,,,\n{}", clean()),
        table("TIMESTAMP,movie,rating,MOVIEID,USERID\n", |u, i, m, d| {
            format!("{m}.{d:02}e9,\"A \"\"B\"\",\nthe\", 4, {i}.0, \"{u}\"")
        }),
        table(
            "item_id:token\tuser_id:token\ttimestamp:float\n",
            |u, i, m, d| format!("{i}\t{u}\t{m}{d:02}"),
        ),
        table(",user_id,anime_id,rating,timestamp\n", |u, i, m, d| {
            format!("0,{u},{i},3,{m}{d:02}")
        }),
        table("", |u, i, m, d| {
            format!(r#"{{"user": {u}, "asin": "B{i}", "time": {m}{d:02}}}"#)
        }),
        dated(|m, d| format!("2001-{m:02}-{d:02} 10:00:00.000 +00:00")),
        dated(|m, d| format!("2001-{m:02}-{d:02}")),
        dated(|m, d| format!("2001-{m:02}-{d:02}T10:00:00+02:00")),
        dated(|m, d| format!("2001/{m}/{d} 23:59:59.5 UTC")),
        dated(|m, d| format!("{m}/{d}/01 9:30 PM")),
        dated(|m, d| format!("{d:02}/{m:02}/2001")),
        dated(|m, d| format!("{d}.{m}.2001 12:00")),
        dated(|m, d| format!("{d}.{m}.01, 7:05:09,25")),
        dated(|m, d| {
            format!(
                "{d}{}2001 12:30:00am",
                ["AUG", "SEP", "OCT"][m as usize - 1]
            )
        }),
        dated(|m, d| {
            format!(
                "{} {d}, 2001",
                ["August", "Sept.", "October"][m as usize - 1]
            )
        }),
        table(header, |u, i, m, d| {
            format!("{u},{i},4,{d}-{}-01", month(m))
        }),
        table(header, |u, i, m, d| {
            format!("{u},{i},4,\"{} {d}, 2001\"", month(m))
        }),
    ];
    let expected = fingerprint(clean());
    for text in tables {
        assert_eq!(fingerprint(&text), expected, "{text}");
        for (way, bytes) in ways_to_save(&text) {
            assert_eq!(fingerprint(bytes), expected, "{way}: {text}");
        }
    }
    assert_ne!(fingerprint(clean().replace("003001", "001001")), expected);
}

#[test]
fn without_timestamps_the_last_row_is_held_out_with_a_warning() {
    let ratings = load(table("user,item\n", |u, i, _, _| format!("{u},{i}"))).unwrap();
    assert_eq!(held_out(&ratings), [3, 4]);
    assert!(ratings.warnings()[0].message.contains("no timestamps"));
}

#[test]
fn book_crossing_and_lists_of_items_read_as_their_pairs() {
    let lists = "1 10 20 30 40 50\n2 30 60 10 70\n3 20 80\n";
    let pairs = |write: fn(&str, &str) -> String| -> String {
        let rows = lists.lines().filter_map(|line| line.split_once(' '));
        rows.flat_map(|(user, items)| items.split(' ').map(move |item| write(user, item)))
            .collect()
    };
    let expected = fingerprint(pairs(|user, item| format!("{user},{item}\n")));
    let books = pairs(|user, item| format!("\"{user}\";\"0{item}X\";\"0\"\n"));
    assert_eq!(
        fingerprint(format!("\"User-ID\";\"ISBN\";\"Book-Rating\"\n{books}")),
        expected
    );
    let folder = folder_of(&[("train.txt", lists), ("test.txt", "1 80\n")]);
    let ratings = Ratings::load(folder.path(), 2).unwrap();
    assert_eq!(ratings.describe().fingerprint, expected);
    assert!(
        ratings.warnings()[0]
            .message
            .contains("test.txt is not read")
    );
}

#[test]
fn an_unknown_header_is_not_taken_for_a_title() {
    for header in [
        "Film,Benutzer,Note,Zeit\n",
        "user_id,song_id,album_id,time\n",
    ] {
        let rows = table(header, |u, i, m, d| format!("{i},{u},3,{m}{d:02}"));
        assert_refused(load(rows), &["line 1", "which column is the user"]);
    }
}

#[test]
fn a_bad_row_is_named_with_its_cause() {
    for (row, cause) in [
        ("7,60", "rating (column 3) is missing"),
        ("7,,4,1", "item (column 2) is missing"),
        ("7,60,n/a,1", "\"n/a\" is not a number"),
        ("7,60,NaN,1", "\"NaN\" is not a number"),
        ("7,60,4,5,1", "5 fields in a table of 4"),
        ("7,60,4,yesterday", "neither a number nor a date"),
        ("7,60,4,2001-02-30", "neither a number nor a date"),
        ("7,60,4,01/02/2001", "day or the month first"),
        ("7,\"60,4,1", "never closed"),
        ("Total,170,24.5,7000", "totals"),
    ] {
        assert_refused(load(clean() + row), &["ratings.csv, line 9", cause]);
    }
    let mixed = clean() + "7,60,4,13/01/2001\n7,70,4,01/13/2001";
    assert_refused(load(mixed), &["line 10", "another order"]);
    assert_refused(
        load("881250949\t3\t242\t196\n"),
        &["line 1", "add a header"],
    );
    assert_refused(load("1\n1\t2\t3\t4\n"), &["line 1", "incomplete"]);
}

#[test]
fn a_file_without_usable_ratings_is_refused() {
    assert_refused(load(""), &["empty"]);
    assert_refused(load("userId,movieId\n"), &["no ratings"]);
    assert_refused(load("movieId,title\n1,Heat\n"), &["line 1", "no ratings"]);
    assert_refused(load("1,1,5,1\n"), &["no user has 2", "--min-ratings"]);
    assert_refused(load("1,1,5,1\n1,2,5,2\n"), &["left unrated"]);
}

#[test]
fn a_folder_must_hold_one_set() {
    let folder = folder_of(&[("Ratings.CSV", clean()), ("._ratings.csv", String::new())]);
    assert_eq!(Ratings::load(folder.path(), 2).unwrap().users(), 2);
    let folder = folder_of(&[("ratings.csv", clean()), ("u.data", clean())]);
    assert_refused(Ratings::load(folder.path(), 2), &["ratings.csv and u.data"]);
    let folder = folder_of(&[("movies.csv", "")]);
    assert_refused(Ratings::load(folder.path(), 2), &["holds no u.data"]);
}

#[test]
fn the_papers_layout_keeps_its_split_and_negatives() {
    let load = |negatives: &str| {
        let folder = folder_of(&[
            ("m.train.rating", "0\t0\t5\t9\n1\t1\t5\t9\n0\t1\t5\t9\n"),
            ("m.test.rating", "0\t2\t5\t1\n1\t0\t5\t1\n"),
            ("m.test.negative", negatives),
        ]);
        Ratings::load(&folder.path().join("m.test.rating"), 20)
    };
    let ratings = load("(0,2)\t3\t4\r\n(1,0)\t4\t2\r\n").unwrap();
    assert_eq!(ratings.describe().source, "m (NCF split)");
    assert_eq!(ratings.items(), 5);
    assert_eq!(positives(&ratings), [(0, 0), (0, 1), (1, 1)]);
    let candidates = ratings.candidates(100, Seed::new(0));
    assert_eq!(candidates.get(0), (0, &[2, 3, 4][..]));
    assert_eq!(candidates.get(1), (1, &[0, 4, 2][..]));

    assert_refused(load("(0,2)\t3\n"), &["m.test.negative", "1 of the 2 users"]);
    assert_refused(load("(0,2)\t3\n(1,1)\t3\n"), &["line 2", "one split"]);
    assert_refused(load("(0,2)\t3\t4\n(1,0)\t4"), &["2 negatives and others 1"]);
    let folder = folder_of(&[("train.rating", "0\t0\t5\t9\n")]);
    assert_refused(Ratings::load(folder.path(), 2), &["test.rating", "missing"]);
}

#[test]
fn movielens_has_its_published_counts() {
    // Users, items and ratings as each set's README gives them; the last two are parts.
    for (name, users, items, count) in [
        ("ml-100k", 943, Some(1682), 100_000),
        ("ml-latest-small", 610, Some(9724), 100_836),
        ("ml-1m", 330, None, 49_856),
        ("ncf", 189, None, 26_534 + 189),
    ] {
        let Some(folder) = real_data(&format!("movielens/{name}")) else {
            return;
        };
        let ratings = Ratings::load(&folder, 20).unwrap();
        assert_eq!(ratings.users(), users, "{name}");
        assert!(items.is_none_or(|items| items == ratings.items()), "{name}");
        assert_eq!(ratings.epoch_len(0) + held_out(&ratings).len(), count);
        assert_eq!(ratings.warnings(), [], "{name}");
    }
}

proptest! {
    #![proptest_config(crate::property_tests())]

    #[test]
    fn no_cell_panics_or_loses_a_row(cell in "[0-9/.:, \"aApPmT+é-]{0,22}", column in 0..4usize) {
        let mut row = ["7", "60", "4", "1"];
        row[column] = &cell;
        if let Ok(ratings) = load(clean() + &row.join(",")) {
            let kept = ratings.epoch_len(0) + ratings.users();
            prop_assert_eq!(kept as u64 + ratings.describe().skipped, 8);
        }
    }
}
