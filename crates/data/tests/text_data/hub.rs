use crate::{assert_refused, folder_of};
use burnmark_data::hub::{Settings, Source};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};
use tempfile::TempDir;

/// A hub on this machine with one model, `org/model`, formerly `model`, at commit `c0ffee`.
struct Hub {
    address: String,
    home: TempDir,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (log, store) = (requests.clone(), address.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                log.lock().unwrap().push(head.join("\n"));
                let (status, headers, body) = answer(head[0].split(' ').nth(1).unwrap(), &store);
                let body = if head[0].starts_with("HEAD") {
                    ""
                } else {
                    body
                };
                let reply = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n");
                stream.write_all((reply + body).as_bytes()).ok();
            }
        });
        let home = tempfile::tempdir().unwrap();
        Self {
            address,
            home,
            requests,
        }
    }

    fn source(&self, id: &str, variables: &[(&str, &str)]) -> Source {
        let home = self.home.path().to_str().unwrap();
        let all = [
            variables,
            &[("HF_ENDPOINT", &self.address), ("HF_HOME", home)],
        ]
        .concat();
        let lookup = |name: &str| Some(all.iter().find(|(key, _)| *key == name)?.1.to_owned());
        Source::find_with(id, Settings::from_variables(lookup)).unwrap()
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn answer(path: &str, store: &str) -> (u16, String, &'static str) {
    let known = |more: &str| format!("x-repo-commit: c0ffee\r\n{more}\r\n");
    let empty = "content-length: 0\r\n";
    match path.split('/').collect::<Vec<_>>()[1..] {
        ["model", ..] => (307, format!("location: /org{path}\r\n{empty}"), ""),
        ["org", "model", "resolve", "main" | "c0ffee", file] => match file {
            "config.json" => (200, known("etag: W/\"aa\"\r\ncontent-length: 2"), "{}"),
            "cut.bin" => (200, known("etag: \"cc\"\r\ncontent-length: 9"), "half"),
            "model.safetensors" => {
                let link = "x-linked-etag: \"bb\"\r\nx-linked-size: 7";
                (
                    302,
                    known(&format!("{empty}location: {store}/store\r\n{link}")),
                    "",
                )
            }
            _ => (404, empty.into(), ""),
        },
        ["store"] => (200, "content-length: 7\r\n".into(), "weights"),
        ["portal", ..] => (200, "content-length: 6\r\n".into(), "<html>"),
        _ => (401, empty.into(), ""),
    }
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
    let cache = hub.home.path().join("hub/models--org--model");
    assert_eq!(fetch(), cache.join("snapshots/c0ffee"));
    for (file, content) in [
        ("refs/main", "c0ffee"),
        ("blobs/bb", "weights"),
        ("snapshots/c0ffee/model.safetensors", "weights"),
        ("snapshots/c0ffee/config.json", "{}"),
    ] {
        assert_eq!(fs::read_to_string(cache.join(file)).unwrap(), content);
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
fn a_renamed_model_is_followed() {
    let hub = Hub::start();
    let path = hub.source("model", &[]).file("config.json").unwrap();
    assert_eq!(fs::read(path).unwrap(), b"{}");
}

#[test]
fn a_download_that_breaks_off_leaves_no_file() {
    let hub = Hub::start();
    let source = hub.source("org/model", &[]);
    assert_refused(
        source.file("cut.bin"),
        &["cut.bin of org/model", "broke off"],
    );
    let cache = hub.home.path().join("hub/models--org--model");
    assert_eq!(fs::read_dir(cache.join("blobs")).unwrap().count(), 0);
    assert!(!cache.join("snapshots").exists());
}

#[test]
fn offline_uses_the_cache_alone() {
    let hub = Hub::start();
    let cached = hub.source("org/model", &[]).file("config.json").unwrap();
    hub.take_requests();
    let offline = hub.source("org/model", &[("HF_HUB_OFFLINE", "1")]);
    assert_eq!(offline.file("config.json").unwrap(), cached);
    assert_refused(offline.file("model.safetensors"), &["HF_HUB_OFFLINE"]);
    assert!(hub.take_requests().is_empty());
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
