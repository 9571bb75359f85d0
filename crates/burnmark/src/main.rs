//! Runs suites, compares runs and writes reports.
fn main() {}
