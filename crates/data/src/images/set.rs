//! Lists of labelled images, and the training and evaluation lists of a data set.

use super::{Framing, Rgb};
use crate::fingerprint::Fingerprint;
use burnmark_core::{
    Error, Result,
    record::{self, Warning},
};
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

const MAX_FILE_BYTES: u64 = 512 << 20;
/// The fingerprint reads this many files of a list, and only the sizes of the others.
const FINGERPRINTED_FILES: usize = 64;
/// One image in this many is held out where a folder has no validation images.
const HOLD_OUT_EVERY: usize = 10;

#[derive(Clone)]
pub(super) enum Content {
    File(Box<Path>),
    /// An encoded image that was generated.
    Memory(Arc<[u8]>),
}

#[derive(Clone)]
pub(super) struct Example {
    pub content: Content,
    pub label: u32,
}

/// Labelled images in a fixed order. Clones share the list and its count of bad images.
#[derive(Clone, Default)]
pub struct ImageSet {
    examples: Arc<Vec<Example>>,
    skipped: Arc<Mutex<BTreeMap<usize, Error>>>,
    pub(super) framing: Framing,
}

impl ImageSet {
    pub(super) fn new(examples: Vec<Example>) -> Self {
        Self {
            examples: Arc::new(examples),
            ..Self::default()
        }
    }

    /// The same images, which a loader's centre view takes in this way.
    #[must_use]
    pub fn framed(&self, framing: Framing) -> Self {
        Self {
            framing,
            ..self.clone()
        }
    }

    pub fn len(&self) -> usize {
        self.examples.len()
    }

    pub fn is_empty(&self) -> bool {
        self.examples.is_empty()
    }

    pub fn label(&self, index: usize) -> u32 {
        self.examples[index].label
    }

    /// The file of an example. A generated one has a name only.
    pub fn path(&self, index: usize) -> PathBuf {
        match &self.examples[index].content {
            Content::File(path) => path.to_path_buf(),
            Content::Memory(_) => format!("synthetic-{index}.jpg").into(),
        }
    }

    /// Copies an example's file into `buffer`.
    pub fn read<'a>(&self, index: usize, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        buffer.clear();
        match self.examples.get(index).map(|example| &example.content) {
            Some(Content::File(path)) => {
                read_file(path, buffer).map_err(|cause| Error::input(path, cause))?;
            }
            Some(Content::Memory(bytes)) => buffer.extend_from_slice(bytes),
            None => return Err(Error::internal(format!("there is no image {index}"))),
        }
        Ok(buffer)
    }

    /// Reads and decodes one example on this thread.
    pub fn decode(&self, index: usize) -> Result<Rgb> {
        let mut image = Rgb::default();
        let decoded = image.decode(self.read(index, &mut Vec::new())?);
        decoded.map_err(|cause| Error::input(&self.path(index), cause))?;
        Ok(image)
    }

    /// Counts a bad image, once however often it is met. Fails when no good one is left.
    pub(super) fn skip(&self, index: usize, mut error: Error) -> Result<()> {
        let mut skipped = self.skipped();
        skipped.insert(index, error.clone());
        if skipped.len() < self.len() {
            return Ok(());
        }
        error.message += "; no other image can be read either, so check the folder's content";
        Err(error)
    }

    fn skipped(&self) -> MutexGuard<'_, BTreeMap<usize, Error>> {
        self.skipped.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reading every file would take as long as an epoch, so most count by label and size.
    pub(super) fn add_to(&self, fingerprint: &mut Fingerprint) {
        fingerprint.number(self.len() as u64);
        let stride = self.len().div_ceil(FINGERPRINTED_FILES);
        let mut buffer = Vec::new();
        for (index, example) in self.examples.iter().enumerate() {
            fingerprint.number(example.label.into());
            // A file that cannot be read is reported when a loader comes to it.
            fingerprint.number(match &example.content {
                Content::File(path) => fs::metadata(path).map_or(0, |file| file.len()),
                Content::Memory(bytes) => bytes.len() as u64,
            });
            if index % stride == 0 {
                fingerprint.bytes(self.read(index, &mut buffer).unwrap_or_default());
            }
        }
    }
}

fn read_file(path: &Path, buffer: &mut Vec<u8>) -> io::Result<()> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > MAX_FILE_BYTES {
        let (size, limit) = (size.div_ceil(1 << 20), MAX_FILE_BYTES >> 20);
        let cause = format!("the file has {size} MiB, and the limit is {limit} MiB");
        return Err(io::Error::other(cause));
    }
    buffer.reserve(size as usize + 1);
    file.take(MAX_FILE_BYTES).read_to_end(buffer).map(drop)
}

/// A data set: its classes, and its images for training, for evaluation, or both.
#[derive(Clone)]
pub struct ImageData {
    pub(super) source: String,
    pub(super) folder: PathBuf,
    pub(super) classes: Vec<String>,
    /// Empty where the folder has validation images only.
    pub(super) training: ImageSet,
    /// With the split's name.
    pub(super) held_out: Option<(&'static str, ImageSet)>,
    pub(super) fingerprint: String,
    pub(super) warnings: Vec<Warning>,
}

impl ImageData {
    pub(super) fn fingerprinted(mut self) -> Self {
        let mut fingerprint = Fingerprint::new();
        fingerprint.number(self.classes.len() as u64);
        self.sets().for_each(|set| set.add_to(&mut fingerprint));
        self.fingerprint = fingerprint.finish();
        self
    }

    /// The classes' names, in the order of their numbers.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    pub fn training(&self) -> Result<&ImageSet> {
        if self.training.is_empty() {
            let cause = "it has no `train` folder; add one, or use --mode eval";
            return Err(Error::input(&self.folder, cause));
        }
        Ok(&self.training)
    }

    /// The validation images, or all of them where the folder is not split.
    pub fn evaluation(&self) -> &ImageSet {
        self.held_out
            .as_ref()
            .map_or(&self.training, |(_, set)| set)
    }

    /// `val`, `test`, `held-out`, or `all` where the folder is not split.
    pub fn evaluation_split(&self) -> &'static str {
        self.held_out.as_ref().map_or("all", |(name, _)| name)
    }

    /// Makes sure that evaluation sees no training image, by setting a tenth aside if need be.
    pub fn hold_out(mut self) -> Result<Self> {
        if self.held_out.is_some() {
            return Ok(self);
        }
        let (mut kept, mut aside) = (Vec::new(), Vec::new());
        for (index, example) in self.training.examples.iter().enumerate() {
            let held = (index + 1) % HOLD_OUT_EVERY == 0;
            (if held { &mut aside } else { &mut kept }).push(example.clone());
        }
        if aside.is_empty() {
            let cause = format!(
                "{} images are too few to hold some out; add more, or a `val` folder",
                kept.len()
            );
            return Err(Error::input(&self.folder, cause));
        }
        self.warnings.push(Warning::new(
            format!(
                "there is no `val` folder, so every tenth image ({} in all) is held out",
                aside.len()
            ),
            "put the class folders under `train` and `val` to choose the split",
        ));
        self.training = ImageSet::new(kept);
        self.held_out = Some(("held-out", ImageSet::new(aside)));
        Ok(self)
    }

    /// The record's `data`, with the bad images passed over so far.
    pub fn record(&self) -> record::Data {
        record::Data {
            source: self.source.clone(),
            fingerprint: self.fingerprint.clone(),
            train_examples: self.training().ok().map(|set| set.len() as u64),
            eval_examples: Some(self.evaluation().len() as u64),
            skipped: self.sets().map(|set| set.skipped().len() as u64).sum(),
        }
    }

    /// What was left out when the folder was listed, and the bad images passed over so far.
    pub fn warnings(&self) -> Vec<Warning> {
        let bad = self
            .sets()
            .flat_map(|set| set.skipped().clone().into_values());
        // A record holds no absolute path.
        let inside = self.folder.join("").display().to_string();
        let bad: Vec<String> = bad
            .map(|error| error.message.replacen(&inside, "", 1))
            .collect();
        let skipped = listing("bad images passed over", &bad, "replace or remove them");
        self.warnings.iter().cloned().chain(skipped).collect()
    }

    fn sets(&self) -> impl Iterator<Item = &ImageSet> {
        let held_out = self.held_out.iter().map(|(_, set)| set);
        [&self.training].into_iter().chain(held_out)
    }
}

/// A warning that counts `items` and names the first of them, if there are any.
pub(super) fn listing(what: &str, items: &[String], remedy: &str) -> Option<Warning> {
    const NAMED: usize = 5;
    let named = items[..items.len().min(NAMED)].join("; ");
    let more = if items.len() > NAMED { "; ..." } else { "" };
    let message = format!("{what}: {} ({named}{more})", items.len());
    (!items.is_empty()).then(|| Warning::new(message, remedy))
}
