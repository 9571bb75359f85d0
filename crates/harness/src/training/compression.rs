//! `--compress`: lossy gradients with error feedback, as in GRACE (Xu et al., 2021).
//!
//! What compression drops stays in a residual, which joins the next update's gradient.

use crate::values;
use half::{f16, slice::HalfFloatSliceExt};
use serde::{Serialize, Serializer};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    None,
    F16,
    /// Sends this share of each tensor: its largest values, with their places.
    TopK(f64),
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        match (text.as_str(), text.strip_prefix("topk:")) {
            ("none", _) => Ok(Self::None),
            ("f16", _) => Ok(Self::F16),
            (_, Some(ratio)) => values::number(
                ratio,
                |ratio| ratio > 0.0 && ratio <= 1.0,
                "above 0 and at most 1 after `topk:`",
            )
            .map(Self::TopK),
            _ => Err("give none, f16 or topk:RATIO, such as topk:0.1".into()),
        }
    }
}

impl Serialize for Compression {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::None => serializer.serialize_str("none"),
            Self::F16 => serializer.serialize_str("f16"),
            Self::TopK(ratio) => serializer.serialize_str(&format!("topk:{ratio}")),
        }
    }
}

/// Takes the nearest halves out of `residual`, each small enough for `ranks` of them to be added.
pub(super) fn take_halves(residual: &mut [f32], ranks: usize, halves: &mut [f16]) {
    const CHUNK: usize = 512;
    let limit = f16::MAX.to_f32() / 2.0 / ranks as f32;
    let mut sent = [0.0; CHUNK];
    for (residual, halves) in residual.chunks_mut(CHUNK).zip(halves.chunks_mut(CHUNK)) {
        let sent = &mut sent[..residual.len()];
        sent.iter_mut()
            .zip(&*residual)
            .for_each(|(sent, value)| *sent = value.clamp(-limit, limit));
        halves.convert_from_f32_slice(sent);
        halves.convert_to_f32_slice(sent);
        residual
            .iter_mut()
            .zip(sent)
            .for_each(|(value, sent)| *value -= *sent);
    }
}

/// Takes the largest `ratio` of one tensor out of its `residual`, one value at least, and appends
/// each as its place, counted from `first`, and its bits. Zeros need no sending.
pub(super) fn take_largest(
    residual: &mut [f32],
    ratio: f64,
    first: usize,
    entries: &mut Vec<[u32; 2]>,
) {
    let wanted = ((ratio * residual.len() as f64) as usize).max(1);
    // Without their signs, floats are ordered as their bits are.
    let size = |value: &f32| value.abs().to_bits();
    let mut sizes: Vec<u32> = residual.iter().map(size).collect();
    let (_, &mut threshold, above) = sizes.select_nth_unstable(residual.len() - wanted);
    let mut ties = wanted - above.iter().filter(|&&size| size > threshold).count();
    for (place, value) in residual.iter_mut().enumerate() {
        if size(value) < threshold.max(1) || (size(value) == threshold && ties == 0) {
            continue;
        }
        ties -= usize::from(size(value) == threshold);
        entries.push([(first + place) as u32, std::mem::take(value).to_bits()]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_are_taken_once_and_the_rest_is_kept() {
        let (mut residual, mut entries) = ([1.0, -3.0, 2.0, 0.5, -2.0], Vec::new());
        take_largest(&mut residual, 0.4, 10, &mut entries);
        assert_eq!(entries, [[11, (-3f32).to_bits()], [12, 2f32.to_bits()]]);
        assert_eq!(residual, [1.0, 0.0, 0.0, 0.5, -2.0]);
    }

    #[test]
    fn what_f16_cannot_hold_stays_in_the_residual() {
        let values = [1e-9, 0.1, -1e6];
        let (mut residual, mut halves) = (values, [f16::ZERO; 3]);
        take_halves(&mut residual, 2, &mut halves);
        assert!(residual.iter().all(|&left| left != 0.0));
        assert_eq!([0, 1, 2].map(|i| residual[i] + halves[i].to_f32()), values);
    }
}
