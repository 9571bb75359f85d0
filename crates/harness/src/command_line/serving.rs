//! The flags of `--mode serve`.

use super::values;
use burnmark_core::timing::serving::{Bound, parse_time};
use clap::{Arg, Args, Command};
use std::time::Duration;

/// The value of `--mode` that these flags go with.
pub const MODE: &str = "serve";
pub const HELP: &str = "Answer a stream of requests, and time each from its arrival";

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "With --mode serve", about = None, long_about = None)]
pub struct ServingFlags {
    /// Requests a second, which arrive at random
    #[arg(long, value_name = "PER_S", value_parser = |text: &str| values::number(text, |it| (0.01..=1e9).contains(&it), "from 0.01 to 1e9"))]
    pub rate: Option<f64>,
    /// The longest that a request waits for its batch to fill, as in 2ms [default: 0]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub max_wait: Option<Duration>,
    /// Search for the highest rate that holds this, as in p99=20ms; with --rate, judge that rate
    #[arg(long, value_name = "BOUND")]
    pub latency_bound: Option<Bound>,
}

impl ServingFlags {
    pub const NAMES: [&str; 3] = ["rate", "max_wait", "latency_bound"];

    /// Whether a workload has the mode. One with a flag of these names keeps its own, and cannot serve.
    pub fn suit(own: &Command) -> bool {
        let serves = |flag: &Arg| {
            let mut values = flag.get_possible_values().into_iter();
            flag.get_id() == "mode"
                && values.any(|it| it.get_help().is_some_and(|help| help.to_string() == HELP))
        };
        let clashes = |flag: &Arg| {
            let long = flag.get_long().unwrap_or_default().replace('-', "_");
            Self::NAMES
                .iter()
                .any(|name| flag.get_id() == name || long == *name)
        };
        own.get_arguments().any(serves) && !own.get_arguments().any(clashes)
    }
}
