//! The one reader behind every text format. It streams, and reads a file the same however it was
//! saved: in any encoding, with or without a byte-order mark, with any line ends.

use crate::packed;
use burnmark_core::{Error, Result, files::guess_encoding, record::Warning};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::HumanBytes;
use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufRead, BufReader, Cursor, Read},
    path::{Path, PathBuf},
};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// The longest line that [`Lines::open`] accepts.
const LINE_LIMIT: u64 = 16 * MIB;
/// How much of a file's beginning decides its encoding.
const SAMPLE_BYTES: u64 = MIB;
/// How files begin that are often given in place of text.
const NOT_TEXT: [(&[u8], &str); 7] = [
    (
        b"PK\x03\x04",
        "this is a zip archive or a spreadsheet; unpack it, or save it as text",
    ),
    (
        b"BZh91AY&SY",
        "this file is compressed; unpack it with bunzip2",
    ),
    (b"\xFD7zXZ", "this file is compressed; unpack it with unxz"),
    (
        b"\x28\xB5\x2F\xFD",
        "this file is compressed; unpack it with unzstd",
    ),
    (
        b"version https://git-lfs",
        "this is a Git LFS pointer; fetch the file with `git lfs pull`",
    ),
    (b"\xFF\xFE\0\0", "this file is UTF-32; save it as UTF-8"),
    (b"\0\0\xFE\xFF", "this file is UTF-32; save it as UTF-8"),
];

/// One line, without its line end.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub text: &'a str,
    /// Counted from 1, blank lines included.
    pub number: u64,
    path: &'a Path,
}

impl Line<'_> {
    pub fn is_blank(&self) -> bool {
        is_blank(self.text)
    }

    /// An error that names the file and this line.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::input_at(self.path, self.number, cause)
    }
}

pub(crate) fn is_blank(text: &str) -> bool {
    // DOS programs end a file with Ctrl-Z.
    text.chars().all(|c| c.is_whitespace() || c == '\x1A')
}

/// A text file, read line by line.
pub struct Lines {
    path: PathBuf,
    source: BufReader<Box<dyn Read + Send>>,
    /// The encoding, where it is not Unicode and so had to be guessed.
    guessed: Option<&'static Encoding>,
    line: String,
    number: u64,
    after_carriage_return: bool,
    follows_lone_return: bool,
    has_line_feed: bool,
    line_limit: u64,
}

impl Lines {
    /// Opens a file of at most `limit` bytes, also once unpacked. Parquet is read as JSON lines.
    pub fn open(path: &Path, limit: u64) -> Result<Self> {
        let failed = |cause| unreadable(path, &cause);
        let file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(Error::input(path, "this is a folder; name a file in it"));
        }
        if metadata.len() > limit {
            return Err(Error::input(path, too_large(limit)));
        }
        let content = packed::content(file).map_err(failed)?;
        let mut rest = Bounded {
            content,
            left: limit,
            limit,
        };
        let mut sample = Vec::new();
        let mut beginning = (&mut rest).take(SAMPLE_BYTES);
        beginning.read_to_end(&mut sample).map_err(failed)?;
        if let Some((_, cause)) = NOT_TEXT.iter().find(|(start, _)| sample.starts_with(start)) {
            return Err(Error::input(path, cause));
        }
        // The sample may end inside a character.
        let end = sample.iter().rposition(u8::is_ascii).map_or(0, |at| at + 1);
        let marked = Encoding::for_bom(&sample).map(|(encoding, _)| encoding);
        let encoding = marked.unwrap_or_else(|| guess_encoding(&sample[..end]));
        if encoding.is_ascii_compatible() && sample.iter().take(4096).any(|&byte| byte == 0) {
            let cause = "this is not a text file; export the data as UTF-8 text";
            return Err(Error::input(path, cause));
        }

        let source = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding).filter(|&encoding| encoding != UTF_8))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(Cursor::new(sample).chain(rest));
        Ok(Self {
            path: path.to_owned(),
            source: BufReader::with_capacity(1 << 16, Box::new(source)),
            guessed: Some(encoding).filter(|it| it.output_encoding() != UTF_8),
            line: String::new(),
            number: 0,
            after_carriage_return: false,
            follows_lone_return: false,
            has_line_feed: false,
            line_limit: LINE_LIMIT,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The next line that is not blank.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        while self.advance()? {
            if !self.current().is_blank() {
                return Ok(Some(self.current()));
            }
        }
        Ok(None)
    }

    /// The next line, for formats in which blank lines have a meaning.
    pub fn next_line_or_blank(&mut self) -> Result<Option<Line<'_>>> {
        Ok(self.advance()?.then(|| self.current()))
    }

    /// Says so if the encoding had to be guessed for the lines read so far.
    pub fn warning(&self) -> Option<Warning> {
        let name = file_name(&self.path);
        let encoding = self.guessed?.name().replace("windows", "Windows");
        Some(Warning::new(
            format!("{name} is not UTF-8 and was read as {encoding}"),
            "if it has another encoding, save it as UTF-8",
        ))
    }

    /// Whether a carriage return alone parts the last line from the one before it.
    pub(crate) fn follows_lone_return(&self) -> bool {
        self.follows_lone_return
    }

    /// Whether any line so far has ended in a line feed.
    pub(crate) fn has_line_feed(&self) -> bool {
        self.has_line_feed
    }

    fn current(&self) -> Line<'_> {
        Line {
            text: &self.line,
            number: self.number,
            path: &self.path,
        }
    }

    fn advance(&mut self) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        if !self.read_line(&mut bytes)? {
            return Ok(false);
        }
        self.number += 1;
        self.line = String::from_utf8(bytes).or_else(|line| self.decode_late(line.as_bytes()))?;
        Ok(true)
    }

    /// Appends the bytes up to the next LF, CRLF or CR. False at the end of the file.
    fn read_line(&mut self, bytes: &mut Vec<u8>) -> Result<bool> {
        self.follows_lone_return = self.after_carriage_return;
        loop {
            let buffer = match self.source.fill_buf() {
                Ok([]) => return Ok(!bytes.is_empty()),
                Ok(buffer) => buffer,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => return Err(unreadable(&self.path, &cause)),
            };
            if std::mem::take(&mut self.after_carriage_return) && buffer[0] == b'\n' {
                self.source.consume(1);
                (self.follows_lone_return, self.has_line_feed) = (false, true);
                continue;
            }
            let end = memchr::memchr3(b'\n', b'\r', 0, buffer);
            let length = end.unwrap_or(buffer.len());
            let ending = end.map(|end| buffer[end]);
            bytes.extend_from_slice(&buffer[..length]);
            self.source.consume(length + usize::from(end.is_some()));

            let fault = |cause: &str| Err(Error::input_at(&self.path, self.number + 1, cause));
            if bytes.len() as u64 > self.line_limit {
                let limit = HumanBytes(self.line_limit);
                return fault(&format!("the line is over {limit}; split it"));
            }
            match ending {
                None => {}
                Some(0) => return fault("a NUL byte; the file is damaged, so fetch it again"),
                Some(ending) => {
                    self.after_carriage_return = ending == b'\r';
                    self.has_line_feed |= ending == b'\n';
                    return Ok(true);
                }
            }
        }
    }

    /// A file in another encoding may begin with more plain ASCII than the sample holds.
    fn decode_late(&mut self, line: &[u8]) -> Result<String> {
        let encoding = guess_encoding(line);
        self.guessed = Some(encoding);
        let text = encoding.decode_without_bom_handling_and_without_replacement(line);
        let cause = "damaged UTF-8; retype the broken character, or fetch the file again";
        text.map(String::from)
            .ok_or_else(|| self.current().error(cause))
    }
}

/// A whole file of at most `limit` bytes, with LF line ends, and any doubt about its encoding.
pub fn read(path: &Path, limit: u64) -> Result<(String, Option<Warning>)> {
    let mut lines = Lines::open(path, limit)?;
    // JSON is often one long line.
    lines.line_limit = u64::MAX;
    let mut text = String::new();
    while let Some(line) = lines.next_line_or_blank()? {
        text.push_str(if line.number > 1 { "\n" } else { "" });
        text.push_str(line.text);
    }
    Ok((text, lines.warning()))
}

/// The entries of a folder in order of name, less hidden ones such as macOS's `._` companions.
pub(crate) fn list_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(folder)?;
        entries.map(|entry| Ok(entry?.path())).collect()
    };
    let mut paths = list().map_err(|cause| unreadable(folder, &cause))?;
    paths.retain(|path| !file_name(path).starts_with('.'));
    paths.sort();
    Ok(paths)
}

/// A path's last part, which is all that a record may hold of it.
pub fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str());
    name.to_string_lossy().into_owned()
}

/// The name of the folder that holds `file`, even if the path to it is relative.
pub(crate) fn folder_name(file: &Path) -> Option<String> {
    let folder = file.with_file_name(".").canonicalize().ok()?;
    Some(folder.file_name()?.to_string_lossy().into_owned())
}

/// A user's value for a message: quoted, cut short, and with control characters escaped.
pub(crate) fn quoted(value: &str) -> String {
    const SHOWN: usize = 40;
    let shown: String = value.chars().take(SHOWN).collect();
    let more = if shown.len() < value.len() { "…" } else { "" };
    format!("{shown:?}{more}")
}

/// Holds pipes and compressed files, whose size is not known beforehand, to the limit too.
struct Bounded {
    content: Box<dyn Read + Send>,
    left: u64,
    limit: u64,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        let left = self.left.checked_sub(count as u64);
        self.left = left.ok_or_else(|| io::Error::other(too_large(self.limit)))?;
        Ok(count)
    }
}

fn too_large(limit: u64) -> String {
    let limit = HumanBytes(limit);
    format!("the file is over the limit of {limit} for its format; use a part of it")
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => Error::input(path, "no such file or folder; check the path"),
        io::ErrorKind::PermissionDenied => Error::input(path, "no permission to read it"),
        _ => Error::input(path, cause),
    }
}
