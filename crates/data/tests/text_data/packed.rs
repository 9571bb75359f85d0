use crate::{assert_refused, folder_of, saved};
use burnmark_data::{
    glue::{Files, Split},
    images::ImageData,
    packed::unpacked,
    ratings::Ratings,
    text,
};
use std::{
    env, fs,
    io::{Cursor, Write},
    process::Command,
};

const RATINGS: &str = "1,1,5,1\n1,2,5,2\n2,2,5,1\n2,3,5,2\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(*name, zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn tar(files: &[(&str, &str)], alter: fn(&mut tar::Header)) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        alter(&mut header);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

/// Runs `test` in a process whose cache is a temporary folder, and not the user's.
fn with_own_cache(test: impl FnOnce()) {
    const MARK: &str = "BURNMARK_TEST_HAS_OWN_CACHE";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let cache = tempfile::tempdir().unwrap();
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]);
    again.env(MARK, "1").env("XDG_CACHE_HOME", cache.path());
    assert!(burnmark_core::testing::succeed(&mut again).contains("1 passed"));
}

#[test]
fn gzip_is_undone_within_the_files_limit() {
    let (_folder, path) = saved("a.gz", [gzip(b"one\r\n"), gzip(&[b'x'; 900])].concat());
    assert_eq!(text::read(&path, 905).unwrap().0.len(), 904);
    assert_refused(text::read(&path, 904), &["over the limit"]);
}

#[test]
fn archives_read_as_their_unpacked_files() {
    with_own_cache(|| {
        let files = [("set/README", "notes"), ("set/ratings.csv", RATINGS)];
        let clean = folder_of(&files);
        let expected = Ratings::load(&clean.path().join("set"), 2)
            .unwrap()
            .describe();
        // One path for all, so that what was unpacked before must give way.
        let (_folder, path) = saved("set.download", "");
        let plain = tar(&files, |_| ());
        for archive in [
            zip(&files),
            gzip(&plain),
            plain,
            zip(&[("ratings.csv", RATINGS)]),
        ] {
            fs::write(&path, archive).unwrap();
            assert_eq!(Ratings::load(&path, 2).unwrap().describe(), expected);
        }
        fs::write(
            &path,
            zip(&[("SST-2/dev.tsv", "a\t1"), ("SST-2/train.tsv", "b\t0")]),
        )
        .unwrap();
        let task = "sst-2".parse().unwrap();
        let dev = Split::read(task, &Files::in_folder(task, &path).unwrap().dev[0]);
        assert_eq!(dev.unwrap().labels().unwrap(), [1.0]);
        assert_refused(Split::read(task, &path), &["several files"]);
        fs::write(
            &path,
            zip(&[
                ("x\\cat\\1.jpg", ""),
                ("x/dog/1.jpg", ""),
                ("__MACOSX/x/a", ""),
            ]),
        )
        .unwrap();
        assert_eq!(
            ImageData::open(&path, None).unwrap().classes(),
            ["cat", "dog"]
        );
    });
}

#[test]
fn an_archive_that_is_unsafe_or_damaged_leaves_nothing() {
    with_own_cache(|| {
        let whole = tar(&[("a", RATINGS)], |_| ());
        let mut wrong_sum = gzip(&whole);
        let place = wrong_sum.len() - 6;
        wrong_sum[place] ^= 1;
        for (archive, cause) in [
            (zip(&[("a", ""), ("../b", "")]), "outside"),
            (tar(&[("a/../../b", "")], |_| ()), "outside"),
            (
                tar(&[("a", "")], |it| {
                    it.set_entry_type(tar::EntryType::Symlink)
                }),
                "link",
            ),
            (
                tar(&[("a", "")], |it| it.set_size(2 << 30)),
                "limit of 1.00 GiB",
            ),
            (zip(&[("[Content_Types].xml", "")]), "spreadsheet"),
            (zip(&[("a", RATINGS)])[..60].to_vec(), "fetch it again"),
            (whole[..520].to_vec(), "fetch it again"),
            (whole[..1024].to_vec(), "cut short"),
            (wrong_sum, "damaged"),
        ] {
            assert_refused(unpacked(&saved("set", archive).1), &[cause]);
        }
        let left = walkdir::WalkDir::new(env::var("XDG_CACHE_HOME").unwrap()).min_depth(3);
        let mut left = left.into_iter().map(|entry| entry.unwrap().into_path());
        assert!(left.all(|path| path.extension().is_some_and(|it| it == "lock")));
    });
}
