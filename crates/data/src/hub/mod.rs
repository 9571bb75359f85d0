//! A model's files, from a folder or from the Hugging Face hub, and the hub's data sets.
//!
//! The cache has `huggingface_hub`'s layout, so either finds what the other downloaded. A cached
//! model stays at its commit and needs no network, which keeps repeated runs comparable.

mod client;
mod data_files;
mod data_set;
mod download;
mod network;
mod settings;

pub use data_set::data_set;
pub use settings::Settings;

use crate::text::file_name;
use burnmark_core::{Error, Result, files, terminal};
use client::{Client, Holds, Remote, is_hash};
use network::Kind;
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// Where a model's files come from.
#[derive(Clone)]
pub struct Source(Place);

#[derive(Clone)]
enum Place {
    Folder(PathBuf),
    Hub(Repository),
}

impl Source {
    /// The folder `name` if there is one, else the hub's model with that id. Downloads nothing.
    pub fn find(name: &str) -> Result<Self> {
        Self::find_with(name, Settings::from_environment())
    }

    pub fn find_with(name: &str, settings: Settings) -> Result<Self> {
        let path = Path::new(name);
        if path.is_dir() {
            return Ok(Self(Place::Folder(path.to_owned())));
        }
        if path.exists() {
            let cause = "this is a file; name the model's folder";
            return Err(Error::input(path, cause));
        }
        if name.split('/').count() > 2 || !name.split('/').all(is_id_part) {
            let cause = "no such folder, and not a Hugging Face id, which looks like owner/model";
            return Err(Error::input(path, cause));
        }
        let id = name.to_owned();
        Ok(Self(Place::Hub(Repository {
            id,
            holds: Holds::Model,
            settings,
        })))
    }

    /// The id, or the folder's own name: what a record may hold.
    pub fn name(&self) -> String {
        match &self.0 {
            Place::Folder(folder) => file_name(&folder.canonicalize().unwrap_or(folder.clone())),
            Place::Hub(repository) => repository.id.clone(),
        }
    }

    /// The path of a file that the model must have, downloaded if need be.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.look_up(name, true)?.ok_or_else(|| self.lacks(name))
    }

    /// The path of a file that the model may lack.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        self.look_up(name, false)
    }

    fn look_up(&self, name: &str, is_needed: bool) -> Result<Option<PathBuf>> {
        match &self.0 {
            Place::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Place::Hub(repository) => repository.file(name, is_needed),
        }
    }

    /// A folder that holds all these files.
    pub fn folder_with(&self, names: &[&str]) -> Result<PathBuf> {
        let mut path = PathBuf::new();
        for name in names {
            path = self.file(name)?;
        }
        path.pop();
        Ok(path)
    }

    /// The error for a file that the model should have had.
    pub(crate) fn lacks(&self, name: &str) -> Error {
        let remedy = "use a model that `save_pretrained` wrote";
        match &self.0 {
            Place::Folder(folder) => Error::input(folder, format!("it has no {name}; {remedy}")),
            Place::Hub(repository) => repository.client(name).failure(match () {
                () if repository.settings.offline => {
                    "it is not in the cache, and HF_HUB_OFFLINE is set; unset that once".into()
                }
                () if repository.commit().is_some() => format!("it has no such file; {remedy}"),
                () => "the hub does not have it, and no folder has that name; check the spelling"
                    .into(),
            }),
        }
    }
}

fn is_id_part(part: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    part.starts_with(|c: char| c.is_ascii_alphanumeric()) && part.chars().all(allowed)
}

/// Leaves at `path` the file of `owner` that has this address, size and SHA-256, or none.
pub(crate) fn download_published(
    owner: &str,
    (url, size, sha256): (&str, u64, &str),
    path: &Path,
) -> Result<()> {
    let remote = Remote {
        commit: String::new(),
        etag: sha256.into(),
        size: Some(size),
        url: url.into(),
    };
    if remote.is_content_of(path).unwrap_or(false) {
        return Ok(());
    }
    let client = Client {
        settings: &Settings::from_environment(),
        holds: Holds::Data,
        id: owner,
        file: url,
    };
    client.download(&remote, path)
}

#[derive(Clone)]
struct Repository {
    id: String,
    holds: Holds,
    settings: Settings,
}

impl Repository {
    fn client<'a>(&'a self, file: &'a str) -> Client<'a> {
        Client {
            settings: &self.settings,
            holds: self.holds,
            id: &self.id,
            file,
        }
    }

    fn folder_name(&self) -> String {
        let section = match self.holds {
            Holds::Model => "models",
            Holds::Data => "datasets",
        };
        format!("{section}--{}", self.id.replace('/', "--"))
    }

    fn path(&self, parts: &[&str]) -> PathBuf {
        let mut path = self.settings.cache.join(self.folder_name());
        path.extend(parts);
        path
    }

    /// The commit that the cache holds.
    fn commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.path(&["refs", "main"])).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_hash(commit))
    }

    fn file(&self, name: &str, is_needed: bool) -> Result<Option<PathBuf>> {
        self.file_at(self.commit(), name, is_needed)
    }

    /// Without a commit, the newest.
    fn file_at(
        &self,
        commit: Option<String>,
        name: &str,
        is_needed: bool,
    ) -> Result<Option<PathBuf>> {
        let in_cache = |folder| Some(self.path(&[folder, commit.as_ref()?, name]));
        if let Some(cached) = in_cache("snapshots").filter(|path| path.is_file()) {
            return Ok(Some(cached));
        }
        // A note of absence may be mistaken, so it never ends a run.
        let note = in_cache(".no_exist");
        if self.settings.offline || (!is_needed && note.as_deref().is_some_and(Path::exists)) {
            return Ok(None);
        }
        let client = self.client(name);
        let remote = match client.describe(commit.as_deref().unwrap_or("main")) {
            Ok(Some(remote)) => remote,
            Ok(None) => {
                // The note only saves a request, so a cache that cannot take it is no fault.
                note.map(|note| create_parent(&note).map(|()| File::create(note)));
                return Ok(None);
            }
            Err(fault) if fault.kind == Kind::Unconfirmed => return Ok(None),
            Err(fault) if fault.kind == Kind::Unreachable && !is_needed && commit.is_some() => {
                let id = &self.id;
                terminal::tell(format_args!(
                    "the hub cannot be reached, so {id} is taken as cached, without {name}"
                ));
                return Ok(None);
            }
            Err(fault) => return Err(client.failure(fault.cause)),
        };
        note.map(fs::remove_file);

        let _lock = self.lock(&remote.etag)?;
        let blob = self.path(&["blobs", &remote.etag]);
        if !remote.is_content_of(&blob).unwrap_or(false) {
            create_parent(&blob)?;
            client.download(&remote, &blob)?;
        }
        let path = self.path(&["snapshots", &remote.commit, name]);
        create_parent(&path)?;
        if !path.is_file() {
            link(&blob, &path, name).map_err(|cause| Error::output(&path, cause))?;
        }
        if self.commit().is_none() {
            let reference = self.path(&["refs", "main"]);
            create_parent(&reference)?;
            files::write_atomically(&reference, remote.commit.as_bytes())?;
        }
        Ok(Some(path))
    }

    /// Waits for any other process, such as another rank, that is downloading the same file.
    fn lock(&self, etag: &str) -> Result<File> {
        let locks = self.settings.cache.join(".locks").join(self.folder_name());
        crate::lock::exclusive(&locks.join(format!("{etag}.lock")))
    }
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), files::create_folder)
}

/// Points a snapshot's file at its blob, or moves the blob there on a disk without links.
fn link(blob: &Path, path: &Path, name: &str) -> io::Result<()> {
    // A link whose blob was deleted may be in the way.
    fs::remove_file(path).ok();
    let up = "../".repeat(1 + name.split('/').count());
    let relative = Path::new(&up).join("blobs").join(file_name(blob));
    std::os::unix::fs::symlink(relative, path).or_else(|_| fs::rename(blob, path))
}
