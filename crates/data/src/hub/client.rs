//! The hub's two requests: what is this file, and its content.

use super::Settings;
use burnmark_core::{Error, ErrorKind, Result, files};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use std::{
    fmt::Display,
    io::{self, Read},
    path::Path,
};
use ureq::{
    Agent, Body,
    config::RedirectAuthHeaders,
    http::{Method, Request, Response},
    tls::{RootCerts, TlsConfig},
};

const MAX_REDIRECTS: u32 = 8;

/// One version of a file on the hub.
pub(super) struct Remote {
    pub commit: String,
    pub etag: String,
    size: Option<u64>,
    url: String,
}

pub(super) struct Client<'a> {
    pub settings: &'a Settings,
    pub id: &'a str,
    pub file: &'a str,
}

impl Client<'_> {
    /// Asks about the file. `None` if the hub has no such file or model.
    pub fn describe(&self, revision: &str) -> Result<Option<Remote>> {
        let endpoint = &self.settings.endpoint;
        let first_url = format!("{endpoint}/{}/resolve/{revision}/{}", self.id, self.file);
        let mut url = first_url.clone();
        for _ in 0..MAX_REDIRECTS {
            let response = self.request(Method::HEAD, &url, 0)?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            let status = response.status();
            // A renamed model redirects within the hub. Large files redirect to a store that does
            // not know their commit, so the answer is taken from the redirect itself.
            if let Some(path) = header("location").filter(|path| path.starts_with('/')) {
                url = format!("{}{path}", origin(endpoint));
                continue;
            }
            match status.as_u16() {
                200..=399 => {}
                404 => return Ok(None),
                401 | 403 => {
                    return Err(self.failure(format!(
                        "the hub answered {status}, and no folder has that name; check the \
                         spelling, and set HF_TOKEN if the model is private or gated"
                    )));
                }
                _ => return Err(self.failure(format!("the hub answered {status}; try later"))),
            }
            let etag = header("x-linked-etag").or_else(|| header("etag"));
            let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
            let size = header("x-linked-size")
                .or_else(|| header("content-length").filter(|_| status.is_success()));
            return match (header("x-repo-commit"), etag) {
                (Some(commit), Some(etag)) if is_hash(commit) && is_hash(etag) => Ok(Some(Remote {
                    commit: commit.to_owned(),
                    etag: etag.to_owned(),
                    size: size.and_then(|size| size.parse().ok()),
                    url: first_url,
                })),
                _ => Err(self.failure(format!(
                    "{endpoint} does not answer as a model hub does; check HF_ENDPOINT and any proxy"
                ))),
            };
        }
        Err(self.failure("the hub redirects in a circle; check HF_ENDPOINT"))
    }

    /// Writes the whole file to `path`, or nothing.
    pub fn download(&self, remote: &Remote, path: &Path) -> Result<()> {
        let response = self.request(Method::GET, &remote.url, MAX_REDIRECTS)?;
        if !response.status().is_success() {
            let status = response.status();
            return Err(self.failure(format!("the hub answered {status}; try later")));
        }
        let progress = self.progress(remote.size);
        let mut body = response.into_body().into_reader();
        let mut broken_off = None;
        let written = files::write_atomically_with(path, |file| {
            let mut buffer = vec![0; 1 << 16];
            let mut received = 0;
            let cause = loop {
                match body.read(&mut buffer) {
                    Ok(0) if remote.size.is_none_or(|size| size == received) => return Ok(()),
                    Ok(0) => break format!("{received} bytes are not the announced size"),
                    Ok(count) => {
                        file.write_all(&buffer[..count])?;
                        received += count as u64;
                        progress.set_position(received);
                    }
                    Err(cause) => break cause.to_string(),
                }
            };
            broken_off = Some(cause);
            Err(io::ErrorKind::UnexpectedEof.into())
        });
        progress.finish_and_clear();
        match broken_off {
            Some(cause) => Err(self.failure(format!("it broke off ({cause}); run again"))),
            None => written,
        }
    }

    fn request(&self, method: Method, url: &str, redirects: u32) -> Result<Response<Body>> {
        let timeout = Some(self.settings.timeout);
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange")]
        let cryptography = rustls::crypto::ring::default_provider();
        let certificates = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography.into());
        let config = Agent::config_builder()
            .tls_config(certificates.build())
            .user_agent(concat!("burnmark/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(redirects)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout);
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = &self.settings.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(()).map_err(ureq::Error::from);
        let response = request.and_then(|request| config.build().new_agent().run(request));
        response.map_err(|cause| {
            self.failure(format!(
                "{} cannot be reached ({cause}); check the network and HF_ENDPOINT, \
                 or name a folder that holds the model",
                self.settings.endpoint
            ))
        })
    }

    /// A line for logs, and a bar that draws itself on a terminal only.
    fn progress(&self, size: Option<u64>) -> ProgressBar {
        if !self.settings.show_progress {
            return ProgressBar::hidden();
        }
        let amount = size.map_or(String::new(), |size| format!(" ({})", HumanBytes(size)));
        eprintln!("downloading {} of {}{amount}", self.file, self.id);
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}");
        let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
        bar.with_style(style.expect("the template is valid"))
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

/// An address without its path.
fn origin(url: &str) -> &str {
    let path = url.match_indices('/').nth(2);
    path.map_or(url, |(at, _)| &url[..at])
}
