//! Where the hub and its cache are, from the variables that Hugging Face's own tools read.

use std::{fs, path::PathBuf, time::Duration};

/// How to reach the hub. It has no `Debug`, so that the token cannot end up in a log.
#[derive(Clone)]
pub struct Settings {
    pub(super) endpoint: String,
    pub(super) cache: PathBuf,
    pub(super) token: Option<String>,
    pub(super) offline: bool,
    pub(super) show_progress: bool,
    /// How long the server may stay silent.
    pub(super) timeout: Duration,
    pub(super) http_proxy: Option<String>,
    pub(super) https_proxy: Option<String>,
    pub(super) no_proxy: String,
}

impl Settings {
    pub(crate) fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Reads the `HF_*` and `*_PROXY` variables through `lookup`.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| lookup(name).filter(|value| !value.trim().is_empty());
        let is_set = |name| {
            let value = variable(name).unwrap_or_default().to_lowercase();
            ["1", "on", "yes", "true"].contains(&value.trim())
        };
        let user_home = std::env::home_dir().unwrap_or_default();
        let path = |name| {
            let value = variable(name)?;
            Some(match value.strip_prefix("~/") {
                Some(rest) => user_home.join(rest),
                None => PathBuf::from(value),
            })
        };
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(token_file).ok());
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|value| value.parse().ok());
        let first_of = |names: &[&str]| {
            let either_case = |name: &&str| variable(&name.to_lowercase()).or(variable(name));
            names.iter().find_map(either_case)
        };
        Self {
            endpoint: endpoint.trim().trim_end_matches('/').to_owned(),
            cache: (path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")))
                .unwrap_or_else(|| home.join("hub")),
            token: (token.map(|token| token.trim().to_owned()))
                .filter(|token| !token.is_empty() && !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            offline: is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE"),
            show_progress: !is_set("HF_HUB_DISABLE_PROGRESS_BARS"),
            timeout: Duration::from_secs(seconds.unwrap_or(30u32).max(1).into()),
            http_proxy: first_of(&["HTTP_PROXY", "ALL_PROXY"]),
            https_proxy: first_of(&["HTTPS_PROXY", "ALL_PROXY", "HTTP_PROXY"]),
            no_proxy: first_of(&["NO_PROXY"]).unwrap_or_default(),
        }
    }
}
