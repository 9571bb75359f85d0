//! Safetensors files, read a tensor at a time so that loading does not double the memory.

use crate::parameters::Arrays;
use burn::tensor::{DType, TensorData};
use burnmark_core::{Error, Result, files};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorView},
};
use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

const TYPES: [(DType, Dtype); 8] = [
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U32, Dtype::U32),
    (DType::U8, Dtype::U8),
];

/// The text that a file carries beside its tensors.
pub type Notes = HashMap<String, String>;

/// Writes aside and renames.
pub fn write(path: &Path, arrays: &Arrays, notes: Notes) -> Result<()> {
    files::replace_file(path, |aside| {
        let views = arrays.iter().map(|(name, array)| {
            let known = TYPES.iter().find(|types| types.0 == array.dtype());
            let &(_, dtype) =
                known.ok_or_else(|| io::Error::other(format!("`{name}` has no storable type")))?;
            let view = TensorView::new(dtype, array.shape().to_vec(), array.as_bytes());
            Ok((name, view.map_err(io::Error::other)?))
        });
        let views = views.collect::<io::Result<Vec<_>>>()?;
        // The crate writes a private file of a random name. In a folder of a fixed name, what a
        // killed run left there is cleared by the next.
        let folder = aside.with_extension("writing");
        fs::remove_dir_all(&folder).ok();
        fs::create_dir(&folder)?;
        let written = folder.join("tensors");
        let outcome = safetensors::serialize_to_file(views, Some(notes), &written)
            .map_err(io::Error::other)
            .and_then(|()| {
                fs::set_permissions(&written, File::create(aside)?.metadata()?.permissions())?;
                fs::rename(&written, aside)
            });
        fs::remove_dir_all(&folder).ok();
        outcome
    })
}

/// Floats of every width come back as f32.
pub fn read(path: &Path) -> Result<(Arrays, Notes)> {
    let file =
        File::open(path).map_err(|cause| Error::input(path, format!("{cause}; check the path")))?;
    read_from(file).map_err(|cause| {
        let message = format!("not a whole safetensors file ({cause}); copy or download it again");
        Error::input(path, message)
    })
}

fn read_from(mut file: File) -> io::Result<(Arrays, Notes)> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let header_length = u64::from_le_bytes(length);
    let after_length = file.metadata()?.len().saturating_sub(8);
    if header_length > LARGEST_HEADER.min(after_length) {
        return Err(io::Error::other(
            "its header is longer than the file, or than 100 MB",
        ));
    }
    let mut header = vec![0; header_length as usize];
    file.read_exact(&mut header)?;
    // This also checks that the tensors follow one another and have the sizes of their shapes.
    let header: Metadata = serde_json::from_slice(&header)?;
    let (stated, present) = (header.data_len() as u64, after_length - header_length);
    if stated != present {
        return Err(io::Error::other(format!(
            "it holds {present} of {stated} bytes of data"
        )));
    }
    let mut arrays = Arrays::new();
    for name in header.offset_keys() {
        let info = header.info(&name).expect("the header lists it");
        let Some(&(dtype, _)) = TYPES.iter().find(|types| types.1 == info.dtype) else {
            return Err(io::Error::other(format!(
                "`{name}` has the unsupported type {}",
                info.dtype
            )));
        };
        let array = if dtype == DType::F32 {
            let mut values = vec![0f32; info.shape.iter().product()];
            file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
            TensorData::new(values, info.shape.clone())
        } else {
            let mut bytes = vec![0; info.data_offsets.1 - info.data_offsets.0];
            file.read_exact(&mut bytes)?;
            let array = TensorData::from_bytes_vec(bytes, info.shape.clone(), dtype);
            if dtype.is_float() {
                array.convert::<f32>()
            } else {
                array
            }
        };
        arrays.insert(name, array);
    }
    Ok((arrays, header.metadata().clone().unwrap_or_default()))
}
