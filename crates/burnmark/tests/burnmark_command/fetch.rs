//! `burnmark fetch` and `run --fetch`, from a publisher on this machine.

use crate::sandbox::{Output, Sandbox};
use burnmark_core::testing::{
    server::{Mishap, Server},
    skip,
};
use burnmark_data::images::ImageData;
use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

const RATINGS: &str = "cache/burnmark/data/movielens/ml-100k";

/// A sandbox in which one set comes from a server of its own.
struct Publisher {
    sandbox: Sandbox,
    server: Server,
}

impl Publisher {
    /// The set is these files in a `.tar.gz`.
    fn of(set: &str, files: &[(String, Vec<u8>)]) -> Self {
        let sandbox = Sandbox::new();
        for (name, content) in files {
            sandbox.write(&format!("published/{name}"), content);
        }
        let mut tar = Command::new("tar");
        tar.args(["czf", "set.tgz", "published"]);
        Output::of(tar.current_dir(sandbox.path(""))).expect(0, &[]);
        let archive = fs::read(sandbox.path("set.tgz")).unwrap();
        let digest = ring::digest::digest(&ring::digest::SHA256, &archive);
        let sha256 = String::from_iter(digest.as_ref().iter().map(|it| format!("{it:02x}")));
        let bytes = archive.len();
        let server = Server::start(move |path, _, _| match path {
            "/files/moved.tgz" => (302, "location: set.tgz\r\n".into(), Vec::new()),
            "/files/set.tgz" => (200, String::new(), archive.clone()),
            _ => (403, String::new(), Vec::new()),
        });
        let url = format!("{}/files/set.tgz", server.address);
        let file = format!("{{ url = '{url}', bytes = {bytes}, sha256 = '{sha256}' }}");
        sandbox.write("sets.toml", format!("[{set}]\nfiles = [{file}]"));
        Self { sandbox, server }
    }

    /// Everybody rates the same few films, so that little training reaches the suite's target.
    fn of_ratings() -> Self {
        let popular = (0..100).flat_map(|user| (0..8).map(move |at| (user, (user + at) % 12)));
        let rare = (12..400).map(|item| (100, item));
        let rows = (popular.chain(rare).enumerate())
            .map(|(time, (user, item))| format!("{user}\t{item}\t5\t{time}\n"));
        Self::of(
            "ml-100k",
            &[("u.data".into(), String::from_iter(rows).into())],
        )
    }

    fn burnmark(&self, arguments: &str) -> Output {
        let mut command = self.sandbox.command(arguments);
        command
            .env("BURNMARK_SETS", "sets.toml")
            .env("no_proxy", "*");
        Output::of(command.env("HF_HUB_DOWNLOAD_TIMEOUT", "1"))
    }

    /// The files under the data folder that hold anything.
    fn kept(&self) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.sandbox.path("cache")).sort_by_file_name();
        let files = entries.into_iter().flatten().filter(|entry| {
            entry.file_type().is_file() && entry.metadata().is_ok_and(|it| it.len() > 0)
        });
        files
            .map(|it| it.file_name().display().to_string())
            .collect()
    }
}

#[test]
fn the_quality_suite_goes_from_nothing_to_its_target_over_a_bad_network() {
    use Mishap::*;
    let ncf = Path::new(env!("CARGO_BIN_EXE_burnmark")).with_file_name("ncf");
    if !ncf.exists() {
        assert!(std::env::var_os("CI").is_none(), "ncf is not built");
        return skip("ncf is not built");
    }
    let publisher = Publisher::of_ratings();
    let (sandbox, server) = (&publisher.sandbox, &publisher.server);
    symlink(ncf, sandbox.path("bin/ncf")).unwrap();
    let run = |more| publisher.burnmark(&format!("run QUALITY --only NCF,cpu --out out {more}"));
    run("").expect(3, &["add --fetch", "burnmark fetch ml-100k"]);
    assert_eq!(server.take_requests(), [""; 0]);

    server.suffer(&[
        Status(429),
        HangUp,
        Cut,
        Status(503),
        Stall,
        WrongTail,
        Flood,
        Status(404),
        Cut,
        IgnoreRange,
    ]);
    run("--fetch").expect(0, &["terms: Research use"]);
    assert_eq!(server.take_requests().len(), 10);
    assert_eq!(
        sandbox.read(&format!("{RATINGS}/u.data")),
        sandbox.read("published/u.data")
    );
    let reached = |record: &burnmark_core::record::Record| record.target.clone()?.reached_s;
    assert_eq!(sandbox.records().iter().filter_map(reached).count(), 2);

    let by_name = "--data ml-100k --backend cpu --steps 1 --no-check";
    Output::of(&mut sandbox.program("bin/ncf", by_name)).expect(0, &["data ml-100k"]);
}

#[test]
fn nothing_wrong_is_kept_and_a_later_run_goes_on() {
    let publisher = Publisher::of_ratings();
    let (sandbox, server) = (&publisher.sandbox, &publisher.server);
    let fetch = || publisher.burnmark("fetch ML100K");
    for (mishap, cause) in [(Mishap::WrongTail, "checksum"), (Mishap::Flood, "size")] {
        server.suffer(&[mishap; 3]);
        fetch().expect(2, &[cause, "BURNMARK_SETS"]);
        assert_eq!(publisher.kept(), [""; 0]);
    }
    server.suffer(&[&[Mishap::Cut][..], &[Mishap::Status(503); 5]].concat());
    fetch().expect(2, &["503"]);
    assert!(!sandbox.path(RATINGS).exists());

    server.take_requests();
    let folder = fetch().expect(0, &[]).stdout;
    assert_eq!(Path::new(folder.trim_end()), sandbox.path(RATINGS));
    assert!(server.take_requests()[0].contains("range: bytes="));
    assert_eq!(publisher.kept(), ["u.data"]);
    fetch().expect(0, &["already there"]);
    assert_eq!(server.take_requests(), [""; 0]);
}

#[test]
fn a_relative_redirect_is_followed() {
    let publisher = Publisher::of_ratings();
    let sets = publisher.sandbox.read("sets.toml");
    (publisher.sandbox).write("sets.toml", sets.replace("set.tgz", "moved.tgz"));
    publisher.burnmark("fetch ml-100k").expect(0, &[]);
    assert_eq!(publisher.kept(), ["u.data"]);
}

#[test]
fn cifars_subset_has_the_same_images_on_every_machine() {
    // A record's red plane holds its label, and its green plane the column.
    let record = |number: usize| {
        let label = (number % 10) as u8;
        let columns = (0..1024).map(|at| (at % 32) as u8);
        [vec![label; 1025], columns.collect(), vec![255; 1024]].concat()
    };
    let batch = Vec::from_iter((0..520).flat_map(record));
    let mut files =
        Vec::from_iter((1..=5).map(|it| (format!("data_batch_{it}.bin"), batch.clone())));
    files.push(("test_batch.bin".into(), batch));
    let names = "j\ni\nh\ng\nf\ne\nd\nc\nb\na\n\n";
    files.push(("batches.meta.txt".into(), names.into()));
    let publisher = Publisher::of("cifar10-small", &files);
    let folder = publisher.burnmark("fetch cifar10-small").expect(0, &[]);
    let folder = Path::new(folder.stdout.trim_end());

    let data = ImageData::open(folder, None).unwrap();
    let test = data.evaluation();
    assert_eq!([data.training().unwrap().len(), test.len()], [2500, 500]);
    assert_eq!(test.decode(0).unwrap().bytes[..6], [9, 0, 255, 9, 1, 255]);
    let is_left_out = |number: &usize| !folder.join(format!("test/j/{number:05}.png")).exists();
    // The two with the highest hashes, by the C library of xxHash.
    assert_eq!(
        Vec::from_iter((0..520).step_by(10).filter(is_left_out)),
        [50, 120]
    );
}

#[test]
fn the_photographs_are_thirty_of_each_class_of_the_validation_split() {
    let names =
        ["train/a", "val/a", "val/b"].map(|it| (0..32).map(move |at| format!("{it}/{at}.jpg")));
    let files = Vec::from_iter(names.into_iter().flatten().map(|name| (name, vec![1])));
    let publisher = Publisher::of("imagenet-sample", &files);
    publisher.burnmark("fetch imagenet-sample").expect(0, &[]);
    assert_eq!(publisher.kept().len(), 60);
    let class = publisher
        .sandbox
        .path("cache/burnmark/data/imagenet/sample/b");
    assert_eq!(fs::read_dir(class).unwrap().count(), 30);
}

#[test]
fn the_list_has_each_set_of_the_suites_and_mistakes_are_refused() {
    let publisher = Publisher::of_ratings();
    let list = publisher
        .burnmark("fetch --list")
        .expect(0, &["terms:"])
        .stdout;
    let suites = fs::read_dir(burnmark_core::testing::repository().join("bench-configs"));
    let suites = String::from_iter(
        suites
            .unwrap()
            .map(|it| fs::read_to_string(it.unwrap().path()).unwrap()),
    );
    let paths = Vec::from_iter(suites.split("\"$BURNMARK_DATA").skip(1));
    assert!(paths.len() > 4);
    for path in paths.iter().filter_map(|rest| rest.split('"').next()) {
        // docs/fetch.md names these two as sets that users bring.
        let is_brought = ["/rt-polaritydata", "/multi30k"].contains(&path);
        let is_listed = list.contains(&format!("burnmark/data{path} ("));
        assert!(is_listed != is_brought, "{path}");
    }
    (publisher.burnmark("fetch mnist")).expect(2, &["no data set \"mnist\"", "ml-100k"]);
    let sets = publisher.sandbox.read("sets.toml");
    for (key, cause) in [
        ("folder = '../elsewhere'", "inside the data folder"),
        ("checksum = 1", "unknown field"),
    ] {
        publisher
            .sandbox
            .write("sets.toml", format!("{sets}\n{key}"));
        (publisher.burnmark("fetch ml-100k")).expect(2, &["sets.toml", cause]);
    }
    assert_eq!(publisher.server.take_requests(), [""; 0]);
}
