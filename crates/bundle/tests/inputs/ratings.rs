//! Ratings.

use crate::{NCF, Project, assert_warns};

#[test]
fn archives_and_other_headers_train_as_the_clean_file() {
    let project = Project::new();
    let clean = project.read("ratings/clean.csv");
    let numbered = clean.replace("userId,movieId,rating,timestamp", "0,1,2,3");
    project.write("numbered.csv", numbered);
    let others = [
        "ratings/ml-latest-small.zip",
        "ratings/ratings.csv.gz",
        "ratings/item-first.inter",
        "ratings/no-rating.inter",
        "ratings/usual-order.inter",
        "ratings/indexed-anime.csv",
        "numbered.csv",
    ];
    let data = (project
        .assert_read_as(NCF, "ratings/clean.csv", &others)
        .data)
        .unwrap();
    assert_eq!(
        [data.train_examples, data.eval_examples],
        [Some(840), Some(20)]
    );
    let numbered = project.run(&format!("{NCF} --data numbered.csv"));
    assert_warns(&numbered.ok(), "line 1 was taken for pandas's");
}

#[test]
fn book_crossing_and_lists_of_items_train_as_their_pairs() {
    let project = Project::new();
    project.assert_read_as(NCF, "ratings/books.csv", &["ratings/BX-Book-Ratings.csv"]);
    project.assert_read_as(NCF, "ratings/pairs.csv", &["ratings/train.txt"]);
}
