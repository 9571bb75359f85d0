//! Attention that never writes its scores to memory.

use super::{
    Mask, OnGpu,
    kernels::wide::{
        UNITS,
        flash::{self as kernels, BatchLaunch},
        tiles::Form,
    },
    keys::draw,
    launch::{arg, cubes, element, empty, floats, queue},
    layout::{plane, vector_size},
};
use crate::tape::{Tape, input};
use burn::{
    backend::{cubecl::dtype_to_storage_type, fusion::custom::TensorSpec},
    tensor::{DType, Tensor},
};
use burn_cubecl::tensor::CubeTensor;
use cubecl::{
    CubeCount, CubeDim,
    client::Client,
    ir::{ElemType, FloatKind, features::MmaConfig},
};

/// A wider head's sums would not stay in registers.
const WIDEST_HEAD: usize = 128;

/// Why the kernels cannot take such heads.
pub fn obstacle(client: &Client, dtype: DType, head_width: usize) -> Option<String> {
    if head_width > WIDEST_HEAD || !head_width.is_multiple_of(2) {
        return Some(format!(
            "it takes heads of an even width up to {WIDEST_HEAD}, not {head_width}"
        ));
    }
    let needed = shared_bytes(form(client, dtype, head_width, 1), dtype);
    let most = client.properties().hardware.max_shared_memory_size;
    (needed > most).then(|| format!("it needs {needed} bytes of shared memory, of {most}"))
}

fn shared_bytes(form: Form, dtype: DType) -> usize {
    let tiles = 2 * (form.own + form.others) * form.pitch() * 2 * dtype.size();
    // What the portable products and sums exchange, and the figures of the other rows.
    tiles + 8 * form.own * (form.others + 2) + 4 * UNITS + 8 * form.others
}

/// For a kernel that keeps `sums` results as wide as a head.
fn form(client: &Client, dtype: DType, head_width: usize, sums: usize) -> Form {
    let (factor, units) = (dtype_to_storage_type(dtype), &client.features().matmul);
    let product = MmaConfig {
        a_type: factor,
        b_type: factor,
        cd_type: ElemType::Float(FloatKind::F32),
        m: 16,
        n: 8,
        k: 16,
    };
    // Only NVIDIA's have both, and the kernels rely on their layout.
    let has_tensor_cores = units.mma.contains(&product) && units.ldmatrix.contains(&factor);
    let others = match has_tensor_cores {
        true if sums * head_width <= 64 => 64,
        true => 32,
        false => 16,
    };
    let form = Form {
        head_width,
        own: 64,
        others,
        plane: plane(client),
        has_tensor_cores,
    };
    let most = client.properties().hardware.max_shared_memory_size;
    match has_tensor_cores || shared_bytes(form, dtype) <= most {
        true => form,
        false => Form { own: 32, ..form },
    }
}

#[derive(Clone, Copy)]
struct Sizes {
    sequences: usize,
    length: usize,
    heads: usize,
    head_width: usize,
}

impl Sizes {
    fn launch(self, packed: &CubeTensor, sums: usize) -> (CubeCount, CubeDim, usize, BatchLaunch) {
        let form = form(&packed.client, packed.dtype, self.head_width, sums);
        let count = self.sequences * self.heads * self.length.div_ceil(form.own);
        (
            cubes(&packed.client, count),
            CubeDim::new_1d(form.units() as u32),
            vector_size(packed, self.head_width),
            BatchLaunch::new(self.sequences, self.length, self.heads, form),
        )
    }
}

/// `packed` is [batch * length, 3 * width], and the result is in its type.
pub fn attention(
    packed: Tensor<2>,
    key_bias: Tensor<2>,
    heads: usize,
    mask: Option<Mask>,
) -> Tensor<2> {
    let tape = Tape::new([input(&packed)]);
    let ([sequences, length], [rows, columns]) = (key_bias.dims(), packed.dims());
    let sizes = Sizes {
        sequences,
        length,
        heads,
        head_width: columns / 3 / heads,
    };
    let context = TensorSpec::new([rows, columns / 3].into(), packed.dtype());
    let (packed, key_bias, same_mask) = (OnGpu::of(packed), OnGpu::of(key_bias), mask.clone());
    let [output, logs] = queue(
        "flash",
        [packed.clone(), key_bias.clone()],
        [context, floats([rows * heads])],
        move |[packed, key_bias], [output, logs]| {
            let (count, cube, vector, batch) = sizes.launch(packed, 1);
            kernels::flash::launch(
                &packed.client,
                count,
                cube,
                vector,
                arg(packed),
                arg(key_bias),
                arg(output),
                arg(logs),
                batch,
                draw(&mask),
                element(packed),
            );
        },
    );
    tape.finish(output.clone(), move |incoming| {
        let (outputs, inputs) = ([packed.spec()], [packed, key_bias, output, logs, incoming]);
        let fill = move |inputs: &_, outputs: &_| backward(inputs, outputs, sizes, &same_mask);
        queue("flash_backward", inputs, outputs, fill).map(Some)
    })
}

fn backward(
    [packed, key_bias, output, logs, incoming]: &[CubeTensor; 5],
    [outgoing]: &[CubeTensor; 1],
    sizes: Sizes,
    mask: &Option<Mask>,
) {
    let means = empty(logs, logs.meta.shape().clone(), DType::F32);
    let (count, cube, vector, batch) = sizes.launch(packed, 1);
    kernels::flash_to_queries::launch(
        &packed.client,
        count,
        cube,
        vector,
        arg(packed),
        arg(key_bias),
        arg(output),
        arg(logs),
        arg(incoming),
        arg(outgoing),
        arg(&means),
        batch,
        draw(mask),
        element(packed),
    );
    let (count, cube, vector, batch) = sizes.launch(packed, 2);
    kernels::flash_to_keys::launch(
        &packed.client,
        count,
        cube,
        vector,
        arg(packed),
        arg(key_bias),
        arg(logs),
        arg(&means),
        arg(incoming),
        arg(outgoing),
        batch,
        draw(mask),
        element(packed),
    );
}
