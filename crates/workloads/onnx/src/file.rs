//! Reads an ONNX file and its tensors, and trusts nothing in it.

use crate::{
    graph::{Fault, Outcome, count},
    lower,
    value::Kind,
};
use burn::tensor::TensorData;
use burnmark_core::{Error, Result};
use onnx_ir::{GraphProto, Message, ModelProto, TensorProto, ValueInfoProto};
use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::{Component, Path, PathBuf},
};

/// Protobuf's own limit. A larger model keeps its weights in other files.
const LARGEST_FILE: u64 = 2 << 30;
/// Later versions changed little. Optimum's older exports have this one.
const OLDEST_OPSET: i64 = 11;
const AGAIN: &str = "export or copy it again";

pub struct Model {
    pub path: PathBuf,
    pub graph: GraphProto,
    pub opset: i64,
    /// Of the file and its external weights.
    pub bytes: u64,
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Model {
    pub fn read(path: &Path) -> Result<Self> {
        let fault = |cause: String| Error::input(path, cause);
        let unreadable = |cause: std::io::Error| fault(format!("{cause}; check the path"));
        let length = fs::metadata(path).map_err(unreadable)?.len();
        if length > LARGEST_FILE {
            return Err(fault(
                "over 2 GiB, which no ONNX file can be; export it with external weights".into(),
            ));
        }
        let bytes = fs::read(path).map_err(unreadable)?;
        if bytes.starts_with(b"version https://git-lfs") {
            return Err(fault(
                "it is a Git LFS pointer, and not the model; run `git lfs pull`".into(),
            ));
        }
        let mut proto = ModelProto::parse_from_tokio_bytes(&bytes.into())
            .map_err(|cause| fault(format!("not a whole ONNX model ({cause}); {AGAIN}")))?;
        let graph = proto.graph.take().filter(|graph| !graph.output.is_empty());
        let graph =
            graph.ok_or_else(|| fault(format!("it has no graph with an output; {AGAIN}")))?;
        refuse_unknown_operators(&graph).map_err(fault)?;
        let opset = proto.opset_import.iter().find(|it| is_standard(&it.domain));
        let opset = opset.map_or(0, |it| it.version);
        if opset < OLDEST_OPSET {
            return Err(fault(format!(
                "its opset is {opset}; export it with opset 13 or later"
            )));
        }
        let mut model = Self {
            path: path.into(),
            graph,
            opset,
            bytes: length,
        };
        let external = (model.graph.initializer.iter())
            .filter_map(|it| model.external_file(it).ok().flatten());
        let sizes = HashSet::<_>::from_iter(external)
            .into_iter()
            .filter_map(|it| fs::metadata(it).ok());
        model.bytes += sizes.map(|it| it.len()).sum::<u64>();
        Ok(model)
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::input(&self.path, cause)
    }

    /// Those that are no weights.
    pub fn inputs(&self) -> impl Iterator<Item = &ValueInfoProto> {
        let weights = HashSet::<_>::from_iter(self.graph.initializer.iter().map(|it| &it.name));
        self.graph
            .input
            .iter()
            .filter(move |it| !weights.contains(&it.name))
    }

    pub fn parameters(&self) -> u64 {
        let floats =
            (self.graph.initializer.iter()).filter(|it| kind(it.data_type) == Ok(Kind::Float));
        floats
            .filter_map(|it| count(&shape(it).ok()?).ok())
            .sum::<usize>() as u64
    }

    /// As f32 or i64. Its size is held to the bytes that exist before any are set aside.
    pub fn tensor(&self, tensor: &TensorProto) -> Outcome<(TensorData, Kind)> {
        let (kind, shape) = (kind(tensor.data_type)?, shape(tensor)?);
        let (length, width) = (count(&shape)?, width(tensor.data_type));
        let external = self.external_bytes(tensor, length * width)?;
        let raw = external.as_deref().unwrap_or(&tensor.raw_data);
        let mismatch = |found: usize| {
            format!("its shape {shape:?} has {length} values, and it holds {found}; {AGAIN}")
        };
        if kind == Kind::Float {
            let values: Vec<f32> = match width {
                4 => decoded(raw, f32::from_le_bytes)
                    .chain(tensor.float_data.iter().copied())
                    .collect(),
                _ => (decoded(raw, f64::from_le_bytes).chain(tensor.double_data.iter().copied()))
                    .map(|it| it as f32)
                    .collect(),
            };
            return match values.len() == length {
                true => Ok((TensorData::new(values, shape), kind)),
                false => Err(mismatch(values.len())),
            };
        }
        let narrow = tensor.int32_data.iter().map(|&it| i64::from(it));
        let values: Vec<i64> = match width {
            8 => decoded(raw, i64::from_le_bytes)
                .chain(tensor.int64_data.iter().copied())
                .collect(),
            4 => decoded(raw, i32::from_le_bytes)
                .map(i64::from)
                .chain(narrow)
                .collect(),
            _ => (raw.iter().map(|&it| i64::from(it)).chain(narrow))
                .map(|it| i64::from(it != 0))
                .collect(),
        };
        match values.len() == length {
            true => Ok((TensorData::new(values, shape), kind)),
            false => Err(mismatch(values.len())),
        }
    }

    /// A plain file inside the model's folder, even once links are followed.
    fn external_file(&self, tensor: &TensorProto) -> Outcome<Option<PathBuf>> {
        let Some(location) = external(tensor, "location") else {
            return Ok(None);
        };
        let outside = || {
            format!(
                "its values are said to be in {location:?}, which is no file inside the model's folder; copy them there, and export it again if need be"
            )
        };
        let is_inward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(is_inward) {
            return Err(outside());
        }
        let folder = self.path.parent().filter(|it| !it.as_os_str().is_empty());
        let found = folder
            .unwrap_or(Path::new("."))
            .canonicalize()
            .and_then(|folder| {
                let file = folder.join(location).canonicalize()?;
                Ok(Some(file).filter(|file| file.starts_with(&folder) && file.is_file()))
            });
        let found = found.map_err(|cause| {
            format!("its values are in {location:?}: {cause}; put that file beside the model")
        })?;
        found.ok_or_else(outside).map(Some)
    }

    fn external_bytes(&self, tensor: &TensorProto, length: usize) -> Outcome<Option<Vec<u8>>> {
        let Some(path) = self.external_file(tensor)? else {
            return Ok(None);
        };
        let number = |key, default: u64| external(tensor, key).map_or(Ok(default), str::parse);
        let (Ok(offset), Ok(true)) = (
            number("offset", 0),
            number("length", length as u64).map(|it| it == length as u64),
        ) else {
            return Err(format!(
                "its external offset or length does not fit its shape; {AGAIN}"
            ));
        };
        let read = File::open(&path).and_then(|mut file| {
            if file.metadata()?.len().saturating_sub(offset) < length as u64 {
                return Err(std::io::Error::other("it ends too soon"));
            }
            let mut bytes = vec![0; length];
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut bytes).map(|()| Some(bytes))
        });
        read.map_err(|cause| {
            format!(
                "cannot read its values from {}: {cause}; {AGAIN}",
                path.display()
            )
        })
    }
}

fn refuse_unknown_operators(graph: &GraphProto) -> Outcome<()> {
    let mut unknown = BTreeMap::<String, usize>::new();
    for node in &graph.node {
        let name = match is_standard(&node.domain) {
            true if lower::knows(&node.op_type) => continue,
            true => node.op_type.clone(),
            false => format!("{}.{}", node.domain, node.op_type),
        };
        *unknown.entry(name).or_default() += 1;
    }
    if unknown.is_empty() {
        return Ok(());
    }
    let list = unknown
        .iter()
        .map(|(name, uses)| format!("{} ({uses}×)", name.escape_debug()));
    Err(format!(
        "it has operators that `onnx` does not run: {}; export it without them, and without quantising or optimising it \
         (docs/workloads/onnx.md lists those that run)",
        Vec::from_iter(list).join(", ")
    ))
}

fn external<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    let entry = tensor.external_data.iter().find(|entry| entry.key == key);
    entry.map(|entry| entry.value.as_str())
}

fn decoded<T, const N: usize>(raw: &[u8], read: fn([u8; N]) -> T) -> impl Iterator<Item = T> {
    raw.as_chunks().0.iter().map(move |&bytes| read(bytes))
}

fn shape(tensor: &TensorProto) -> Outcome<Vec<usize>> {
    let sizes = tensor.dims.iter().map(|&size| usize::try_from(size));
    (sizes.collect::<Result<_, _>>()).map_err(|_| format!("its shape has a negative size; {AGAIN}"))
}

/// From ONNX's number for an element type.
pub fn kind(data_type: i32) -> Result<Kind, Fault> {
    let name = match data_type {
        1 | 11 => return Ok(Kind::Float),
        6 | 7 => return Ok(Kind::Int),
        9 => return Ok(Kind::Bool),
        2 => "uint8".into(),
        3 => "int8".into(),
        8 => "string".into(),
        10 => "float16".into(),
        16 => "bfloat16".into(),
        other => format!("number {other}"),
    };
    Err(format!(
        "its element type is {name}, and only float, double, int32, int64 and bool run; export it in float32"
    ))
}

fn width(data_type: i32) -> usize {
    match data_type {
        7 | 11 => 8,
        9 => 1,
        _ => 4,
    }
}
