//! Numbers as people read and type them.

use std::time::Duration;

/// Three significant digits, with thousands separated: `0.0123`, `12.3`, `123,000`.
pub fn figure(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return value.to_string();
    }
    let scientific = format!("{value:.2e}");
    let rounded: f64 = scientific.parse().unwrap_or(value);
    let exponent = rounded.abs().log10().floor();
    match exponent as i32 {
        3..15 if value > 0.0 => count(rounded as u64),
        -6..3 => format!("{rounded:.*}", (2.0 - exponent) as usize),
        _ => scientific,
    }
}

/// A whole number with thousands separated.
pub fn count(value: u64) -> String {
    match value / 1000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", count(thousands), value % 1000),
    }
}

/// A figure with an SI prefix from a million up, as its digits and the prefix.
pub fn scaled(value: f64) -> (String, &'static str) {
    let prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M")];
    // Compared a little low, so that what rounds to 1,000 takes the next prefix.
    let fitting = prefixes
        .into_iter()
        .find(|(size, _)| value >= size * 0.9995);
    let (size, prefix) = fitting.unwrap_or((1.0, ""));
    (figure(value / size), prefix)
}

/// Work a second, as its digits and its unit: `1.20 M` and `samples/s`, or `175` and `GFLOP/s`.
pub fn rate_parts(value: f64, unit: &str) -> (String, String) {
    match (scaled(value), unit) {
        ((digits, prefix), "flop") => (digits, format!("{prefix}FLOP/s")),
        ((digits, prefix), "bytes") => (digits, format!("{prefix}B/s")),
        ((digits, ""), _) => (digits, format!("{unit}/s")),
        ((digits, prefix), _) => (format!("{digits} {prefix}"), format!("{unit}/s")),
    }
}

pub fn rate(value: f64, unit: &str) -> String {
    let (digits, unit) = rate_parts(value, unit);
    format!("{digits} {unit}")
}

pub fn bytes(count: f64) -> String {
    const MIB: f64 = 1024.0 * 1024.0;
    if count < 999.5 * MIB {
        format!("{} MiB", figure(count / MIB))
    } else {
        format!("{} GiB", figure(count / MIB / 1024.0))
    }
}

pub fn milliseconds(value: f64) -> String {
    if value < 999.5 {
        format!("{} ms", figure(value))
    } else {
        format!("{} s", figure(value / 1000.0))
    }
}

pub fn ratio(value: f64) -> String {
    format!("{}×", figure(value))
}

pub fn percent(share: f64) -> String {
    let decimals = usize::from(share.abs() < 0.0995);
    format!("{:.decimals$}%", share * 100.0)
}

/// A length of time to the second: `45 s`, `3 min 20 s`, `2 h 5 min`.
pub fn duration(time: Duration) -> String {
    match time.as_secs_f64().round() as u64 {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

/// Reads seconds, or a time with units such as `90s`, `10m` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
    let time = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.trim().parse::<jiff::SignedDuration>().ok())
            .and_then(|signed| signed.try_into().ok()),
    };
    time.filter(|time| !time.is_zero() && *time <= LONGEST)
        .ok_or_else(|| "write a time above zero and under a year, such as 90s, 10m or 2h".into())
}

/// `1 run`, `2 runs`.
pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn range((low, high): (f64, f64)) -> String {
    format!("{} to {}", figure(low), figure(high))
}
