//! Requests over a network that fails now and then.

use super::Settings;
use burnmark_core::{terminal, units};
use std::{io, thread, time::Duration};
use ureq::{
    Agent, Body, Proxy, Timeout,
    http::{Method, Request, Response},
    tls::{RootCerts, TlsConfig},
};

const MAX_REDIRECTS: usize = 8;
/// Failures in a row after which a request is given up.
const ATTEMPTS: u32 = 5;
/// The longest `Retry-After` that is waited for. The hub limits rates over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// It broke off further on than before, so it does not count as an attempt.
    Advanced,
    Passing,
    /// The server said when to come back.
    Busy(Duration),
    /// No connection was made. That mostly means no network, so it gets one more attempt only.
    Unreachable,
    /// A 404 that may be a mirror's slip. It too gets one more attempt.
    Unconfirmed,
    Lasting,
}

pub(super) struct Fault {
    pub kind: Kind,
    /// With its remedy.
    pub cause: String,
}

impl Kind {
    pub fn because(self, cause: impl Into<String>) -> Fault {
        let cause = cause.into();
        Fault { kind: self, cause }
    }
}

impl Fault {
    pub fn of_status(response: &Response<Body>) -> Self {
        let wait = header(response, "retry-after").and_then(|seconds| seconds.parse().ok());
        let kind = match (response.status().as_u16(), wait.map(Duration::from_secs)) {
            (429 | 503, Some(wait)) if wait > LONGEST_WAIT => Kind::Lasting,
            (429 | 503, Some(wait)) => Kind::Busy(wait),
            (404 | 408 | 429 | 500.., _) => Kind::Passing,
            _ => Kind::Lasting,
        };
        kind.because(format!(
            "the server answered {}; try later",
            response.status()
        ))
    }
}

/// Repeats `attempt` while its faults may pass, with pauses that double.
pub(super) fn retry<T>(
    settings: &Settings,
    mut attempt: impl FnMut() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let first_pause = (settings.timeout / 30).min(Duration::from_secs(1));
    let mut failures = 0;
    loop {
        let fault = match attempt() {
            Ok(value) => return Ok(value),
            Err(fault) => fault,
        };
        failures = if fault.kind == Kind::Advanced {
            0
        } else {
            failures + 1
        };
        let pause = match fault.kind {
            Kind::Advanced => Duration::ZERO,
            Kind::Passing if failures < ATTEMPTS => first_pause * (1 << (failures - 1)),
            Kind::Busy(wait) if failures < ATTEMPTS => wait.max(first_pause),
            Kind::Unreachable | Kind::Unconfirmed if failures < 2 => first_pause / 4,
            _ => return Err(fault),
        };
        if settings.show_progress && pause > Duration::from_secs(1) {
            let cause = fault.cause.split(';').next().unwrap_or_default();
            terminal::tell(format_args!(
                "{cause}; trying again in {}",
                units::duration(pause)
            ));
        }
        thread::sleep(pause);
    }
}

/// Asks for `url` from byte `start` on, and follows redirects other than those that `is_answer`.
pub(super) fn request(
    settings: &Settings,
    method: Method,
    url: &str,
    start: u64,
    is_answer: impl Fn(&Response<Body>) -> bool,
) -> Result<Response<Body>, Fault> {
    let remedy = suspects(settings, url);
    let mut url = url.to_owned();
    for _ in 0..MAX_REDIRECTS {
        let mut request = Request::builder().method(&method).uri(&url);
        let is_hub = origin(&url) == origin(&settings.endpoint);
        if let Some(token) = settings.token.as_ref().filter(|_| is_hub) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let request = request.body(()).map_err(ureq::Error::from);
        let response = request.and_then(|request| agent(settings, &url)?.run(request));
        let response = response.map_err(|cause| unanswered(&url, &cause, remedy))?;
        let goes_on = response.status().is_redirection() && !is_answer(&response);
        url = match header(&response, "location").filter(|_| goes_on) {
            Some(location) => resolved(&url, location),
            None => return Ok(response),
        };
    }
    Err(Kind::Lasting.because(format!("the server redirects in a circle; check {remedy}")))
}

/// What a user can check when a request for `url` goes wrong.
pub(super) fn suspects(settings: &Settings, url: &str) -> &'static str {
    match origin(url) == origin(&settings.endpoint) {
        true => "HF_ENDPOINT and any proxy",
        false => "any proxy",
    }
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn agent(settings: &Settings, url: &str) -> Result<Agent, ureq::Error> {
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange")]
    let cryptography = rustls::crypto::ring::default_provider();
    let certificates = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(cryptography.into());
    let timeout = Some(settings.timeout);
    let config = Agent::config_builder()
        .tls_config(certificates.build())
        .proxy(proxy(settings, url)?)
        .user_agent(concat!("burnmark/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(timeout)
        .timeout_connect(timeout)
        .timeout_per_read(timeout);
    Ok(config.build().new_agent())
}

/// Chosen here, because ureq would let `ALL_PROXY` override `HTTPS_PROXY`.
fn proxy(settings: &Settings, url: &str) -> Result<Option<Proxy>, ureq::Error> {
    let address = match url.starts_with("https:") {
        true => &settings.https_proxy,
        false => &settings.http_proxy,
    };
    let Some(given) = address.as_deref().map(Proxy::new).transpose()? else {
        return Ok(None);
    };
    let mut proxy = Proxy::builder(given.protocol())
        .host(given.host())
        .port(given.port());
    if let Some(name) = given.username() {
        proxy = proxy
            .username(name)
            .password(given.password().unwrap_or_default());
    }
    let exempt = settings.no_proxy.split(',').map(str::trim);
    exempt
        .fold(proxy, |proxy, host| proxy.no_proxy(host))
        .build()
        .map(Some)
}

fn unanswered(url: &str, cause: &ureq::Error, suspects: &str) -> Fault {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
    let kind = match cause {
        ureq::Error::Timeout(Timeout::Resolve | Timeout::Connect) => Kind::Unreachable,
        ureq::Error::Timeout(_) | ureq::Error::Protocol(_) => Kind::Passing,
        ureq::Error::Io(cause) => match cause.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof => {
                Kind::Passing
            }
            _ => Kind::Unreachable,
        },
        _ => Kind::Unreachable,
    };
    kind.because(format!(
        "{} cannot be reached ({cause}); check the network, and {suspects}",
        origin(url)
    ))
}

/// Where a redirect from `url` leads.
fn resolved(url: &str, location: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or(url);
    let base = match () {
        () if location.starts_with("//") => url.split_inclusive(':').next().unwrap_or_default(),
        () if location.starts_with('/') => origin(url),
        () if location.starts_with("http:") || location.starts_with("https:") => "",
        () => url.trim_end_matches(|c| c != '/'),
    };
    format!("{base}{location}")
}

/// An address without its path.
fn origin(url: &str) -> &str {
    let path = url.match_indices('/').nth(2);
    path.map_or(url, |(at, _)| &url[..at])
}
