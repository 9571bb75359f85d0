//! The one reader behind every text format. It streams, and reads a file the same however it was
//! saved: UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark, with any line ends.

use burnmark_core::{Error, Result, record::Warning};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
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
/// How far down a table may begin, below titles and export details.
const HEAD_LINES: usize = 30;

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
        // DOS programs end a file with Ctrl-Z.
        self.text.chars().all(|c| c.is_whitespace() || c == '\x1A')
    }

    /// An error that names the file and this line.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::input_at(self.path, self.number, cause)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Decoding {
    /// A byte-order mark or UTF-16 settles it, so other bytes are damage.
    Unicode,
    /// Lines are UTF-8 where they can be: a Windows-1252 file may begin with plain ASCII.
    Likely,
    Windows1252,
}

/// A text file, read line by line.
pub struct Lines {
    path: PathBuf,
    source: BufReader<Box<dyn Read + Send>>,
    decoding: Decoding,
    read_as_windows_1252: bool,
    line: String,
    number: u64,
    after_carriage_return: bool,
    line_limit: u64,
}

impl Lines {
    /// Opens a file of at most `limit` bytes.
    pub fn open(path: &Path, limit: u64) -> Result<Self> {
        let failed = |cause| unreadable(path, &cause);
        let mut file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(Error::input(path, "this is a folder; name a file in it"));
        }
        if metadata.len() > limit {
            return Err(Error::input(path, too_large(limit)));
        }
        let mut sample = Vec::new();
        let mut beginning = (&mut file).take(SAMPLE_BYTES);
        beginning.read_to_end(&mut sample).map_err(failed)?;
        let (encoding, mark_length, decoding) =
            detect_encoding(&sample).map_err(|cause| Error::input(path, cause))?;
        sample.drain(..mark_length);

        let rest = Bounded {
            file,
            left: limit.saturating_sub(sample.len() as u64),
            limit,
        };
        let bytes = Cursor::new(sample).chain(rest);
        let source: Box<dyn Read + Send> = if encoding == UTF_8 {
            Box::new(bytes)
        } else {
            let mut decoder = DecodeReaderBytesBuilder::new();
            Box::new(decoder.encoding(Some(encoding)).build(bytes))
        };
        Ok(Self {
            path: path.to_owned(),
            source: BufReader::with_capacity(1 << 16, source),
            decoding,
            read_as_windows_1252: false,
            line: String::new(),
            number: 0,
            after_carriage_return: false,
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

    /// The first lines that are not blank, with their numbers: a table's title, header and first rows.
    pub(crate) fn head(&mut self) -> Result<Vec<(u64, String)>> {
        let mut head = Vec::new();
        while head.len() < HEAD_LINES
            && let Some(line) = self.next_line()?
        {
            head.push((line.number, line.text.to_owned()));
        }
        Ok(head)
    }

    /// Says so if the encoding had to be guessed for the lines read so far.
    pub fn warning(&self) -> Option<Warning> {
        self.read_as_windows_1252.then(|| {
            let name = file_name(&self.path);
            Warning::new(
                format!("{name} is not UTF-8 and was read as Windows-1252"),
                "if it has another encoding, save it as UTF-8",
            )
        })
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
        self.line = self.decode(bytes)?;
        Ok(true)
    }

    /// Appends the bytes up to the next LF, CRLF or CR. False at the end of the file.
    fn read_line(&mut self, bytes: &mut Vec<u8>) -> Result<bool> {
        loop {
            let buffer = match self.source.fill_buf() {
                Ok([]) => return Ok(!bytes.is_empty()),
                Ok(buffer) => buffer,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => return Err(unreadable(&self.path, &cause)),
            };
            if std::mem::take(&mut self.after_carriage_return) && buffer[0] == b'\n' {
                self.source.consume(1);
                continue;
            }
            let end = memchr::memchr3(b'\n', b'\r', 0, buffer);
            let length = end.unwrap_or(buffer.len());
            let ending = end.map(|end| buffer[end]);
            bytes.extend_from_slice(&buffer[..length]);
            self.source.consume(length + usize::from(end.is_some()));

            let fault = |cause: &str| Err(Error::input_at(&self.path, self.number + 1, cause));
            if bytes.len() as u64 > self.line_limit {
                let limit = size(self.line_limit);
                return fault(&format!("the line is over {limit}; split it"));
            }
            match ending {
                None => {}
                Some(0) => return fault("a NUL byte; the file is damaged, so fetch it again"),
                Some(ending) => {
                    self.after_carriage_return = ending == b'\r';
                    return Ok(true);
                }
            }
        }
    }

    fn decode(&mut self, bytes: Vec<u8>) -> Result<String> {
        let bytes = if self.decoding == Decoding::Windows1252 && !bytes.is_ascii() {
            bytes
        } else {
            match String::from_utf8(bytes) {
                Ok(text) => return Ok(text),
                Err(invalid) => invalid.into_bytes(),
            }
        };
        let damaged = match self.decoding {
            Decoding::Unicode => true,
            Decoding::Likely => !looks_like_windows_1252(&bytes),
            Decoding::Windows1252 => false,
        };
        if damaged {
            let cause = "damaged UTF-8; retype the broken character, or fetch the file again";
            return Err(Error::input_at(&self.path, self.number, cause));
        }
        self.read_as_windows_1252 = true;
        Ok(WINDOWS_1252.decode_without_bom_handling(&bytes).0.into())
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
pub(crate) fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str());
    name.to_string_lossy().into_owned()
}

/// The name of the folder that holds `file`, even if the path to it is relative.
pub(crate) fn folder_name(file: &Path) -> Option<String> {
    let file = file.canonicalize().ok()?;
    Some(file.parent()?.file_name()?.to_string_lossy().into_owned())
}

/// A user's value for a message: quoted, cut short, and with control characters escaped.
pub(crate) fn quoted(value: &str) -> String {
    const SHOWN: usize = 40;
    let shown: String = value.chars().take(SHOWN).collect();
    let more = if shown.len() < value.len() { "…" } else { "" };
    format!("{shown:?}{more}")
}

/// The encoding to transcode from, the length of the byte-order mark, and how to read lines.
fn detect_encoding(sample: &[u8]) -> Result<(&'static Encoding, usize, Decoding), &'static str> {
    if sample.starts_with(b"PK\x03\x04") {
        return Err("this is a zip archive or a spreadsheet; unpack it, or save it as text");
    }
    if sample.starts_with(b"\x1F\x8B") {
        return Err("this file is compressed; unpack it with gunzip");
    }
    if sample.starts_with(b"version https://git-lfs") {
        return Err("this is a Git LFS pointer; fetch the file with `git lfs pull`");
    }
    if sample.starts_with(b"\xFF\xFE\0\0") || sample.starts_with(b"\0\0\xFE\xFF") {
        return Err("this file is UTF-32; save it as UTF-8");
    }
    if let Some((encoding, mark_length)) = Encoding::for_bom(sample) {
        return Ok((encoding, mark_length, Decoding::Unicode));
    }
    // Without a mark, UTF-16 shows in the zero high bytes of its ASCII characters.
    let start = &sample[..sample.len().min(4096)];
    let zeros = |first| (start.iter().skip(first).step_by(2).filter(|&&b| b == 0)).count();
    let (even, odd) = (zeros(0), zeros(1));
    let utf_16 = |high: usize, low: usize| high > start.len() / 8 && high > low * 8;
    match () {
        () if utf_16(odd, even) => Ok((UTF_16LE, 0, Decoding::Unicode)),
        () if utf_16(even, odd) => Ok((UTF_16BE, 0, Decoding::Unicode)),
        () if even + odd > 0 => Err("this is not a text file; export the data as UTF-8 text"),
        () => {
            // The sample may end inside a character.
            let end = sample.iter().rposition(u8::is_ascii).unwrap_or(0);
            let legacy = looks_like_windows_1252(&sample[..end]);
            let decoding = if legacy {
                Decoding::Windows1252
            } else {
                Decoding::Likely
            };
            Ok((UTF_8, 0, decoding))
        }
    }
}

/// Whether bytes that cannot be UTF-8 outnumber the multi-byte characters that can.
fn looks_like_windows_1252(bytes: &[u8]) -> bool {
    let (mut valid, mut invalid) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        valid += chunk.valid().bytes().filter(|&b| b >= 0xC0).count();
        invalid += usize::from(!chunk.invalid().is_empty());
    }
    invalid > valid
}

/// Holds pipes, whose size is not known beforehand, to the limit too.
struct Bounded {
    file: File,
    left: u64,
    limit: u64,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        let left = self.left.checked_sub(count as u64);
        self.left = left.ok_or_else(|| io::Error::other(too_large(self.limit)))?;
        Ok(count)
    }
}

fn too_large(limit: u64) -> String {
    let limit = size(limit);
    format!("the file is over the limit of {limit} for its format; use a part of it")
}

fn size(bytes: u64) -> indicatif::HumanBytes {
    indicatif::HumanBytes(bytes)
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => Error::input(path, "no such file or folder; check the path"),
        io::ErrorKind::PermissionDenied => Error::input(path, "no permission to read it"),
        _ => Error::input(path, cause),
    }
}
