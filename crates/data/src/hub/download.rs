//! A file's content: resumed where it broke off, and checked before anything can use it.

use super::{
    client::{Client, Remote},
    network::{self, Fault, Kind, header},
};
use crate::text::GIB;
use burnmark_core::{Error, Result, terminal};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use ring::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};
use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::Path,
};
use ureq::http::{Method, StatusCode};

/// How often a file whose content is wrong is fetched in all.
const PASSES: usize = 3;
/// For a file whose size the hub does not announce.
const SIZE_LIMIT: u64 = 64 * GIB;

/// Why one request did not complete the file.
enum Stop {
    Network(Fault),
    WrongSize,
    Disk(io::Error),
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        Self::Disk(cause)
    }
}

impl Client<'_> {
    /// Leaves the whole and right file at `path`, or none. The caller holds its lock.
    pub fn download(&self, remote: &Remote, path: &Path) -> Result<()> {
        // Not `.incomplete`, from which huggingface_hub would go on without a check.
        let partial = path.with_extension("partial");
        if remote.algorithm().is_none() {
            // Nothing would show that what an earlier run left is wrong.
            fs::remove_file(&partial).ok();
        }
        let progress = self.progress(remote.size);
        let outcome = self.fill(remote, &partial, &progress);
        progress.finish_and_clear();
        let is_empty = partial.metadata().is_ok_and(|file| file.len() == 0);
        if outcome.is_err() && (is_empty || remote.algorithm().is_none()) {
            fs::remove_file(&partial).ok();
        }
        outcome?;
        fs::rename(&partial, path).map_err(|cause| Error::output(path, cause))
    }

    fn fill(&self, remote: &Remote, path: &Path, progress: &ProgressBar) -> Result<()> {
        let unwritable = |cause| Error::output(path, cause);
        let file = File::options().append(true).create(true).open(path);
        let mut file = file.map_err(unwritable)?;
        let mut wrong = "";
        for _ in 0..PASSES {
            let mut furthest = file.metadata().map_err(unwritable)?.len();
            let outcome = network::retry(self.settings, || {
                match self.append(remote, &mut file, progress) {
                    Err(Stop::Network(fault)) if progress.position() > furthest => {
                        furthest = progress.position();
                        Err(Kind::Advanced.because(fault.cause))
                    }
                    // A server that restarts refuses connections for a moment.
                    Err(Stop::Network(fault)) if fault.kind == Kind::Unreachable => {
                        Err(Kind::Passing.because(fault.cause))
                    }
                    Err(Stop::Network(fault)) => Err(fault),
                    other => Ok(other),
                }
            });
            wrong = match outcome {
                Ok(Ok(())) if remote.is_content_of(path).map_err(unwritable)? => {
                    return file.sync_all().map_err(unwritable);
                }
                Ok(Ok(())) => "checksum",
                Ok(Err(Stop::WrongSize)) => "size",
                Ok(Err(Stop::Disk(cause))) => return Err(unwritable(cause)),
                Ok(Err(Stop::Network(fault))) | Err(fault) => return Err(self.failure(fault.cause)),
            };
            file.set_len(0).map_err(unwritable)?;
        }
        Err(self.failure(format!(
            "{PASSES} downloads did not have the announced {wrong}; check {}",
            network::suspects(self.settings, &remote.url)
        )))
    }

    /// Asks for what `file` lacks, and adds it.
    fn append(&self, remote: &Remote, file: &mut File, progress: &ProgressBar) -> Result<(), Stop> {
        let mut length = file.metadata()?.len();
        progress.set_position(length);
        if remote.size == Some(length) {
            return Ok(());
        }
        let response = network::request(self.settings, Method::GET, &remote.url, length, |_| false);
        let response = response.map_err(Stop::Network)?;
        let range = header(&response, "content-range").unwrap_or_default();
        match response.status() {
            StatusCode::PARTIAL_CONTENT if range.starts_with(&format!("bytes {length}-")) => {}
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                return Err(Stop::WrongSize);
            }
            StatusCode::OK => {
                if (remote.size.zip(response.body().content_length())).is_some_and(|(a, b)| a != b)
                {
                    return Err(Stop::WrongSize);
                }
                // This server cannot resume.
                length = 0;
                file.set_len(0)?;
            }
            _ => return Err(Stop::Network(Fault::of_status(&response))),
        }
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 16];
        let cause = loop {
            match body.read(&mut buffer) {
                Ok(0) if remote.size.is_none_or(|size| size == length) => return Ok(()),
                Ok(0) => break format!("after {length} bytes"),
                Ok(count) => {
                    length += count as u64;
                    if length > remote.size.unwrap_or(SIZE_LIMIT) {
                        return Err(Stop::WrongSize);
                    }
                    file.write_all(&buffer[..count])?;
                    progress.set_position(length);
                }
                Err(cause) => break cause.to_string(),
            }
        };
        let cause = format!("it broke off ({cause}); run again");
        Err(Stop::Network(Kind::Passing.because(cause)))
    }

    /// A line for logs, and a bar that draws itself on a terminal only.
    fn progress(&self, size: Option<u64>) -> ProgressBar {
        if !self.settings.show_progress {
            return ProgressBar::hidden();
        }
        let amount = size.map_or(String::new(), |size| format!(" ({})", HumanBytes(size)));
        terminal::tell(format_args!(
            "downloading {} of {}{amount}",
            self.file, self.id
        ));
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}");
        let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
        bar.with_style(style.expect("the template is valid"))
    }
}

impl Remote {
    /// The hub's ETag is a large file's SHA-256, and a small one's Git object name.
    fn algorithm(&self) -> Option<&'static Algorithm> {
        let is_hexadecimal = self.etag.bytes().all(|byte| byte.is_ascii_hexdigit());
        let fits = |it: &&Algorithm| is_hexadecimal && self.etag.len() == 2 * it.output_len();
        [&SHA256, &SHA1].into_iter().find(fits)
    }

    /// Whether the file at `path` has the size and the checksum, as far as they are known.
    pub fn is_content_of(&self, path: &Path) -> io::Result<bool> {
        let length = path.metadata()?.len();
        let Some(algorithm) = self.algorithm() else {
            return Ok(self.size.is_none_or(|size| size == length));
        };
        let matches_after = |prefix: &str| {
            let mut content =
                BufReader::with_capacity(1 << 16, prefix.as_bytes().chain(File::open(path)?));
            let mut digest = Context::new(algorithm);
            while let piece @ [_, ..] = content.fill_buf()? {
                digest.update(piece);
                let count = piece.len();
                content.consume(count);
            }
            let digest = digest.finish();
            let digits = digest.as_ref().iter().map(|byte| format!("{byte:02x}"));
            io::Result::Ok(digits.collect::<String>().eq_ignore_ascii_case(&self.etag))
        };
        // Some mirrors give the plain SHA-1.
        Ok(
            (algorithm == &SHA1 && matches_after(&format!("blob {length}\0"))?)
                || matches_after("")?,
        )
    }
}
