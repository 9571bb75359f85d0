//! A tensor whose rank is known only at run time.

use crate::op::RANK;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Float,
    Int,
    /// Held as the integers 0 and 1.
    Bool,
}

/// Its shape has leading ones up to [`RANK`].
#[derive(Clone, Debug)]
pub enum Value {
    Floats(Tensor<RANK>),
    Ints(Tensor<RANK, Int>),
}

/// Does the same to either kind.
macro_rules! each_kind {
    ($value:expr, |$tensor:ident| $body:expr) => {
        match $value {
            $crate::value::Value::Floats($tensor) => $crate::value::Value::Floats($body),
            $crate::value::Value::Ints($tensor) => $crate::value::Value::Ints($body),
        }
    };
}
pub(crate) use each_kind;

pub fn padded(shape: &[usize]) -> [usize; RANK] {
    let mut dims = [1; RANK];
    dims[RANK - shape.len()..].copy_from_slice(shape);
    dims
}

/// ONNX counts in 64 bits, which a GPU may not have.
pub fn int_type(device: &Device) -> DType {
    match *device == Device::flex() {
        true => DType::I64,
        false => DType::I32,
    }
}

impl Value {
    /// From f32 or i64. It goes up flat, since CubeCL would copy it row by row.
    pub fn upload(data: TensorData, device: &Device) -> Self {
        let (length, dims) = (data.num_elements(), padded(data.shape()));
        let (bytes, _, dtype) = data.into_parts();
        let flat = TensorData::from_bytes(bytes, [length], dtype);
        if dtype == DType::F32 {
            return Self::Floats(Tensor::<1>::from_data(flat, (device, dtype)).reshape(dims));
        }
        let own = int_type(device);
        let flat = match own {
            DType::I64 => flat,
            _ => {
                let narrowed = flat
                    .iter::<i64>()
                    .map(|it| it.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
                TensorData::new(narrowed.collect(), [length])
            }
        };
        Self::Ints(Tensor::<1, Int>::from_data(flat, (device, own)).reshape(dims))
    }

    pub fn into_data(self) -> TensorData {
        match self {
            Self::Floats(tensor) => tensor.into_data(),
            Self::Ints(tensor) => tensor.into_data(),
        }
    }

    pub fn floats(self) -> Tensor<RANK> {
        match self {
            Self::Floats(tensor) => tensor,
            Self::Ints(tensor) => tensor.float().cast(DType::F32),
        }
    }

    pub fn ints(self) -> Tensor<RANK, Int> {
        match self {
            Self::Floats(tensor) => {
                let own = int_type(&tensor.device());
                tensor.int().cast(own)
            }
            Self::Ints(tensor) => tensor,
        }
    }
}
