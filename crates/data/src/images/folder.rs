//! Lists a folder per class, with or without `train` and `val` (or `test`) above.

use super::{
    ImageData, ImageSet, classes,
    decode::starts_like_an_image,
    set::{Content, Example, listing},
};
use burnmark_core::{Error, Result, record::Warning};
use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};
use walkdir::WalkDir;

const TRAINING: [&str; 2] = ["train", "training"];
/// In order of preference.
const HELD_OUT: [&str; 5] = ["val", "valid", "validation", "test", "testing"];
/// What systems and archivers leave behind, besides names that start with a dot.
const LITTER: [&str; 7] = [
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
    "Thumbs.db",
    "desktop.ini",
];
/// A file so named must decode. Formats that cannot are listed so that they are not left out unsaid.
const IMAGE_EXTENSIONS: [&str; 16] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "webp", "tif", "tiff", "ppm", "pgm", "heic",
    "heif", "avif", "jxl",
];

/// The images of each class folder, by its name.
type Classes = BTreeMap<String, Vec<Box<Path>>>;

impl ImageData {
    /// Lists the images under `folder`. Classes are numbered as in `classes_file`, or else by the
    /// sorted names of the training folders.
    pub fn open(folder: &Path, classes_file: Option<&Path>) -> Result<Self> {
        let mut lister = Lister::new(folder);
        let (training, held_out) = lister.splits()?;
        let held_out_classes = held_out.as_ref().map(|(_, _, classes)| classes);
        let names = match classes_file {
            Some(file) => classes::read(file, |name| {
                training.contains_key(name)
                    || held_out_classes.is_some_and(|classes| classes.contains_key(name))
            })?,
            None => {
                let only_held_out = held_out_classes.filter(|_| training.is_empty());
                only_held_out.unwrap_or(&training).keys().cloned().collect()
            }
        };
        let numbers: HashMap<&str, u32> = names.iter().map(String::as_str).zip(0..).collect();
        let label = |split: &Path, classes: Classes| {
            let mut examples = Vec::with_capacity(classes.values().map(Vec::len).sum());
            for (name, files) in classes.into_iter().filter(|(_, files)| !files.is_empty()) {
                let label = *numbers
                    .get(name.as_str())
                    .ok_or_else(|| unknown_class(split, &name, classes_file))?;
                let contents = files.into_iter().map(Content::File);
                examples.extend(contents.map(|content| Example { content, label }));
            }
            Ok(ImageSet::new(examples))
        };
        let training = label(folder, training)?;
        let held_out = held_out
            .map(|(name, split, classes)| Ok((name, label(&split, classes)?)))
            .transpose()?;
        Ok(lister.finish(names, training, held_out))
    }

    /// Lists the images under `folder`, or under its `train`, as one class, however they lie.
    pub fn open_unlabelled(folder: &Path) -> Result<Self> {
        let mut lister = Lister::new(folder);
        let (folders, _) = entries(folder)?;
        let training = find_split(&folders, &TRAINING)?;
        let files = lister.images(training.map_or(folder, |(_, path)| path))?;
        if files.is_empty() {
            let cause = "it holds no images; give a folder of JPEG, PNG, BMP, GIF or WebP files";
            return Err(Error::input(folder, cause));
        }
        let contents = files.into_iter().map(Content::File);
        let examples = contents.map(|content| Example { content, label: 0 });
        let set = ImageSet::new(examples.collect());
        Ok(lister.finish(vec!["unlabelled".into()], set, None))
    }
}

fn unknown_class(split: &Path, name: &str, classes_file: Option<&Path>) -> Error {
    match classes_file {
        Some(file) => Error::input(
            file,
            format!("the class folder `{name}` is not listed; add it, or remove that folder"),
        ),
        None => Error::input(
            &split.join(name),
            "this class is not among the training classes; remove it, or list all with --classes",
        ),
    }
}

/// Walks a data set's folder, noting what it leaves out.
struct Lister<'a> {
    root: &'a Path,
    strays: Vec<String>,
    empty_classes: Vec<String>,
    warnings: Vec<Warning>,
}

type HeldOut = (&'static str, PathBuf, Classes);

impl<'a> Lister<'a> {
    fn new(root: &'a Path) -> Self {
        Self {
            root,
            strays: Vec::new(),
            empty_classes: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn splits(&mut self) -> Result<(Classes, Option<HeldOut>)> {
        let (folders, _) = entries(self.root)?;
        let training = find_split(&folders, &TRAINING)?;
        let held_out = find_split(&folders, &HELD_OUT)?;
        let split_name = |path: &&PathBuf| is_named(path, &TRAINING) || is_named(path, &HELD_OUT);
        if training.is_none() && held_out.is_none() {
            if let Some(split) = folders.first()
                && folders.iter().all(|path| split_name(&path))
            {
                return Err(no_classes(split));
            }
            return Ok((self.classes(self.root)?, None));
        }
        let used = [training, held_out].map(|split| split.map(|(_, path)| path));
        // An unlabelled `test` beside `val` is usual, and needs no word.
        let unused = folders.iter().filter(|path| {
            let spare_split = held_out.is_some() && is_named(path, &HELD_OUT);
            !used.contains(&Some(path.as_path())) && !spare_split
        });
        let unused: Vec<String> = unused.map(|path| self.inside(path)).collect();
        self.warnings.extend(listing(
            "folders left out",
            &unused,
            "only `train` and `val` (or `test`) are read, each with a folder per class",
        ));
        let training = training.map(|(_, path)| self.classes(path)).transpose()?;
        let held_out = held_out.map(|(name, path)| {
            let name = if name.starts_with("val") {
                "val"
            } else {
                "test"
            };
            Ok((name, path.to_owned(), self.classes(path)?))
        });
        Ok((training.unwrap_or_default(), held_out.transpose()?))
    }

    fn classes(&mut self, split: &Path) -> Result<Classes> {
        let (folders, files) = entries(split)?;
        let loose = files.iter().filter(|file| has_image_extension(file));
        let loose: Vec<String> = loose.map(|file| self.inside(file)).collect();
        self.warnings.extend(listing(
            "images in no class folder, left out",
            &loose,
            "move each into its class's folder",
        ));
        let mut classes = Classes::new();
        for folder in folders {
            let images = self.images(&folder)?;
            if images.is_empty() {
                self.empty_classes.push(self.inside(&folder));
            }
            let name = folder.file_name().unwrap_or_default();
            // Names that are not UTF-8 stay apart, which a lossy conversion would not ensure.
            let name = name.to_str().map_or_else(
                || name.as_encoded_bytes().escape_ascii().to_string(),
                str::to_owned,
            );
            classes
                .entry(classes::composed(name))
                .or_default()
                .extend(images);
        }
        if classes.values().all(Vec::is_empty) {
            return Err(no_classes(split));
        }
        Ok(classes)
    }

    /// The images at any depth under `folder`, sorted by name.
    fn images(&mut self, folder: &Path) -> Result<Vec<Box<Path>>> {
        let walk = WalkDir::new(folder).min_depth(1).follow_links(true);
        let walk = walk.sort_by_file_name().into_iter();
        let mut images = Vec::new();
        for entry in walk.filter_entry(|entry| !is_hidden(entry.file_name())) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if entry.file_type().is_file() && is_image(entry.path()) => {
                    images.push(entry.into_path().into());
                }
                Ok(entry) => self.strays.push(self.inside(entry.path())),
                Err(cause) => match cause.path().unwrap_or(folder) {
                    path if path.file_name().is_some_and(is_hidden) => {}
                    // A link to nothing is a bad image like any other.
                    path if has_image_extension(path) && !path.exists() => images.push(path.into()),
                    path => {
                        let cause = cause.io_error().map(ToString::to_string);
                        let cause = cause.unwrap_or("it links to a folder above it".into());
                        return Err(Error::input(path, format!("{cause}; mend or remove it")));
                    }
                },
            }
        }
        Ok(images)
    }

    fn inside(&self, path: &Path) -> String {
        let inside = path.strip_prefix(self.root).unwrap_or(path);
        inside.display().to_string()
    }

    fn finish(
        mut self,
        classes: Vec<String>,
        training: ImageSet,
        held_out: Option<(&'static str, ImageSet)>,
    ) -> ImageData {
        let strays = listing(
            "files that are not images, left out",
            &self.strays,
            "remove them to silence this",
        );
        let empty = listing(
            "class folders with no image",
            &self.empty_classes,
            "remove any that is not a class, since a training folder takes a class number",
        );
        self.warnings.extend(strays.into_iter().chain(empty));
        let absolute = fs::canonicalize(self.root).unwrap_or_default();
        let name = self.root.file_name().or(absolute.file_name());
        let data = ImageData {
            source: name.map_or("images".into(), |name| name.to_string_lossy().into()),
            folder: self.root.to_owned(),
            classes,
            training,
            held_out,
            fingerprint: String::new(),
            warnings: self.warnings,
        };
        data.fingerprinted()
    }
}

fn no_classes(split: &Path) -> Error {
    let cause = "it holds no class folder with images; put each class's images in a folder of its \
                 own, such as train/cat/1.jpg";
    Error::input(split, cause)
}

/// The folder with the first of `names` that has folders inside. One without is a class: trains
/// are also vehicles.
fn find_split<'a>(
    folders: &'a [PathBuf],
    names: &[&'static str],
) -> Result<Option<(&'static str, &'a Path)>> {
    for &name in names {
        for folder in folders.iter().filter(|folder| is_named(folder, &[name])) {
            if !entries(folder)?.0.is_empty() {
                return Ok(Some((name, folder)));
            }
        }
    }
    Ok(None)
}

/// The folders and the files directly in `folder`, sorted, without hidden ones.
fn entries(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let unreadable = |cause| {
        let remedy = "give an unpacked, readable folder of images";
        Error::input(folder, format!("{cause}; {remedy}"))
    };
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if !is_hidden(&entry.file_name()) {
            paths.push(entry.path());
        }
    }
    paths.sort_unstable();
    // Passing over a class's broken link would renumber the classes after it.
    let broken = |path: &&PathBuf| path.extension().is_none() && !path.exists();
    if let Some(link) = paths.iter().find(broken) {
        return Err(Error::input(link, "it links to nothing; mend or remove it"));
    }
    Ok(paths.into_iter().partition(|path| path.is_dir()))
}

fn is_named(path: &Path, names: &[&str]) -> bool {
    is_one_of(path.file_name().unwrap_or_default(), names)
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|other| name.eq_ignore_ascii_case(other))
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || is_one_of(name, &LITTER)
}

fn has_image_extension(path: &Path) -> bool {
    is_one_of(path.extension().unwrap_or_default(), &IMAGE_EXTENSIONS)
}

/// Only files with another name are opened, so listing a large set stays quick.
fn is_image(path: &Path) -> bool {
    let mut start = Vec::new();
    has_image_extension(path)
        || File::open(path)
            .and_then(|file| file.take(16).read_to_end(&mut start))
            .is_ok_and(|_| starts_like_an_image(&start))
}
