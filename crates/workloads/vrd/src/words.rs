//! A fixed vector for each class of object.

use burnmark_core::{Error, Result, random::Seed, record::Warning};
use burnmark_data::{relations::Relations, vectors::Vectors};
use burnmark_harness::Run;
use rand::RngExt;
use std::path::Path;

const USUAL_FILE: &str = "object_vectors.txt";
pub const USUAL_WIDTH: usize = 300;

/// A name of several words takes the vector of `those_words`, or else the mean of theirs.
pub fn class_vectors(
    relations: &Relations,
    path: Option<&Path>,
    run: &mut Run,
) -> Result<Vec<Vec<f32>>> {
    let names = Vec::from_iter(relations.classes.iter().map(|it| it.to_lowercase()));
    let usual = relations
        .folder
        .ancestors()
        .take(2)
        .map(|it| it.join(USUAL_FILE));
    let mut usual = usual.filter(|it| relations.folder.is_dir() && it.is_file());
    let Some(path) = path.map(Path::to_owned).or_else(|| usual.next()) else {
        if relations.folder.is_dir() {
            run.tell("the classes get random vectors; give --vectors for ones with meaning");
        }
        return Ok(names.iter().map(|name| random(name, USUAL_WIDTH)).collect());
    };
    let joined = |name: &str| name.replace(' ', "_");
    let mut asked = Vec::from_iter(
        names
            .iter()
            .flat_map(|name| name.split(' ').map(String::from).chain([joined(name)])),
    );
    asked.sort();
    asked.dedup();
    let vectors = Vectors::read(&path, &asked)?;
    let row = |word: &str| {
        vectors.rows[asked.binary_search_by(|it| it.as_str().cmp(word)).ok()?].as_ref()
    };
    let mean = |name: &str| {
        let rows: Vec<_> = name.split(' ').map(row).collect::<Option<_>>()?;
        Some(
            (0..vectors.width)
                .map(|at| rows.iter().map(|it| it[at]).sum::<f32>() / rows.len() as f32)
                .collect(),
        )
    };
    let found = Vec::from_iter(
        names
            .iter()
            .map(|name| row(&joined(name)).cloned().or_else(|| mean(name))),
    );
    let missing = Vec::from_iter(
        names
            .iter()
            .zip(&found)
            .filter(|it| it.1.is_none())
            .map(|it| it.0),
    );
    if missing.len() == names.len() {
        return Err(Error::input(
            &path,
            "it has none of the classes' names; give vectors of their language",
        ));
    } else if let [first, more @ ..] = &missing[..] {
        let message = format!(
            "{first:?} and {} more classes have no vector, and get random ones",
            more.len()
        );
        run.warn(Warning::new(message, "give --vectors that have them"));
    }
    Ok(names
        .iter()
        .zip(found)
        .map(|(name, it)| it.unwrap_or_else(|| random(name, vectors.width)))
        .collect())
}

/// It depends on the name alone, so saved weights meet it again under any seed.
fn random(name: &str, width: usize) -> Vec<f32> {
    let mut random = Seed::new(0).named(name).generator();
    (0..width).map(|_| random.random_range(-0.2..0.2)).collect()
}
