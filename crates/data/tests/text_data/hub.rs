use crate::{assert_refused, folder_of};
use burnmark_core::testing::server::{Answer, Mishap, Server};
use burnmark_data::hub::{Settings, Source};
use std::{fs, ops::Deref, path::PathBuf};
use tempfile::TempDir;

/// As `sha256sum` gives it for `weights`.
const WEIGHTS_HASH: &str = "9a129038d9a00aed0cf6a7ea059ca50a813449061ab87848cf1a13eafdf33b2c";
/// As `git hash-object` gives it for `{}`.
const CONFIG_HASH: &str = "9e26dfeeb6e641a33dae4961196235bdb965b21b";

/// A hub on this machine with one model, `org/model`, formerly `model`, at commit `c0ffee`.
struct Hub {
    server: Server,
    home: TempDir,
}

impl Deref for Hub {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Hub {
    fn start() -> Self {
        Self {
            server: Server::start(answer),
            home: tempfile::tempdir().unwrap(),
        }
    }

    /// With `config.json` in the cache, and an empty log.
    fn with_config() -> Self {
        let hub = Self::start();
        hub.model().file("config.json").unwrap();
        hub.take_requests();
        hub
    }

    fn source(&self, id: &str, variables: &[(&str, &str)]) -> Source {
        let usual = [
            ("HF_ENDPOINT", self.address.as_str()),
            ("HF_HOME", self.home.path().to_str().unwrap()),
            ("HF_HUB_DOWNLOAD_TIMEOUT", "2"),
        ];
        let all = [variables, &usual].concat();
        let lookup = |name: &str| Some(all.iter().find(|(key, _)| *key == name)?.1.to_owned());
        Source::find_with(id, Settings::from_variables(lookup)).unwrap()
    }

    fn model(&self) -> Source {
        self.source("org/model", &[])
    }

    fn cache(&self) -> PathBuf {
        self.home.path().join("hub/models--org--model")
    }

    fn weights(&self) -> burnmark_core::Result<String> {
        let path = self.model().file("model.safetensors")?;
        Ok(fs::read_to_string(path).unwrap())
    }

    fn assert_nothing_cached(&self) {
        assert_eq!(fs::read_dir(self.cache().join("blobs")).unwrap().count(), 0);
        assert!(!self.cache().join("snapshots").exists());
    }
}

fn answer(path: &str, is_head: bool, address: &str) -> Answer {
    let known = |more: String| format!("x-repo-commit: c0ffee\r\n{more}\r\n");
    let elsewhere = address.replace("127.0.0.1", "localhost");
    let (status, headers, body) = match path.split('/').collect::<Vec<_>>()[1..] {
        ["model", ..] => (307, format!("location: /org{path}\r\n"), ""),
        ["moved", ..] => (
            308,
            format!("location: {elsewhere}{}\r\n", path.replace("moved", "org")),
            "",
        ),
        ["org", "model", "resolve", "main" | "c0ffee", file] => match file {
            "config.json" => (200, known(format!("etag: W/\"{CONFIG_HASH}\"")), "{}"),
            "unsummed.bin" => (200, known("etag: \"cc\"".into()), "no checksum at all"),
            "model.safetensors" if is_head => {
                let link = format!("x-linked-etag: \"{WEIGHTS_HASH}\"\r\nx-linked-size: 7");
                (
                    302,
                    known(format!("location: {address}/store\r\n{link}")),
                    "",
                )
            }
            "model.safetensors" => (200, String::new(), "weights"),
            _ => (404, known("x-error-code: EntryNotFound".into()), ""),
        },
        ["bare", ..] => (
            302,
            format!(
                "location: {}{}\r\n",
                &address[5..],
                path.replace("bare", "org")
            ),
            "",
        ),
        ["portal", ..] => (200, String::new(), "<html>"),
        _ => (401, String::new(), ""),
    };
    (status, headers, body.into())
}

#[test]
fn files_land_in_hugging_faces_cache_and_are_not_asked_for_again() {
    let hub = Hub::start();
    let fetch = || {
        let source = hub.source("org/model", &[("HF_TOKEN", "made-up")]);
        let folder = source.folder_with(&["config.json", "model.safetensors"]);
        assert_eq!(source.optional_file("tokenizer.json").unwrap(), None);
        folder.unwrap()
    };
    assert_eq!(fetch(), hub.cache().join("snapshots/c0ffee"));
    for (file, content) in [
        ("refs/main", "c0ffee"),
        (&format!("blobs/{WEIGHTS_HASH}"), "weights"),
        ("snapshots/c0ffee/model.safetensors", "weights"),
        ("snapshots/c0ffee/config.json", "{}"),
    ] {
        assert_eq!(fs::read_to_string(hub.cache().join(file)).unwrap(), content);
    }
    let requests = hub.take_requests();
    assert!(requests[0].contains("Bearer made-up"));
    assert!(
        requests[2].contains("/resolve/c0ffee/"),
        "one commit serves all files"
    );
    fetch();
    assert!(hub.take_requests().is_empty());
}

#[test]
fn redirects_are_followed_and_the_token_stays_with_the_hub() {
    for (id, with_token) in [("model", 4), ("moved/model", 2), ("bare/model", 4)] {
        let hub = Hub::start();
        let path = hub
            .source(id, &[("HF_TOKEN", "made-up")])
            .file("config.json");
        assert_eq!(fs::read(path.unwrap()).unwrap(), b"{}");
        let requests = hub.take_requests().join("\n");
        assert_eq!(requests.matches("made-up").count(), with_token);
    }
}

#[test]
fn a_download_outlasts_limits_failures_and_stalls() {
    use Mishap::*;
    let hub = Hub::start();
    hub.suffer(&[
        Status(429),
        HangUp,
        Status(502),
        None,
        Status(503),
        Cut,
        Status(404),
        Stall,
    ]);
    assert_eq!(hub.weights().unwrap(), "weights");
    assert!(hub.take_requests()[8].contains("range: bytes=4-"));

    for mishaps in [
        &[None, Cut, IgnoreRange][..],
        &[None, WrongTail, Cut, Cut],
        &[None, Flood],
    ] {
        let hub = Hub::start();
        hub.suffer(mishaps);
        assert_eq!(hub.weights().unwrap(), "weights");
    }
    // More breaks than there are attempts, each after some progress.
    hub.suffer(&[&[None][..], &[Cut; 8]].concat());
    let path = hub.model().file("unsummed.bin").unwrap();
    assert_eq!(fs::read(path).unwrap(), b"no checksum at all");
}

#[test]
fn wrong_content_is_never_cached() {
    for (file, mishap, cause) in [
        ("model.safetensors", Mishap::WrongTail, "checksum"),
        ("config.json", Mishap::WrongTail, "checksum"),
        ("unsummed.bin", Mishap::Flood, "size"),
    ] {
        let hub = Hub::start();
        hub.suffer(&[Mishap::None, mishap, mishap, mishap]);
        assert_refused(hub.model().file(file), &[file, "org/model", cause]);
        hub.assert_nothing_cached();
    }
}

#[test]
fn a_later_run_resumes_only_what_a_checksum_can_confirm() {
    let broken_off = |file| {
        let hub = Hub::start();
        hub.suffer(&[&[Mishap::None, Mishap::Cut][..], &[Mishap::Status(503); 5]].concat());
        assert_refused(hub.model().file(file), &["503", "try later"]);
        hub
    };
    broken_off("unsummed.bin").assert_nothing_cached();
    let hub = broken_off("model.safetensors");
    assert!(!hub.cache().join("snapshots").exists());
    assert_eq!(hub.weights().unwrap(), "weights");
    assert!(
        hub.take_requests()
            .pop()
            .unwrap()
            .contains("range: bytes=2-")
    );

    let hub = broken_off("model.safetensors");
    for name in [WEIGHTS_HASH.into(), format!("{WEIGHTS_HASH}.partial")] {
        fs::write(hub.cache().join("blobs").join(name), "XX").unwrap();
    }
    assert_eq!(hub.weights().unwrap(), "weights");
}

#[test]
fn a_passing_404_is_not_remembered() {
    let hub = Hub::with_config();
    let optional = || hub.model().optional_file("model.safetensors").unwrap();
    hub.suffer(&[Mishap::Status(404); 2]);
    assert_eq!(optional(), None);
    assert!(!hub.cache().join(".no_exist").exists());
    hub.suffer(&[Mishap::Status(404)]);
    assert!(optional().is_some());

    let note = hub.cache().join(".no_exist/c0ffee/unsummed.bin");
    fs::create_dir_all(note.parent().unwrap()).unwrap();
    fs::write(&note, "").unwrap();
    hub.model().file("unsummed.bin").unwrap();
    assert!(!note.exists());
}

#[test]
fn the_schemes_own_proxy_comes_before_all_proxy() {
    let [hub, own, general] = [(); 3].map(|()| Hub::start());
    let endpoint = hub.address.replace("http:", "https:");
    let variables = [
        ("HF_ENDPOINT", endpoint.as_str()),
        ("ALL_PROXY", &general.address),
        ("HTTPS_PROXY", &own.address),
    ];
    // These proxies turn every tunnel down.
    assert_refused(
        hub.source("org/model", &variables).file("config.json"),
        &["proxy"],
    );
    assert!(own.take_requests()[0].starts_with("CONNECT"));
    let exempt = [variables[1], ("NO_PROXY", "localhost, 127.0.0.1")];
    hub.source("org/model", &exempt)
        .file("config.json")
        .unwrap();
    assert!(general.take_requests().is_empty());
}

#[test]
fn a_cached_model_needs_no_network() {
    let hub = Hub::with_config();
    let offline = hub.source("org/model", &[("HF_HUB_OFFLINE", "1")]);
    assert!(
        offline
            .file("config.json")
            .unwrap()
            .starts_with(hub.cache())
    );
    assert_refused(offline.file("model.safetensors"), &["HF_HUB_OFFLINE"]);
    assert!(hub.take_requests().is_empty());

    let proxy = Hub::start();
    let cut_off = hub.source("org/model", &[("ALL_PROXY", &proxy.address)]);
    assert_eq!(cut_off.optional_file("tokenizer.json").unwrap(), None);
    assert_refused(cut_off.file("model.safetensors"), &["cannot be reached"]);
}

#[test]
fn what_cannot_be_found_gets_a_remedy() {
    let hub = Hub::start();
    let config = |id| hub.source(id, &[]).file("config.json");
    assert_refused(config("org/typo"), &["org/typo", "spelling", "HF_TOKEN"]);
    assert_refused(config("portal/page"), &["HF_ENDPOINT"]);
    assert_refused(Source::find("./no/such/folder"), &["no such folder"]);
    let folder = folder_of(&[("pytorch_model.bin", "")]);
    let source = hub.source(folder.path().to_str().unwrap(), &[]);
    assert_refused(
        source.file("model.safetensors"),
        &["has no model.safetensors"],
    );
}
