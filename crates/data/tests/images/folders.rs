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
fn splits_are_found_under_wrappers_and_by_other_names() {
    for (train, val, name) in [
        ("set/train", "set/val", "val"),
        (
            "ILSVRC/Data/CLS-LOC/train",
            "ILSVRC/Data/CLS-LOC/val",
            "val",
        ),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("Training Set", "Validation Set", "val"),
        ("trainset", "testset", "test"),
        ("train", "dev", "val"),
    ] {
        let names = [
            format!("{train}/cat/1.jpg"),
            format!("{train}/dog/1.jpg"),
            format!("{val}/dog/1.jpg"),
        ];
        let folder = folder_of(&names.each_ref().map(String::as_str));
        for split in ["train", "val"] {
            write(folder.path(), &format!("notes/{split}/cat/1.xml"), "");
        }
        let data = ImageData::open(folder.path(), None).unwrap();
        assert_eq!(labels(data.training().unwrap()), [0, 1], "{train}");
        assert_eq!(
            (labels(data.evaluation()), data.evaluation_split()),
            (vec![1], name)
        );
        assert_mentions(&warnings(&data), &["folders left out: 1 (notes)"]);
    }
    let folder = folder_of(&[
        "amazon/images/bullet_train/a/1.jpg",
        "amazon/images/test_tube/a/1.jpg",
    ]);
    let data = ImageData::open(folder.path(), None).unwrap();
    assert_eq!(data.classes(), ["bullet_train", "test_tube"]);
    let folder = folder_of(&[
        "cat/train/1.jpg",
        "cat/val/1.jpg",
        "dog/train/1.jpg",
        "dog/val/1.jpg",
    ]);
    assert_mentions(&refusal(folder.path(), None), &["splits of their own"]);
}

#[test]
fn one_class_is_refused_unless_others_are_listed() {
    assert_mentions(
        &refusal(folder_of(&["cat/1.jpg"]).path(), None),
        &["one class, `cat`"],
    );
    let folder = folder_of(&["cat/a/1.jpg", "cat/b/1.jpg"]);
    write(folder.path(), "classes", "ant\ncat\n");
    let data = ImageData::open(folder.path(), Some(&folder.path().join("classes")));
    assert_eq!(labels(data.unwrap().evaluation()), [1, 1]);
}

#[test]
fn a_flat_validation_folder_takes_its_classes_from_its_file() {
    let training = ["train/cat/1.jpg", "train/dog/1.jpg"];
    for (inside, file, rows) in [
        (
            "val",
            "LOC_val_solution.csv",
            "ImageId,PredictionString\na,dog 1 2 3 4 dog 5 6 7 8\nb,cat 1 2 3 4\n",
        ),
        (
            "val",
            "LOC_val_solution.csv",
            "Exported from our lab,\n\nclass,image\ndog,a\ncat,b\n",
        ),
        (
            "val/images",
            "val/val_annotations.txt",
            "a.JPEG\tdog\t0\t0\t9\t9\nb.JPEG\tcat\t0\t0\t9\t9\n",
        ),
    ] {
        let [a, b] = ["a", "b"].map(|name| format!("{inside}/{name}.JPEG"));
        let folder = folder_of(&[training[0], training[1], &a, &b]);
        write(folder.path(), file, rows);
        for root in [folder.path(), &folder.path().join("val")] {
            let data = ImageData::open(root, None).unwrap();
            assert_eq!(
                (labels(data.evaluation()), data.warnings()),
                (vec![0, 1], vec![])
            );
            assert!(data.evaluation().path(0).ends_with(&b));
        }
        write(folder.path(), &format!("{inside}/c.JPEG"), jpeg(9));
        assert_mentions(
            &refusal(folder.path(), None),
            &[file, "no class for \"c.JPEG\""],
        );
    }
    let folder = folder_of(&[training[0], training[1], "val/a.JPEG"]);
    write(folder.path(), "val.txt", "a.JPEG 1\n");
    let refused = ImageData::open_to_score(folder.path(), None, "config.json".as_ref());
    assert_mentions(
        &refused.err().unwrap().message,
        &["val: its images have no classes"],
    );
}

#[test]
fn a_models_own_labels_number_the_folders() {
    let score = |folders: &[&str], outputs: &[&str]| {
        let folder = folder_of(&[]);
        for name in folders {
            write(folder.path(), &format!("{name}/1.jpg"), "");
        }
        let id2label = std::collections::BTreeMap::from_iter(outputs.iter().enumerate());
        write(
            folder.path(),
            "config.json",
            serde_json::json!({"id2label": id2label}).to_string(),
        );
        let data =
            ImageData::open_to_score(folder.path(), None, &folder.path().join("config.json"));
        data.map(|it| {
            (
                labels(it.evaluation()),
                it.classes().len(),
                it.warnings().len(),
            )
        })
    };
    let named = score(
        &["blue", "hot_dog", "red"],
        &["Red", "ant", "hot dog, frank", "blue"],
    );
    assert_eq!(named.unwrap(), (vec![3, 2, 0], 4, 0));
    let letters = Vec::from_iter("a b c d e f g h i j k".split(' '));
    assert_eq!(score(&["10", "2"], &letters).unwrap(), (vec![10, 2], 11, 0));
    assert_eq!(
        score(&["10", "2"], &["2", "10"]).unwrap(),
        (vec![1, 0], 2, 0)
    );
    assert_eq!(
        score(&["a", "b"], &["LABEL_0", "LABEL_1"]).unwrap(),
        (vec![0, 1], 2, 0)
    );
    assert_eq!(score(&["a", "b"], &["x", "y"]).unwrap(), (vec![0, 1], 2, 1));
    for unsure in [
        score(&["a", "b"], &["b", "x"]),
        score(&["10", "2"], &["LABEL_0"; 11]),
        score(&["1", "2"], &["x", "y"]),
    ] {
        assert_mentions(&unsure.unwrap_err().message, &["id2label", "--classes"]);
    }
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
