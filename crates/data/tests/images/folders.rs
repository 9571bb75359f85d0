use crate::{assert_mentions, folder_of, jpeg, write};
use burnmark_core::{ErrorKind, testing::real_data};
use burnmark_data::images::{ImageData, ImageSet};
use std::{fs, os::unix::fs::symlink, path::Path};

fn labels(set: &ImageSet) -> Vec<u32> {
    (0..set.len()).map(|index| set.label(index)).collect()
}

fn warnings(data: &ImageData) -> String {
    format!("{:?}", data.warnings())
}

fn refusal(folder: &Path, classes: Option<&Path>) -> String {
    let error = ImageData::open(folder, classes).err().expect("a refusal");
    assert_eq!(error.kind, ErrorKind::Input);
    error.message
}

#[test]
fn validation_takes_its_numbers_from_training() {
    for split in ["val", "Validation", "test"] {
        let only_dogs = format!("{split}/dog/1.jpg");
        let folder = folder_of(&["train/cat/1.jpg", "train/dog/more/1.JPG", &only_dogs]);
        let data = ImageData::open(folder.path(), None).unwrap();
        assert_eq!(data.classes(), ["cat", "dog"]);
        assert_eq!(labels(data.training().unwrap()), [0, 1]);
        assert_eq!(labels(data.evaluation()), [1]);
        assert_eq!(data.warnings(), []);
    }
    let folder = folder_of(&["train/cat/1.jpg", "val/fox/1.jpg"]);
    assert_mentions(&refusal(folder.path(), None), &["val/fox", "--classes"]);
}

#[test]
fn litter_changes_neither_classes_nor_fingerprint() {
    let names = ["bus/1.jpg", "train/1.jpg", "train/no-extension"];
    let (clean, littered) = (folder_of(&names), folder_of(&names));
    for name in [".cache/1.jpg", "__MACOSX/bus/1.jpg", "bus/.old/1.jpg"] {
        write(littered.path(), name, jpeg(9));
    }
    for name in ["README", "bus/._1.jpg", "bus/Thumbs.db", "bus/notes.txt"] {
        write(littered.path(), name, "BMW and other makers of buses");
    }
    let [clean, littered] = [&clean, &littered].map(|f| ImageData::open(f.path(), None).unwrap());
    assert_eq!(littered.classes(), ["bus", "train"]);
    assert_eq!(labels(littered.evaluation()), [0, 1, 1]);
    assert_eq!(littered.record().fingerprint, clean.record().fingerprint);
    assert_mentions(&warnings(&littered), &["left out: 1 (bus/notes.txt)"]);

    let other = folder_of(&["train/1.jpg", "bus/1.jpg", "train/no-extension"]);
    let other = ImageData::open(other.path(), None).unwrap();
    assert_ne!(other.record().fingerprint, clean.record().fingerprint);
}

#[test]
fn what_is_left_out_is_said() {
    let folder = folder_of(&["train/cat/1.jpg", "train/loose.jpg", "val/flat.jpg"]);
    fs::create_dir(folder.path().join("train/ant")).unwrap();
    let data = ImageData::open(folder.path(), None).unwrap();
    assert_eq!(labels(data.training().unwrap()), [1]);
    assert_eq!(data.evaluation_split(), "all");
    assert_mentions(&warnings(&data), &["(val)", "train/loose.jpg", "train/ant"]);
}

#[test]
fn folders_without_classes_are_refused_unless_labels_are_not_needed() {
    for names in [&["1.jpg"][..], &["train/1.jpg", "val/1.jpg"]] {
        let folder = folder_of(names);
        assert_mentions(&refusal(folder.path(), None), &["no class folder"]);
        let data = ImageData::open_unlabelled(folder.path()).unwrap();
        assert_eq!(data.training().unwrap().len(), names.len());
    }
    let empty = folder_of(&[]);
    assert!(ImageData::open_unlabelled(empty.path()).is_err());
    assert_mentions(&refusal(&empty.path().join("absent"), None), &["absent"]);
}

#[test]
fn links_are_followed_and_broken_ones_named() {
    let (folder, elsewhere) = (folder_of(&["cat/1.jpg"]), folder_of(&["1.jpg"]));
    symlink(elsewhere.path(), folder.path().join("dog")).unwrap();
    symlink("gone", folder.path().join("cat/2.jpg")).unwrap();
    let data = ImageData::open(folder.path(), None).unwrap();
    assert_eq!(labels(data.evaluation()), [0, 0, 1]);
    let broken = data.evaluation().decode(1).unwrap_err();
    assert_mentions(&broken.message, &["cat/2.jpg"]);
    symlink(".", folder.path().join("cat/again")).unwrap();
    assert_mentions(&refusal(folder.path(), None), &["cat/again", "links"]);
}

#[test]
fn a_tenth_is_held_out_where_there_is_no_validation() {
    let names: Vec<String> = (0..20).map(|n| format!("{}/{n}.jpg", n / 10)).collect();
    let folder = folder_of(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let data = ImageData::open(folder.path(), None).unwrap();
    let data = data.hold_out().unwrap();
    let (training, evaluation) = (data.training().unwrap(), data.evaluation());
    assert_eq!((training.len(), labels(evaluation)), (18, vec![0, 1]));
    assert!((0..18).all(|n| (0..2).all(|m| training.path(n) != evaluation.path(m))));
}

#[test]
fn a_classes_file_reads_the_same_however_it_is_written() {
    let folder = folder_of(&["cat/1.jpg", "hot dog/1.jpg"]);
    let file = folder.path().join("classes");
    for text in [
        "big cat\nhot dog\ncat",
        "\u{FEFF}ant\r\nhot dog \r\n\r\ncat\r\n",
        "# animals\nclass,note\nant,small\n\"hot dog\",food\ncat,pet\n",
        "0\tant\n1\thot dog\n2\tcat\n",
        "Our classes\n\nIndex;Name\n0;ant\n1;hot dog\n2;cat\n",
        "ant insect, emmet\nhot dog\ncat pet, feline\n",
        r#"["ant", "hot dog", "cat"]"#,
        r#"{"2": ["cat", "pet"], "0": ["ant", "insect"], "1": ["hot dog", "food"]}"#,
    ] {
        fs::write(&file, text).unwrap();
        let data = ImageData::open(folder.path(), Some(&file)).unwrap();
        assert_eq!(labels(data.evaluation()), [2, 1], "{text}");
        assert_eq!(data.classes().len(), 3, "{text}");
    }
    for (text, phrase) in [
        ("", "no class"),
        ("cat\n", "`hot dog` is not listed"),
        ("cat\nhot dog\ncat\n", "twice"),
        ("1,cat\n0,hot dog\n", "line 1"),
        (r#"{"0": "cat", "2": "hot dog"}"#, "no class \"1\""),
    ] {
        fs::write(&file, text).unwrap();
        assert_mentions(&refusal(folder.path(), Some(&file)), &["classes", phrase]);
    }
}

#[test]
fn an_accent_matches_however_it_is_encoded() {
    for [in_folder, in_file] in [["cafe\u{301}", "café"], ["café", "cafe\u{301}"]] {
        let folder = folder_of(&[&format!("{in_folder}/1.jpg")]);
        write(folder.path(), "classes", format!("tea\n{in_file}\n"));
        let data = ImageData::open(folder.path(), Some(&folder.path().join("classes")));
        assert_eq!(labels(data.unwrap().evaluation()), [1]);
    }
}

#[test]
fn real_sets_have_their_published_layouts() {
    let (Some(imagenet), Some(cifar)) = (real_data("imagenet"), real_data("cifar10-jpeg")) else {
        return;
    };
    let open = |name| ImageData::open(&imagenet.join("sample"), Some(&imagenet.join(name)));
    let (listed, indexed) = (open("synsets.txt"), open("imagenet_class_index.json"));
    let (listed, indexed) = (listed.unwrap(), indexed.unwrap());
    assert_eq!(
        (listed.classes().len(), listed.evaluation().len()),
        (1000, 300)
    );
    assert_eq!(listed.record(), indexed.record());
    let set = listed.evaluation();
    for index in 0..set.len() {
        let class = &listed.classes()[set.label(index) as usize];
        assert!(set.path(index).parent().unwrap().ends_with(class));
    }
    let cifar = ImageData::open(&cifar, None).unwrap();
    let record = cifar.record();
    assert_eq!(
        (record.train_examples, record.eval_examples),
        (Some(2500), Some(500))
    );
    assert_eq!(
        (cifar.evaluation_split(), &*record.source),
        ("test", "cifar10-jpeg")
    );
}
