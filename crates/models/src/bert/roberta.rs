//! RoBERTa (Liu et al., arXiv:1907.11692) is BERT but for its checkpoints' names, rows of its
//! position table that no token reads, and a dropout before its head's first layer.

use burn::tensor::TensorData;
use burnmark_ops::parameters::Arrays;
use serde_json::Value;

/// How each of its names begins in BERT, and in RoBERTa.
const PREFIXES: [[&str; 2]; 3] = [
    ["bert.pooler.dense.", "classifier.dense."],
    ["classifier.", "classifier.out_proj."],
    ["bert.", "roberta."],
];
const POSITIONS: &str = "embeddings.position_embeddings.weight";

#[derive(Clone, Copy, Debug)]
pub(super) struct Roberta {
    /// Positions are counted from the number after this.
    pub padding_id: usize,
}

impl Roberta {
    pub const MODEL_TYPE: &str = "roberta";

    pub fn unread_positions(self) -> usize {
        self.padding_id + 1
    }

    /// RoBERTa's name for the weight that BERT calls `name`.
    pub fn name(name: &str) -> String {
        let renamed = PREFIXES
            .iter()
            .find_map(|[bert, own]| Some(format!("{own}{}", name.strip_prefix(bert)?)));
        renamed.unwrap_or_else(|| name.into())
    }

    /// Makes the position table of a checkpoint begin at the first token's row.
    pub fn drop_unread_positions(self, arrays: &mut Arrays) {
        change_positions(arrays, |values, width| {
            values
                .get(self.unread_positions() * width..)
                .map(<[f32]>::to_vec)
        });
    }

    pub fn restore_unread_positions(self, arrays: &mut Arrays) {
        change_positions(arrays, |values, width| {
            Some([&vec![0.0; self.unread_positions() * width], values].concat())
        });
    }

    /// Turns the fields of BERT's `config.json` into RoBERTa's.
    pub fn describe(self, fields: &mut Value, positions: usize) {
        fields["model_type"] = Self::MODEL_TYPE.into();
        fields["pad_token_id"] = self.padding_id.into();
        fields["max_position_embeddings"] = (positions + self.unread_positions()).into();
    }
}

/// A table of the wrong kind stays as it is, to be refused by its shape.
fn change_positions(arrays: &mut Arrays, change: impl Fn(&[f32], usize) -> Option<Vec<f32>>) {
    for (_, table) in arrays
        .iter_mut()
        .filter(|(name, _)| name.ends_with(POSITIONS))
    {
        if let (&[_, width @ (1..)], Ok(values)) = (&table.shape()[..], table.as_slice::<f32>())
            && let Some(values) = change(values, width)
        {
            let rows = values.len() / width;
            *table = TensorData::new(values, [rows, width]);
        }
    }
}
