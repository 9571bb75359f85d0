//! The wide kernels as an H100 would get them, and what their PTX must hold.

use super::{B, hopper};
use burnmark_ops::gpu::kernels::wide::{
    GridCompilationArg, UNITS, dense, dropout,
    embedding::{self, Joining},
    flash, logit, loss, norm, softmax,
    tiles::Form,
    totals,
};
use cubecl::{
    cuda::CudaRuntime,
    ir::{FloatKind, UIntKind},
    prelude::*,
};
use std::sync::Arc;

pub struct Kernel {
    pub name: &'static str,
    pub definition: KernelDefinition,
    /// Parts of instructions.
    pub wanted: Vec<&'static str>,
    pub needs_hopper: bool,
}

/// In bf16 every kernel, and in the other types those whose code differs by more than a cast.
pub fn kernels() -> Vec<Kernel> {
    let [f32, f16, bf16] = [FloatKind::F32, FloatKind::F16, FloatKind::BF16].map(ElemType::Float);
    let grid = |lanes| GridCompilationArg {
        rows: (),
        columns: (),
        parts: (),
        lanes,
        plane: 32,
    };
    let draw = || {
        let draw = dropout::DrawCompilationArg {
            keys: B,
            slot: (),
            threshold: (),
            scale: (),
        };
        ComptimeOptionCompilationArg::Some(draw)
    };
    let mut kernels = Vec::new();
    // Each kernel's arguments: `B` for a buffer, `()` for a scalar, and the values known to its compiler.
    macro_rules! add {
        ($units:expr, $wanted:expr => $($family:ident::$name:ident::$kernel:ident($($argument:expr),*);)*) => {$(
            let cube = *CubeDim::new_1d($units as u32);
            let settings = KernelSettings::new(cube, ExecutionMode::Checked, AddressType::U32);
            let target = Arc::new(CudaRuntime::target_properties());
            let kernel = $family::$name::$kernel::new(settings, hopper(), target, $($argument),*);
            let wanted = $wanted.to_vec();
            let needs_hopper = wanted.contains(&VECTOR_ATOMIC);
            kernels.push(Kernel { name: stringify!($name), definition: kernel.define(), wanted, needs_hopper });
        )*};
    }
    add! { UNITS, [LOAD, STORE] =>
        dropout::drop_out::DropOut(B, B, (), draw(), 8, bf16);
        dropout::drop_out::DropOut(B, B, (), draw(), 4, f32);
        totals::column_parts::ColumnParts(B, B, grid(32), 8, bf16);
        totals::total_parts::TotalParts(B, B, grid(8), 4);
        totals::total_parts_of_two::TotalPartsOfTwo(B, B, B, grid(8), 4);
        totals::total_slices::TotalSlices(B, B, (), (), 8, bf16);
        dense::epilogue::Epilogue(B, B, B, grid(32), ComptimeOptionCompilationArg::None, true, 8, bf16);
        dense::epilogue::Epilogue(B, B, B, grid(8), draw(), false, 8, f16);
        dense::epilogue_backward::EpilogueBackward(B, B, B, B, B, grid(32), ComptimeOptionCompilationArg::None, true, 8, bf16);
        dense::epilogue_backward::EpilogueBackward(B, B, B, B, B, grid(16), draw(), false, 4, f32);
        embedding::look_up::LookUp(B, B, B, B, B, (), (), (), Joining::Concatenation, 8, bf16);
        embedding::look_up::LookUp(B, B, B, B, B, (), (), (), Joining::Product, 4, f32);
        loss::cross_entropy_backward::CrossEntropyBackward(B, B, B, B, B, grid(32), (), false, 8, bf16);
        loss::binary_cross_entropy_backward::BinaryCrossEntropyBackward(B, B, B, B, (), 4, f32);
        logit::logit_backward::LogitBackward(B, B, B, B, B, B, B, grid(16), (), 8, bf16);
        logit::logit_totals::LogitTotals(B, B, B, grid(8), 4);
    }
    add! { UNITS, [STORE] =>
        embedding::clear::Clear(B, (), 4);
    }
    add! { UNITS, [LOAD, STORE, SHUFFLE] =>
        norm::residual_norm::ResidualNorm(B, B, B, B, B, B, B, grid(32), draw(), (), 3, true, 8, bf16);
        norm::residual_norm_backward::ResidualNormBackward(B, B, B, B, B, B, B, grid(32), draw(), 3, 8, bf16);
        norm::residual_norm_backward::ResidualNormBackward(B, B, B, B, B, B, B, grid(32), draw(), 8, 4, f32);
        softmax::softmax::Softmax(B, B, B, B, grid(16), draw(), (), 8, bf16);
        softmax::softmax_backward::SoftmaxBackward(B, B, B, B, B, grid(16), draw(), (), 8, bf16);
    }
    add! { UNITS, [LOAD, SHUFFLE] =>
        loss::cross_entropy::CrossEntropy(B, B, B, B, grid(256), (), false, 8, bf16);
        loss::cross_entropy::CrossEntropy(B, B, B, B, grid(32), (), true, 4, f32);
        loss::binary_cross_entropy::BinaryCrossEntropy(B, B, B, grid(1), 4, f32);
        logit::logit::Logit(B, B, B, B, B, grid(16), (), 8, bf16);
    }
    add! { UNITS, [LOAD, VECTOR_ATOMIC] =>
        embedding::scatter::Scatter(B, B, B, B, B, grid(16), (), (), true, true, 4, 4, bf16, f32);
    }
    add! { UNITS, [LOAD] =>
        embedding::scatter::Scatter(B, B, B, B, B, grid(32), (), (), false, true, 4, 1, f32, f32);
        embedding::scatter::Scatter(B, B, B, B, B, grid(32), (), (), false, false, 4, 1, f32, ElemType::UInt(UIntKind::U32));
    }
    let tensor_cores = [LOAD, STORE, "mma.sync.aligned.m16n8k16", "ldmatrix"];
    for (element, head_width, own, others, wanted) in [
        (bf16, 64, 64, [64, 32], &tensor_cores[..]),
        (f16, 32, 64, [64, 64], &tensor_cores[..]),
        (bf16, 128, 64, [32, 32], &tensor_cores[..]),
        (f32, 64, 32, [16, 16], &tensor_cores[..2]),
    ] {
        let (has_tensor_cores, vector) = (element != f32, 16 / element.size());
        let batch = |others| flash::BatchCompilationArg {
            sequences: (),
            length: (),
            heads: (),
            form: Form {
                head_width,
                own,
                others,
                plane: 32,
                has_tensor_cores,
            },
        };
        add! { 2 * own, wanted =>
            flash::flash::Flash(B, B, B, B, batch(others[0]), draw(), vector, element);
            flash::flash_to_queries::FlashToQueries(B, B, B, B, B, B, B, batch(others[0]), draw(), vector, element);
            flash::flash_to_keys::FlashToKeys(B, B, B, B, B, B, batch(others[1]), draw(), vector, element);
        }
    }
    kernels
}

const LOAD: &str = "ld.global.nc.v4.";
const STORE: &str = "st.global.v4.";
const SHUFFLE: &str = "shfl.sync.bfly";
const VECTOR_ATOMIC: &str = "add.v4.f32";
