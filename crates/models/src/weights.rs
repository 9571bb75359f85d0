//! The forms that a folder's weights come in: safetensors or PyTorch's own, whole or in shards.

use burn::tensor::{DType, TensorData};
use burnmark_core::{Error, Result, files};
use burnmark_ops::{parameters::Arrays, tensor_file};
use pytorch_reader::{DType as Stored, PytorchReader};
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::{Path, PathBuf},
};

/// In the order in which `transformers` looks for them.
const FORMS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// Asks for each file of a model's weights by name, as a download needs, and gives their folder.
pub fn gather(
    optional: impl Fn(&str) -> Result<Option<PathBuf>>,
    needed: impl Fn(&str) -> Result<PathBuf>,
) -> Result<PathBuf> {
    let found = FORMS.iter().find_map(|name| optional(name).transpose());
    let mut path = found.unwrap_or_else(|| needed(FORMS[0]))?;
    for shard in shards(&path)?.unwrap_or_default() {
        needed(&shard)?;
    }
    path.pop();
    Ok(path)
}

/// A folder's weights with floats as f32, and the file to name in a message about them.
pub(crate) fn read(folder: &Path) -> Result<(Arrays, PathBuf)> {
    let Some(path) = FORMS
        .iter()
        .map(|name| folder.join(name))
        .find(|it| it.exists())
    else {
        let cause = "not found, nor pytorch_model.bin or an index of shards; `save_pretrained` in \
                     `transformers` writes it";
        return Err(Error::input(&folder.join(FORMS[0]), cause));
    };
    let mut arrays = Arrays::new();
    let shards = shards(&path)?.map(|names| names.iter().map(|it| folder.join(it)).collect());
    for file in shards.unwrap_or_else(|| vec![path.clone()]) {
        arrays.extend(
            match file.extension().is_some_and(|it| it == "safetensors") {
                true => tensor_file::read(&file)?.0,
                false => read_pickled(&file)?,
            },
        );
    }
    Ok((arrays, path))
}

/// The names of the files that `path` lists, if it is an index.
fn shards(path: &Path) -> Result<Option<BTreeSet<String>>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    if path.extension().is_none_or(|it| it != "json") {
        return Ok(None);
    }
    let names = BTreeSet::from_iter(files::read_json::<Index>(path)?.weight_map.into_values());
    match names
        .iter()
        .find(|name| Path::new(name).file_name() != Some(name.as_ref()))
    {
        Some(name) => Err(Error::input(
            path,
            format!("the shard {name:?} is not beside it; save the model again"),
        )),
        None => Ok(Some(names)),
    }
}

/// Burn's reader parses the pickle, and runs none of it.
fn read_pickled(path: &Path) -> Result<Arrays> {
    let fault = |cause: &dyn Display| {
        let message =
            format!("not a whole PyTorch file of weights ({cause}); copy or download it again");
        Error::input(path, message)
    };
    let reader = PytorchReader::new(path).map_err(|cause| fault(&cause))?;
    let mut arrays = Arrays::new();
    for (name, tensor) in reader.into_tensors() {
        let dtype = match tensor.dtype() {
            Stored::F64 => DType::F64,
            Stored::F32 => DType::F32,
            Stored::F16 => DType::F16,
            Stored::BF16 => DType::BF16,
            Stored::I64 | Stored::U64 => DType::I64,
            Stored::I32 | Stored::U32 => DType::I32,
            Stored::I16 | Stored::U16 => DType::I16,
            Stored::I8 | Stored::U8 | Stored::Bool => DType::U8,
        };
        let bytes = tensor.read().map_err(|cause| fault(&cause))?;
        let array = match dtype {
            // By value, since a kernel needs them aligned.
            DType::F32 => {
                let values = bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it));
                TensorData::new(values.collect(), tensor.shape().to_vec())
            }
            _ => TensorData::from_bytes_vec(bytes, tensor.shape().to_vec(), dtype),
        };
        arrays.insert(
            name,
            if dtype.is_float() {
                array.convert::<f32>()
            } else {
                array
            },
        );
    }
    Ok(arrays)
}
