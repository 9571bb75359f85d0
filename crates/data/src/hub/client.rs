//! Asking the hub what a file is.

use super::{
    Settings,
    network::{self, Fault, Kind, header},
};
use burnmark_core::{Error, ErrorKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::fmt::Display;
use ureq::{
    Body,
    http::{Method, Response},
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// One version of a file on the hub.
pub(super) struct Remote {
    pub commit: String,
    pub etag: String,
    pub size: Option<u64>,
    pub url: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holds {
    Model,
    Data,
}

pub(super) struct Client<'a> {
    pub settings: &'a Settings,
    pub holds: Holds,
    pub id: &'a str,
    pub file: &'a str,
}

impl Client<'_> {
    /// `None` if the hub itself says that this revision lacks the file. Any other 404 is a fault.
    pub fn describe(&self, revision: &str) -> Result<Option<Remote>, Fault> {
        // Large files redirect to a store that does not know their commit, so the answer is taken
        // from the redirect itself.
        let is_answer = |response: &Response<Body>| {
            let leaves = header(response, "location").is_some_and(|to| !to.starts_with('/'));
            leaves && self.remote(response).is_some()
        };
        let url = self.url(revision);
        network::retry(self.settings, || {
            let response = network::request(self.settings, Method::HEAD, &url, 0, is_answer)?;
            let (status, endpoint) = (response.status(), &self.settings.endpoint);
            match status.as_u16() {
                200..=399 => self.remote(&response).map(Some).ok_or_else(|| {
                    Kind::Lasting.because(format!(
                        "{endpoint} does not answer as a model hub does; \
                         check HF_ENDPOINT and any proxy"
                    ))
                }),
                404 if header(&response, "x-error-code") == Some("EntryNotFound") => Ok(None),
                404 => Err(Kind::Unconfirmed.because(format!("the hub answered {status}"))),
                401 | 403 => Err(Kind::Lasting.because(format!(
                    "the hub answered {status}, and no folder has that name; check the \
                     spelling, and set HF_TOKEN if it is private or gated"
                ))),
                _ => Err(Fault::of_status(&response)),
            }
        })
    }

    fn remote(&self, response: &Response<Body>) -> Option<Remote> {
        let header = |name| header(response, name);
        let commit = header("x-repo-commit")?;
        let etag = header("x-linked-etag").or_else(|| header("etag"))?;
        let etag = etag.trim_start_matches("W/").trim_matches('"');
        let size = header("x-linked-size")
            .or_else(|| header("content-length").filter(|_| response.status().is_success()));
        (is_hash(commit) && is_hash(etag)).then(|| Remote {
            commit: commit.to_owned(),
            etag: etag.to_owned(),
            size: size.and_then(|size| size.parse().ok()),
            // By its commit, so that every part of a download is of one version.
            url: self.url(commit),
        })
    }

    fn url(&self, revision: &str) -> String {
        let endpoint = &self.settings.endpoint;
        let section = match self.holds {
            Holds::Model => "",
            Holds::Data => "/datasets",
        };
        let file = utf8_percent_encode(self.file, ESCAPED);
        format!("{endpoint}{section}/{}/resolve/{revision}/{file}", self.id)
    }

    pub fn failure(&self, cause: impl Display) -> Error {
        let message = format!("cannot get {} of {}: {cause}", self.file, self.id);
        Error::new(ErrorKind::Input, message)
    }
}

/// Commits and ETags become file names in the cache.
pub(super) fn is_hash(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}
