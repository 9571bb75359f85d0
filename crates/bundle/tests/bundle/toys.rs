//! Models of any small size, whose runs take a fraction of a preset's time.

use burn::tensor::Device;
use burnmark_core::random::Seed;
use burnmark_models::{bert, resnet};
use std::{fs, path::Path};

pub struct BertSizes {
    pub layers: usize,
    pub heads: usize,
    pub head_size: usize,
    pub intermediate_size: usize,
}

pub fn save_bert(sizes: &BertSizes, seed: Seed, folder: &Path) {
    let special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].map(String::from);
    let words = ('a'..='f').flat_map(|one| ('a'..='w').map(move |other| format!("xy{one}{other}")));
    let tokens = Vec::from_iter(special.into_iter().chain(words));
    let config = bert::Config {
        vocab_size: tokens.len(),
        hidden_size: sizes.heads * sizes.head_size,
        layers: sizes.layers,
        heads: sizes.heads,
        intermediate_size: sizes.intermediate_size,
        max_positions: 64,
        ..bert::Config::preset("tiny").unwrap()
    };
    let model = bert::Bert::new(&config, bert::Head::Pretraining, seed, &Device::flex());
    fs::create_dir_all(folder).unwrap();
    model.save(folder).unwrap();
    fs::write(folder.join("vocab.txt"), tokens.join("\n")).unwrap();
}

/// `widths` are those of the first convolution and of the four stages.
pub fn save_resnet(widths: [usize; 5], bottleneck: bool, seed: Seed, folder: &Path) {
    let [embedding_size, hidden_sizes @ ..] = widths;
    let config = resnet::Config {
        embedding_size,
        hidden_sizes,
        depths: [1; 4],
        bottleneck,
        classes: 11,
    };
    let model = resnet::ResNet::new(&config, seed, &Device::flex());
    model.save(&config, &[], folder).unwrap();
}
