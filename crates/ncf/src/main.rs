//! Neural collaborative filtering on MovieLens ratings.
fn main() {}
