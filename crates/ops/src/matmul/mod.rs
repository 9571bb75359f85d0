//! Batched matrix products, by Burn, cuBLASLt or one of our kernels. None has a backward pass.

#[cfg(feature = "gpu")]
pub(crate) mod gpu;
#[cfg(feature = "gpu")]
pub mod kernels;

use crate::{Implementation, Ops, host::Values};
use burn::tensor::{DType, Tensor};
use burnmark_cpu::gemm::{Matrix, Product};
use rayon::prelude::*;
use serde::Serialize;

/// Whose product runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Variant {
    /// One dot product for each element.
    Naive,
    /// 16 x 16 tiles in shared memory, which only a GPU has.
    Tiled,
    /// Register tiles and vector loads.
    Blocked,
    Burn,
}

impl Variant {
    pub const ALL: [Self; 4] = [Self::Naive, Self::Tiled, Self::Blocked, Self::Burn];

    pub fn name(self) -> &'static str {
        match self {
            Self::Naive => "naive",
            Self::Tiled => "tiled",
            Self::Blocked => "blocked",
            Self::Burn => "burn",
        }
    }
}

/// A variant, or the product that only measuring can choose.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Variant(Variant),
    CublasLt,
}

impl Kernel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Variant(variant) => variant.name(),
            Self::CublasLt => "cublaslt",
        }
    }
}

/// A batch of matrices as it lies in memory.
#[derive(Clone, Debug)]
pub struct Factor {
    pub stored: Tensor<3>,
    /// Whether each matrix enters the product transposed.
    pub transposed: bool,
}

impl Factor {
    /// As it enters the product.
    fn dims(&self) -> [usize; 3] {
        let [batch, rows, columns] = self.stored.dims();
        match self.transposed {
            true => [batch, columns, rows],
            false => [batch, rows, columns],
        }
    }

    fn view(self) -> Tensor<3> {
        match self.transposed {
            true => self.stored.swap_dims(1, 2),
            false => self.stored,
        }
    }
}

impl Ops {
    /// The variant that this implementation stands for on this device, where nothing is measured.
    pub fn matmul_variant(&self) -> Variant {
        // On a GPU Burn's product can use tensor cores, and ours cannot.
        match self.implementation() {
            Implementation::Tuned if self.on_cpu() => Variant::Blocked,
            _ => Variant::Burn,
        }
    }

    /// What this implementation runs for these factors: for `tuned` on a GPU, its contest's winner.
    #[doc(hidden)]
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    pub fn matmul_kernel(&self, factors: &[Factor; 2]) -> Kernel {
        #[cfg(feature = "gpu")]
        if self.is_tuned_on_gpu() {
            return gpu::winner(self, factors);
        }
        Kernel::Variant(self.matmul_variant())
    }

    /// [`Ops::matmul`], by the kernel that [`Ops::matmul_kernel`] gave.
    #[doc(hidden)]
    pub fn matmul_by(&self, kernel: Kernel, [left, right]: [Factor; 2]) -> Tensor<3> {
        match kernel {
            #[cfg(feature = "gpu")]
            kernel if self.is_tuned_on_gpu() && kernel != Kernel::Variant(Variant::Burn) => {
                let _op = self.operator("matmul");
                gpu::product(kernel, left.view(), right.view())
            }
            Kernel::Variant(variant) => self.matmul(variant, left, right),
            Kernel::CublasLt => unreachable!("only `tuned` on a GPU takes a library"),
        }
    }

    /// `[batch, m, k]` by `[batch, k, n]`, in the factors' type. `Tiled` needs a GPU.
    pub fn matmul(&self, variant: Variant, left: Factor, right: Factor) -> Tensor<3> {
        let _op = self.operator("matmul");
        if variant == Variant::Burn {
            return left.view().matmul(right.view());
        }
        self.swap_in("matmul");
        #[cfg(feature = "gpu")]
        if !self.on_cpu() {
            return gpu::product(Kernel::Variant(variant), left.view(), right.view());
        }
        let dtype = left.stored.dtype();
        let (left, right) = (HostFactor::of(left), HostFactor::of(right));
        let shape = [left.shape[0], left.shape[1], right.shape[2]];
        let values = match variant {
            Variant::Naive => naive(&left, &right),
            Variant::Blocked => blocked(&left, &right),
            _ => unreachable!("`cpu` has no shared memory to tile"),
        };
        let product = crate::faults::in_output(Values::new(values, shape));
        product.into_tensor().cast(dtype)
    }
}

struct HostFactor {
    values: Values,
    /// As it enters the product.
    shape: [usize; 3],
    transposed: bool,
}

impl HostFactor {
    fn of(factor: Factor) -> Self {
        Self {
            shape: factor.dims(),
            values: Values::of(factor.stored.cast(DType::F32)),
            transposed: factor.transposed,
        }
    }

    fn slice(&self, batch: usize) -> &[f32] {
        &self.values[batch * self.shape[1] * self.shape[2]..]
    }

    fn matrix(&self, batch: usize) -> Matrix<'_> {
        let [_, rows, columns] = self.shape;
        match self.transposed {
            true => Matrix::new(self.slice(batch), columns, rows).t(),
            false => Matrix::new(self.slice(batch), rows, columns),
        }
    }

    /// From one row to the next, and from one column to the next.
    fn steps(&self) -> [usize; 2] {
        match self.transposed {
            true => [1, self.shape[1]],
            false => [self.shape[2], 1],
        }
    }
}

fn naive(left: &HostFactor, right: &HostFactor) -> Vec<f32> {
    let ([batches, m, k], n) = (left.shape, right.shape[2]);
    let ([left_row, left_k], [right_k, right_column]) = (left.steps(), right.steps());
    let mut output = vec![0.0; batches * m * n];
    output
        .par_chunks_mut(n)
        .enumerate()
        .for_each(|(row, sums)| {
            let (a, b) = (
                &left.slice(row / m)[row % m * left_row..],
                right.slice(row / m),
            );
            for (j, sum) in sums.iter_mut().enumerate() {
                *sum = (0..k)
                    .map(|p| a[p * left_k] * b[p * right_k + j * right_column])
                    .sum();
            }
        });
    output
}

fn blocked(left: &HostFactor, right: &HostFactor) -> Vec<f32> {
    let ([batches, m, _], n) = (left.shape, right.shape[2]);
    let length = batches * m * n;
    let mut output = Vec::with_capacity(length);
    // A few whole products for each thread balance well enough, and share no packing.
    let serial = batches >= 4 * rayon::current_num_threads();
    let matrices = output.spare_capacity_mut()[..length].par_chunks_mut(m * n);
    matrices.enumerate().for_each(|(batch, matrix)| {
        let product = Product::new(left.matrix(batch), right.matrix(batch));
        if serial { product.serial() } else { product }.write_uninit(matrix, n);
    });
    // SAFETY: each product has written the whole of its matrix.
    unsafe { output.set_len(length) };
    output
}
