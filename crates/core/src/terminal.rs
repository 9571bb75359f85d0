//! Lines for the person who is watching.

use std::{
    fmt::Display,
    io::{self, Write},
};

/// Writes to standard error. A run goes on even if nobody is there to read it.
pub fn tell(line: impl Display) {
    writeln!(io::stderr(), "{}", printable(&line.to_string())).ok();
}

/// Spells out the control characters in a file's or a model's name, which a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() && !matches!(character, '\n' | '\t') {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}
