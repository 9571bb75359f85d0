//! Timestamps as numbers or dates.

use crate::{table, text::quoted};
use jiff::{
    Timestamp,
    civil::{Date, Time},
    tz::Offset,
};

// A space stands for any mark between a date's parts, or for none.
const CERTAIN: &[&str] = &[
    "%Y %m %d", "%Y %b %d", "%Y %B %d", "%d %b %y", "%d %b %Y", "%d %B %y", "%d %B %Y", "%b %d %Y",
    "%b %d %y", "%B %d %Y", "%B %d %y",
];
const DAY_FIRST: &[&str] = &["%d %m %y", "%d %m %Y"];
const MONTH_FIRST: &[&str] = &["%m %d %y", "%m %d %Y"];
const CLOCKS: &[&str] = &[
    "%H:%M:%S%.f",
    "%H:%M",
    "%I:%M:%S%.f %p",
    "%I:%M %p",
    "%H:%M:%S%.f %p",
    "%H:%M %p",
];

/// One file's timestamps. One date such as 31/12/2001 decides the order of day and month for all.
#[derive(Default)]
pub(crate) struct Times {
    count: usize,
    is_day_first: Option<bool>,
    /// The places of dates that were read day first on trust, each with its other reading.
    undecided: Vec<(usize, f64)>,
    first_undecided: Option<(u64, String)>,
}

impl Times {
    /// The next row's time, in seconds since 1970.
    pub fn read(&mut self, text: &str, line: u64) -> Result<f64, String> {
        self.count += 1;
        if let Some(seconds) = table::number(text).or_else(|| text.parse().ok().map(seconds)) {
            return Ok(seconds);
        }
        // As parquet's timestamps come.
        if let Ok(instant) = Timestamp::strptime("%F %T%.f %:z", text) {
            return Ok(seconds(instant));
        }
        let unknown = || {
            format!(
                "the timestamp {} is neither a number nor a date; write seconds since 1970, \
                 or a date such as 2001-12-31 23:59:59",
                quoted(text)
            )
        };
        let (date, time) = date_and_time(text).ok_or_else(unknown)?;
        let read = |formats: &[&str]| {
            let mut dates = formats.iter().flat_map(|it| Date::strptime(it, &date));
            let date = dates.find(|date| date.year() >= 1000)?;
            (Offset::UTC.to_timestamp(date.to_datetime(time)).ok()).map(seconds)
        };
        // Nobody puts the month first between full stops.
        let dotted = text.trim_start_matches(char::is_numeric).starts_with('.');
        if let Some(time) = read(CERTAIN).or_else(|| read(DAY_FIRST).filter(|_| dotted)) {
            return Ok(time);
        }
        match (read(DAY_FIRST), read(MONTH_FIRST)) {
            (Some(day_first), Some(month_first)) => {
                if self.is_day_first != Some(true) && day_first != month_first {
                    self.undecided.push((self.count - 1, month_first));
                    (self.first_undecided).get_or_insert_with(|| (line, quoted(text)));
                }
                Ok(day_first)
            }
            (day_first, month_first) => {
                let time = day_first.or(month_first).ok_or_else(unknown)?;
                if *self.is_day_first.get_or_insert(day_first.is_some()) == day_first.is_some() {
                    return Ok(time);
                }
                Err(format!(
                    "the date {} has day and month in another order than earlier ones; \
                     write dates as 2001-12-31",
                    quoted(text)
                ))
            }
        }
    }

    /// The places and right times of the dates that turned out to have the month first, or else the
    /// line of one that nothing decides.
    pub fn corrections(self) -> Result<Vec<(usize, f64)>, (u64, String)> {
        match (self.is_day_first, self.first_undecided) {
            (Some(false), _) => Ok(self.undecided),
            (None, Some((line, date))) => Err((
                line,
                format!(
                    "no date in the file shows whether {date} has the day or the month first; \
                     write dates as 2001-12-31"
                ),
            )),
            _ => Ok(Vec::new()),
        }
    }
}

fn seconds(instant: Timestamp) -> f64 {
    instant.as_duration().as_secs_f64()
}

/// The date with spaces between its parts, and the time of day that may follow it.
fn date_and_time(text: &str) -> Option<(String, Time)> {
    let text = text.to_ascii_lowercase();
    let text = text.trim_end_matches("utc").trim_end_matches("gmt").trim();
    let before_clock = text.split_once(':').map(|(before, _)| before);
    let date = before_clock.map_or(text, |it| it.trim_end_matches(char::is_numeric));
    let time = match text[date.len()..].replace(',', ".").as_str() {
        "" => Time::midnight(),
        clock => CLOCKS
            .iter()
            .find_map(|it| Time::strptime(it, clock).ok())?,
    };
    let date = date
        .replace(['-', '/', '.', ','], " ")
        .replace("sept ", "sep ");
    Some((date.trim_end_matches(['t', ' ']).to_owned(), time))
}
