//! Timestamps as numbers or dates. Only their order matters.

use crate::{fields, text::quoted};
use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    tz::Offset,
};

/// Which comes first in a date such as 01/02/2003.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// What a timestamp may mean, in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    Certain(f64),
    /// A date that exists in one order alone, and so shows the order of the file's other dates.
    Only(DateOrder, f64),
    Either {
        day_first: f64,
        month_first: f64,
    },
}

pub(super) fn read(text: &str) -> Result<Reading, String> {
    if let Some(seconds) = fields::number(text) {
        return Ok(Reading::Certain(seconds));
    }
    if let Ok(instant) = text.parse::<Timestamp>() {
        return Ok(Reading::Certain(instant.as_duration().as_secs_f64()));
    }
    local_date(text).ok_or_else(|| {
        format!(
            "the timestamp {} is neither a number nor a date; write seconds since 1970, \
             or a date such as 2001-12-31 23:59:59",
            quoted(text)
        )
    })
}

/// A date in three parts, with or without a time of day.
fn local_date(text: &str) -> Option<Reading> {
    let text = text.to_ascii_lowercase();
    let mut rest = text.as_str();
    let mut parts = [""; 3];
    for part in &mut parts {
        rest = rest.trim_start_matches(['-', '/', '.', ',', ' ']);
        let digits = rest.starts_with(|c: char| c.is_ascii_digit());
        let ends = |c: char| !c.is_ascii_alphanumeric() || c.is_ascii_digit() != digits;
        (*part, rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
    }
    let time = time_of_day(rest.trim_start_matches(['t', ',', ' ']))?;
    let seconds = |year: &str, month: &str, day: &str| {
        let date = Date::new(year_number(year)?, month_number(month)?, day.parse().ok()?).ok()?;
        let instant = Offset::UTC.to_timestamp(DateTime::from_parts(date, time));
        Some(instant.ok()?.as_duration().as_secs_f64())
    };
    let [first, second, third] = parts;
    if first.len() == 4 && first.parse::<u16>().is_ok() {
        return seconds(first, second, third).map(Reading::Certain);
    }
    let in_words = parts.iter().any(|part| part.parse::<u16>().is_err());
    match (seconds(third, second, first), seconds(third, first, second)) {
        (Some(day_first), _) if in_words || text.starts_with(&format!("{first}.")) => {
            Some(Reading::Certain(day_first))
        }
        (None, Some(month_first)) if in_words => Some(Reading::Certain(month_first)),
        (Some(one), Some(other)) if one == other => Some(Reading::Certain(one)),
        (Some(day_first), Some(month_first)) => Some(Reading::Either {
            day_first,
            month_first,
        }),
        (Some(seconds), None) => Some(Reading::Only(DateOrder::DayFirst, seconds)),
        (None, Some(seconds)) => Some(Reading::Only(DateOrder::MonthFirst, seconds)),
        (None, None) => None,
    }
}

/// Two digits mean 1969 to 2068, as in POSIX.
fn year_number(text: &str) -> Option<i16> {
    match (text.len(), text.parse().ok()?) {
        (2, year @ 69..) => Some(1900 + year),
        (2, year) => Some(2000 + year),
        (4, year) => Some(year),
        _ => None,
    }
}

fn month_number(text: &str) -> Option<i8> {
    const MONTHS: [&str; 12] = [
        "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
    ];
    let named = || (1..).zip(MONTHS).find(|(_, name)| text.starts_with(name));
    text.parse().ok().or_else(|| Some(named()?.0))
}

fn time_of_day(text: &str) -> Option<Time> {
    let text = text.trim_end_matches("utc").trim_end_matches("gmt").trim();
    if text.is_empty() {
        return Some(Time::midnight());
    }
    let (clock, half) = match (text.strip_suffix("am"), text.strip_suffix("pm")) {
        (Some(clock), _) => (clock, Some(0)),
        (_, Some(clock)) => (clock, Some(12)),
        _ => (text, None),
    };
    let mut parts = clock.trim().splitn(3, ':');
    let hour: i8 = parts.next()?.parse().ok()?;
    let minute = parts.next()?.parse().ok()?;
    let second = parts.next().map_or(Some(0.0), fields::number)?;
    let hour = half.map_or(hour, |half| hour % 12 + half);
    Time::new(hour, minute, second as i8, (second.fract() * 1e9) as i32).ok()
}
