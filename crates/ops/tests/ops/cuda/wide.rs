//! The wide kernels as an H100 would get them, and what their PTX must hold.

use super::{B, hopper};
use burnmark_ops::gpu::kernels::wide::{
    GridCompilationArg, UNITS, batch_norm, conv, dense, dropout,
    embedding::{self, Joining},
    flash, logit, loss, norm, pool, softmax,
    tiles::Form,
    totals,
    update::{self, Formula},
    windows::WindowsCompilationArg,
};
use cubecl::{
    cuda::CudaRuntime,
    ir::{FloatKind, UIntKind},
    prelude::*,
};
use cubecl_runtime::runtime::Runtime;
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
    let windows = |kernel, stride| WindowsCompilationArg {
        height: (),
        width: (),
        channels: (),
        kernel,
        stride,
    };
    let constants = || update::ConstantsCompilationArg {
        mean_rest: (),
        square_rest: (),
        epsilon: (),
        weight_decay: (),
    };
    let mut kernels = Vec::new();
    // Each kernel's arguments: `B` for a buffer, `()` for a scalar, its vectors' sizes, and the rest that its compiler knows.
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
        dense::epilogue::Epilogue(B, B, B, grid(32), ComptimeOptionCompilationArg::None, 8, true, bf16);
        dense::epilogue::Epilogue(B, B, B, grid(8), draw(), 8, false, f16);
        dense::epilogue_backward::EpilogueBackward(B, B, B, B, B, grid(32), ComptimeOptionCompilationArg::None, 8, true, bf16);
        dense::epilogue_backward::EpilogueBackward(B, B, B, B, B, grid(16), draw(), 4, false, f32);
        embedding::look_up::LookUp(B, B, B, B, B, (), (), (), 8, Joining::Concatenation, bf16);
        embedding::look_up::LookUp(B, B, B, B, B, (), (), (), 4, Joining::Product, f32);
        loss::cross_entropy_backward::CrossEntropyBackward(B, B, B, B, B, grid(32), (), 8, false, bf16);
        loss::binary_cross_entropy_backward::BinaryCrossEntropyBackward(B, B, B, B, (), 4, f32);
        logit::logit_backward::LogitBackward(B, B, B, B, B, B, B, grid(16), (), 8, bf16);
        logit::logit_totals::LogitTotals(B, B, B, grid(8), 4);
        batch_norm::channel_sums::ChannelSums(B, B, grid(8), 8, bf16);
        batch_norm::norm_relu::NormRelu(B, B, B, B, B, B, B, grid(32), (), 8, true, true, bf16);
        batch_norm::norm_relu_sums::NormReluSums(B, B, B, B, B, B, B, B, B, grid(32), (), 8, true, true, bf16);
        batch_norm::norm_relu_backward::NormReluBackward(B, B, B, B, B, B, B, B, B, grid(8), (), 8, true, bf16);
        conv::unfold::Unfold(B, B, windows(3, 1), (), (), 8, bf16);
        conv::fold::Fold(B, B, windows(3, 2), (), (), 8, bf16);
        pool::max_pool::MaxPool(B, B, B, windows(3, 2), (), 8, true, bf16);
        pool::max_pool_backward::MaxPoolBackward(B, B, B, windows(3, 2), (), 8, bf16);
        pool::mean_pool::MeanPool(B, B, (), (), (), 8, bf16);
        pool::mean_pool_backward::MeanPoolBackward(B, B, (), (), (), 8, bf16);
        update::place::Place(buffers(3), B, B, buffers(1), 4, bf16);
        update::update::Update(buffers(128), B, B, B, buffers(1), buffers(2), buffers(0), constants(), 4, Formula::Adam, 32, bf16);
        update::update::Update(buffers(3), B, B, B, buffers(0), buffers(1), buffers(0), constants(), 4, Formula::Sgd, 32, f32);
        update::update::Update(buffers(3), B, B, B, buffers(0), buffers(2), buffers(1), constants(), 4, Formula::Lamb, 32, f16);
        update::lamb_apply::LambApply(B, B, B, B, B, B, buffers(1), constants(), 4, 3, bf16);
        batch_norm::channel_moments::ChannelMoments(B, B, B, B, B, B, B, B, grid(8), (), (), 4, bf16);
    }
    // These take a value at a time, since they change the order of a filter's values.
    add! { UNITS, [""; 0] =>
        conv::arrange_filters::ArrangeFilters(B, B, (), (), (), (), bf16);
        conv::restore_filters::RestoreFilters(B, B, (), (), (), (), (), bf16);
    }
    add! { UNITS, [SHUFFLE] =>
        update::advance::Advance(B, B, B, (), (), (), (), (), (), true, true, 32);
        update::lamb_trust::LambTrust(B, B, B, 32);
    }
    add! { UNITS, [STORE] =>
        embedding::clear::Clear(B, (), 4);
    }
    add! { UNITS, [LOAD, STORE, SHUFFLE] =>
        norm::residual_norm::ResidualNorm(B, B, B, B, B, B, B, grid(32), draw(), (), 8, 3, true, bf16);
        norm::residual_norm_backward::ResidualNormBackward(B, B, B, B, B, B, B, grid(32), draw(), 8, 3, bf16);
        norm::residual_norm_backward::ResidualNormBackward(B, B, B, B, B, B, B, grid(32), draw(), 4, 8, f32);
        softmax::softmax::Softmax(B, B, B, B, grid(16), draw(), (), 8, bf16);
        softmax::softmax_backward::SoftmaxBackward(B, B, B, B, B, grid(16), draw(), (), 8, bf16);
    }
    add! { UNITS, [LOAD, SHUFFLE] =>
        loss::cross_entropy::CrossEntropy(B, B, B, B, grid(256), (), 8, false, bf16);
        loss::cross_entropy::CrossEntropy(B, B, B, B, grid(32), (), 4, true, f32);
        loss::binary_cross_entropy::BinaryCrossEntropy(B, B, B, grid(1), 4, f32);
        logit::logit::Logit(B, B, B, B, B, grid(16), (), 8, bf16);
        update::sum_chunks::SumChunks(buffers(3), B, B, (), 4, 32);
    }
    add! { UNITS, [LOAD, VECTOR_ATOMIC] =>
        embedding::scatter::Scatter(B, B, B, B, B, grid(16), (), (), 4, 4, true, true, bf16, f32);
    }
    add! { UNITS, [LOAD] =>
        embedding::scatter::Scatter(B, B, B, B, B, grid(32), (), (), 4, 1, false, true, f32, f32);
        embedding::scatter::Scatter(B, B, B, B, B, grid(32), (), (), 4, 1, false, false, f32, ElemType::UInt(UIntKind::U32));
    }
    let tensor_cores = [LOAD, STORE, "mma.sync.aligned.m16n8k16", "ldmatrix"];
    for (element, head_width, own, others, wanted) in [
        (bf16, 64, 64, [64, 32], &tensor_cores[..]),
        (f16, 32, 64, [64, 64], &tensor_cores[..]),
        (bf16, 128, 64, [32, 32], &tensor_cores[..]),
        (f32, 64, 64, [16, 16], &tensor_cores[..2]),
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

fn buffers<T: CubePrimitive>(count: usize) -> SequenceCompilationArg<Box<[T]>> {
    let values = std::iter::repeat_n(B, count).collect();
    SequenceCompilationArg { values }
}

pub const LOAD: &str = "ld.global.nc.v4.";
const STORE: &str = "st.global.v4.";
const SHUFFLE: &str = "shfl.sync.bfly";
const VECTOR_ATOMIC: &str = "add.v4.f32";
