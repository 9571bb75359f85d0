//! Lists a folder per class, with or without `train` and `val` (or `test`) above.

use super::{
    ImageData, ImageSet, classes,
    entries::{entries, has_image_extension, is_hidden, is_image, is_named},
    exports, label_file, model_classes,
    set::{Content, Example, listing},
    splits::{self, HELD_OUT, IsClass, Splits, TRAINING},
};
use burnmark_core::{Error, Result, record::Warning};
use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};
use walkdir::WalkDir;

const SORT_THEM: &str = "put them in a folder for each class, or add a file such as \
                         val_annotations.txt with a name and a class folder on each line";

/// The images of each class folder, by its name.
pub(super) type Classes = BTreeMap<String, Vec<Box<Path>>>;

impl ImageData {
    /// Lists the images under `folder`, or in that archive. Classes are numbered as in
    /// `classes_file`, or as in parquet files, or else by the sorted names of the training folders.
    pub fn open(folder: &Path, classes_file: Option<&Path>) -> Result<Self> {
        Self::list(folder, classes_file, None)
    }

    /// Like [`Self::open`], for scoring a trained model. Without a `classes_file`, the labels in its
    /// `config.json` number the classes. Training images never stand in for a split that is unread.
    pub fn open_to_score(
        folder: &Path,
        classes_file: Option<&Path>,
        config: &Path,
    ) -> Result<Self> {
        Self::list(folder, classes_file, Some(config))
    }

    fn list(
        folder: &Path,
        classes_file: Option<&Path>,
        scored_config: Option<&Path>,
    ) -> Result<Self> {
        let folder = &exports::as_folders(&crate::local_path(folder)?)?;
        let is_listed = |path: &Path| {
            let name = class_name(path);
            let names = classes_file.and_then(|file| classes::read(file, |it| it == name).ok());
            names.is_some_and(|names| names.contains(&name))
        };
        let mut lister = Lister::new(folder);
        let (training, held_out) = lister.splits(&is_listed)?;
        if let (Some(split), Some(_), None) = (lister.unread.first(), scored_config, &held_out) {
            return Err(Error::input(
                split,
                format!("its images have no classes to score; {SORT_THEM}"),
            ));
        }
        let held_out_classes = held_out.as_ref().map(|(_, _, classes)| classes);
        let names = match classes_file {
            Some(file) => classes::read(file, |name| {
                training.contains_key(name)
                    || held_out_classes.is_some_and(|classes| classes.contains_key(name))
            })?,
            None => {
                let only_held_out = held_out_classes.filter(|_| training.is_empty());
                let sorted = || only_held_out.unwrap_or(&training).keys().cloned().collect();
                let folders = exports::numbered_classes(folder)?.unwrap_or_else(sorted);
                let (names, warning) = match scored_config {
                    Some(config) => model_classes::order(config, folders)?,
                    None => (folders, None),
                };
                lister.warnings.extend(warning);
                names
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
        if let [only] = &names[..] {
            let cause = format!(
                "it has one class, `{only}`, on which any model scores 100%; name the folder that \
                 holds a folder for each class, or list all classes with --classes"
            );
            return Err(Error::input(folder, cause));
        }
        Ok(lister.finish(names, training, held_out))
    }

    /// Lists the images under `folder`, or under its `train`, as one class, however they lie.
    pub fn open_unlabelled(folder: &Path) -> Result<Self> {
        let folder = &exports::as_folders(&crate::local_path(folder)?)?;
        let mut lister = Lister::new(folder);
        let training = Splits::in_folder(folder)?
            .training
            .filter(|it| is_named(it, &TRAINING));
        let files = lister.images(training.as_ref().unwrap_or(folder))?;
        if files.is_empty() {
            let cause = "it holds no images; give a folder of JPEG, PNG or other such files";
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
    /// Held-out folders whose images have no classes.
    unread: Vec<PathBuf>,
    warnings: Vec<Warning>,
}

type HeldOut = (&'static str, PathBuf, Classes);

impl<'a> Lister<'a> {
    fn new(root: &'a Path) -> Self {
        Self {
            root,
            strays: Vec::new(),
            empty_classes: Vec::new(),
            unread: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn splits(&mut self, is_listed: IsClass) -> Result<(Classes, Option<HeldOut>)> {
        let set = splits::set_folder(self.root, is_listed)?;
        let mut found = Splits::in_folder(&set)?;
        let training = found
            .training
            .as_ref()
            .map(|it| self.classes(it, is_listed));
        let training = training.transpose()?.unwrap_or_default();
        if training.is_empty()
            && splits::kind_of(&set).is_some()
            && splits::is_flat(&set, is_listed)?
        {
            (found.held_out, found.folders) = (vec![set.clone()], Vec::new());
        }
        let held_out = self.held_out(&found.held_out, &training, is_listed)?;
        if training.is_empty() && held_out.is_none() {
            let is_split = |path: &PathBuf| is_named(path, &TRAINING) || is_named(path, &HELD_OUT);
            if let Some(split) = found
                .folders
                .first()
                .filter(|_| found.folders.iter().all(is_split))
            {
                return Err(no_classes(split));
            }
            self.unread.clear();
            return Ok((self.classes(&set, is_listed)?, None));
        }
        let mut unused = entries(self.root)?.0;
        unused.retain(|path| set != self.root && !set.starts_with(path));
        unused.extend(found.folders.into_iter().filter(|path| {
            let is_held_out = match &held_out {
                // An unlabelled `test` beside `val` is usual, and needs no word.
                Some((_, used, _)) => path == used || is_named(path, &HELD_OUT),
                None => self.unread.contains(path),
            };
            !is_held_out && found.training.as_ref() != Some(path)
        }));
        let unread = if held_out.is_none() {
            &self.unread[..]
        } else {
            &[]
        };
        let [unused, unread] =
            [&unused, unread].map(|paths| Vec::from_iter(paths.iter().map(|it| self.inside(it))));
        let remedy = "only `train` and `val` (or `test`) are read, each with a folder per class";
        self.warnings
            .extend(listing("folders left out", &unused, remedy));
        self.warnings.extend(listing(
            "splits whose images have no classes, left out",
            &unread,
            SORT_THEM,
        ));
        Ok((training, held_out))
    }

    /// The first of `folders` whose images have classes.
    fn held_out(
        &mut self,
        folders: &[PathBuf],
        training: &Classes,
        is_listed: IsClass,
    ) -> Result<Option<HeldOut>> {
        let is_class = |path: &Path| training.contains_key(&class_name(path)) || is_listed(path);
        for folder in folders {
            let classes = if splits::is_flat(folder, &is_class)? {
                // By another lister, since the file of labels is no stray.
                let images = Lister::new(self.root).images(folder)?;
                label_file::sort(folder, &images, training)?
            } else {
                Some(self.classes(folder, &is_class)?)
            };
            if let Some(classes) = classes {
                let name = splits::kind_of(folder).unwrap_or("val");
                return Ok(Some((name, folder.clone(), classes)));
            }
            self.unread.push(folder.clone());
        }
        Ok(None)
    }

    fn classes(&mut self, split: &Path, is_class: IsClass) -> Result<Classes> {
        if let Some(inner) = splits::wrapped(split, is_class)? {
            return self.classes(&inner, is_class);
        }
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
            classes
                .entry(class_name(&folder))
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

fn class_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default();
    // Names that are not UTF-8 stay apart, which a lossy conversion would not ensure.
    let escaped = || name.as_encoded_bytes().escape_ascii().to_string();
    classes::composed(name.to_str().map_or_else(escaped, str::to_owned))
}
