//! A hash of data as it was read, so that records can tell whether two runs saw the same examples.

use xxhash_rust::xxh3::Xxh3;

/// Collects values in order. The result is the same on every platform.
#[derive(Clone, Default)]
pub struct Fingerprint(Xxh3);

impl Fingerprint {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn number(&mut self, value: u64) {
        self.0.update(&value.to_le_bytes());
    }

    /// Adds the length too, so that `"ab", "c"` differs from `"a", "bc"`.
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.0.update(bytes);
    }

    pub fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    /// Adds a list of ids, and its length.
    pub fn ids(&mut self, ids: &[u32]) {
        let bytes: Vec<u8> = ids.iter().flat_map(|id| id.to_le_bytes()).collect();
        self.bytes(&bytes);
    }

    /// Sixteen hexadecimal digits, for a record's `data.fingerprint`.
    pub fn finish(&self) -> String {
        format!("{:016x}", self.0.digest())
    }
}
