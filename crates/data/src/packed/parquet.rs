//! A parquet file as JSON lines, so that whatever reads those reads it too.

use parquet::{
    basic::Compression::{GZIP, SNAPPY, UNCOMPRESSED},
    file::reader::{FileReader, SerializedFileReader},
    record::{Row, reader::RowIter},
};
use serde_json::Value;
use std::{
    fs::File,
    io::{self, Cursor, Read},
    panic::{self, AssertUnwindSafe},
};

/// A parquet file's rows.
pub(crate) struct Rows {
    rows: RowIter<'static>,
    /// Hugging Face's description of each column.
    features: Value,
}

impl Rows {
    pub fn new(file: File) -> io::Result<Self> {
        let reader = guarded(|| SerializedFileReader::new(file))?;
        let metadata = reader.metadata();
        let columns = metadata.row_groups().iter().flat_map(|it| it.columns());
        let mut methods = columns.map(|column| column.compression());
        if let Some(method) = methods.find(|it| !matches!(it, UNCOMPRESSED | SNAPPY | GZIP(_))) {
            let method = method.to_string();
            return Err(io::Error::other(format!(
                "the parquet file is compressed with {}; save it with snappy or gzip",
                method.split('(').next().unwrap_or_default()
            )));
        }
        let mut notes = metadata
            .file_metadata()
            .key_value_metadata()
            .into_iter()
            .flatten();
        let note = notes.find(|note| note.key == "huggingface");
        let note: Option<Value> = note.and_then(|it| serde_json::from_str(it.value.as_ref()?).ok());
        Ok(Self {
            features: note.unwrap_or_default()["info"]["features"].clone(),
            rows: RowIter::from_file_into(Box::new(reader)),
        })
    }

    pub fn next_row(&mut self) -> io::Result<Option<Row>> {
        guarded(|| self.rows.next().transpose())
    }

    /// The names of the classes that a column holds by number, where the file has them.
    pub fn class_names(&self, column: &str) -> &[Value] {
        self.features[column]["names"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }
}

pub(super) struct JsonLines {
    rows: Rows,
    line: Cursor<String>,
}

impl JsonLines {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            rows: Rows::new(file)?,
            line: Cursor::default(),
        })
    }
}

impl Read for JsonLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.position() == self.line.get_ref().len() as u64 {
            let Some(row) = self.rows.next_row()? else {
                return Ok(0);
            };
            let mut row = guarded(|| Ok(row.to_json_value()))?;
            // Classes are stored as numbers, whose order differs from one data set to the next.
            for (column, value) in row.as_object_mut().into_iter().flatten() {
                let names = self.rows.class_names(column);
                if let Some(name) = value.as_u64().and_then(|class| names.get(class as usize)) {
                    *value = name.clone();
                }
            }
            self.line = Cursor::new(format!("{row}\n"));
        }
        self.line.read(buffer)
    }
}

/// The library's row reader panics at some kinds of damage, and at types that it lacks.
fn guarded<T>(read: impl FnOnce() -> parquet::errors::Result<T>) -> io::Result<T> {
    let cause = match panic::catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "its reader gave up".into(),
    };
    Err(io::Error::other(format!(
        "the parquet file is damaged or of an unusual kind ({cause}); fetch it again, \
         or export it as JSON lines"
    )))
}
