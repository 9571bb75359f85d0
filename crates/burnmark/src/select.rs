//! Picking cells by name, as `run --only` and `compare --in` do.

use crate::flags::{self, Flags};
use std::{fmt, str::FromStr};

/// Terms joined by commas, all of which must hold: `ncf,cuda,batch-size=256`.
#[derive(Clone, Debug)]
pub struct Selector {
    text: String,
    terms: Vec<(Option<String>, String)>,
}

impl Selector {
    /// A bare term matches the value of any flag.
    pub fn matches(&self, cell: &Flags) -> bool {
        self.terms.iter().all(|(wanted_flag, wanted)| {
            let in_flag = |flag: &String| wanted_flag.as_ref().is_none_or(|name| name == flag);
            let stated = cell
                .iter()
                .any(|(flag, value)| in_flag(flag) && value.eq_ignore_ascii_case(wanted));
            let implied = |flag: &str| !cell.contains_key(flag) && flags::is_default(flag, wanted);
            stated || implied(wanted_flag.as_deref().unwrap_or(flags::PRECISION))
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let term = |term: &str| match term.split_once('=') {
            Some((flag, value)) => (Some(flags::canonical(flag)), value.trim().to_owned()),
            None => (None, term.trim().to_owned()),
        };
        let terms: Vec<_> = text.split(',').map(term).collect();
        if terms.iter().any(|(_, value)| value.is_empty()) {
            return Err(
                "write names or FLAG=VALUE between commas, as in ncf,batch-size=256".into(),
            );
        }
        Ok(Self {
            text: text.to_owned(),
            terms,
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
