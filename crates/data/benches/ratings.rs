//! Loads a file the size of MovieLens 20M, and draws one epoch of it.

use burnmark_core::random::Seed;
use burnmark_data::ratings::Ratings;
use std::{
    fs::File,
    io::{BufWriter, Write},
    time::Instant,
};

const USERS: u64 = 138_493;
const ITEMS: u64 = 26_744;
const RATINGS: u64 = 20_000_263;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("ratings.csv");
    let mut file = BufWriter::new(File::create(&path)?);
    writeln!(file, "userId,movieId,rating,timestamp")?;
    // Users take turns and times are random, which costs more to sort than the real file does.
    for row in 0..RATINGS {
        let (user, turn) = (row % USERS, row / USERS);
        let item = (user * 7919 + turn * 181) % ITEMS;
        let time = 800_000_000 + Seed::new(row).bits() % 600_000_000;
        writeln!(file, "{user},{item},3.5,{time}")?;
    }
    file.flush()?;

    let start = Instant::now();
    let ratings = Ratings::load(&path, 20)?;
    println!("load {RATINGS} ratings: {:.1?}", start.elapsed());
    let start = Instant::now();
    let samples = ratings.epoch(4, Seed::new(0)).len();
    println!(
        "draw and shuffle {samples} samples: {:.1?}",
        start.elapsed()
    );
    Ok(())
}
