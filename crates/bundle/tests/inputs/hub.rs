//! `--data hf:`, from a hub on this machine.

use crate::{COLOURS, NCF, PERFECT, Project, SENTIMENT, assert_scores};
use burnmark_core::testing::{
    Finished,
    server::{Mishap, Server},
};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fs};

/// A hub with the data set `org/set`, which has this card, and under these names the project's files.
fn hub(project: &Project, card: Value, files: &[(&str, &str)]) -> Server {
    let siblings = Vec::from_iter(files.iter().map(|(name, _)| json!({"rfilename": name})));
    let listing = json!({"sha": "c0ffee", "siblings": siblings, "cardData": card});
    let content = |&(name, file): &(&str, &str)| {
        let address = format!("/datasets/org/set/resolve/c0ffee/{name}");
        (address, fs::read(project.path(file)).unwrap())
    };
    let mut pages = BTreeMap::from_iter(files.iter().map(content));
    pages.insert("/api/datasets/org/set".into(), listing.to_string().into());
    Server::start(move |path, _, _| {
        let Some(number) = pages.keys().position(|known| known == path) else {
            return (404, String::new(), Vec::new());
        };
        let headers = format!("x-repo-commit: c0ffee\r\netag: \"file{number}\"\r\n");
        (200, headers, pages[path].clone())
    })
}

fn run(project: &Project, hub: &Server, line: &str) -> Finished {
    let mut command = project.command(line);
    command
        .env("HF_ENDPOINT", &hub.address)
        .env("no_proxy", "*");
    command.env("HF_HUB_DOWNLOAD_TIMEOUT", "2");
    Finished::run(command.env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"))
}

#[test]
fn a_configuration_is_downloaded_once_and_read_from_all_its_shards() {
    let project = Project::new();
    let config = |name: &str| {
        let files = json!([{"split": "validation", "path": format!("{name}/validation-*")}]);
        json!({"config_name": name, "data_files": files})
    };
    let card = json!({"license": ["mit"], "configs": [config("sst2"), config("rte")]});
    let shard = "sentiment/validation-00000-of-00001.parquet";
    let files = [
        ("sst2/validation-00000-of-00002.parquet", shard),
        ("sst2/validation-00001-of-00002.parquet", shard),
        (
            "rte/validation-00000-of-00001.csv",
            "glue/rte/validation.csv",
        ),
    ];
    let hub = hub(&project, card, &files);
    let score = |name: &str| run(&project, &hub, &format!("{SENTIMENT} --data {name}"));
    score("hf:org/set").assert_refused(2, &["sst2, rte", "hf:OWNER/NAME/CONFIG"]);
    score("hf:org/typo").assert_refused(2, &["404", "spelling"]);
    score("hf:set").assert_refused(2, &["hf:OWNER/NAME"]);
    assert_eq!(score("hf:org/set/rte").ok().settings["task"], "RTE");

    hub.suffer(&[Mishap::Status(429), Mishap::Cut, Mishap::HangUp]);
    let first = score("hf:org/set/sst2");
    assert_scores(&first.ok(), 24, PERFECT);
    assert!(first.stderr().contains("its licence is mit"));
    hub.take_requests();
    assert_scores(&score("hf:org/set/sst2").ok(), 24, PERFECT);
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn a_set_without_a_card_is_split_by_its_files_names_for_every_workload() {
    let squad = "squad --mode eval --model models/spans --seq-length 128";
    let pretrain = "bert-pretrain --model models/untrained --seq-length 64 --updates 1";
    for (line, name, file) in [
        (NCF, "ratings.csv.gz", "ratings/ratings.csv.gz"),
        (COLOURS, "data/test.parquet", "images/validation.parquet"),
        (SENTIMENT, "my_dev.jsonl", "sentiment/validation.jsonl"),
        (squad, "dev.json", "squad/flat.json"),
        (pretrain, "train.jsonl", "corpus/json/AA/wiki_00"),
    ] {
        let project = Project::new();
        let hub = hub(&project, Value::Null, &[(name, file), ("README.md", file)]);
        let record = run(&project, &hub, &format!("{line} --data hf:org/set")).ok();
        let local = project.run(&format!("{line} --data {file}")).ok();
        assert_eq!(record.best.unwrap().metrics, local.best.unwrap().metrics);
    }
}

#[test]
fn a_set_that_is_unclear_or_needs_its_script_is_refused() {
    let (project, file) = (Project::new(), "sentiment/text.csv");
    for (files, cause) in [
        (&[("set.py", file)][..], "loading script"),
        (&[("../dev.csv", file)], "no data file"),
        (&[("en/dev.csv", file), ("de/dev.csv", file)], "together"),
    ] {
        let hub = hub(&project, Value::Null, files);
        let line = format!("{SENTIMENT} --data hf:org/set");
        run(&project, &hub, &line).assert_refused(2, &[cause]);
    }
}
