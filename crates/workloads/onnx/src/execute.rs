//! Computes one node: on Burn's calls, or on our operators where `tuned` has fused it.

use crate::{
    graph::{Node, Outcome, require},
    op::{Binary, Op, RANK, Reduction, Unary},
    value::{Kind, Value, each_kind, int_type, padded},
};
use burn::tensor::{
    Bool, DType, Int, Tensor, activation, module,
    ops::{AvgPoolOptions, ConvOptions, MaxPoolOptions},
};
use burnmark_ops::{AttentionOptions, FoldedConv, Ops};

type Floats = Tensor<RANK>;

/// It fails only on values, and only on `cpu`: a GPU is not waited for to look at them.
pub fn apply(node: &Node, inputs: Vec<Value>, ops: &Ops) -> Outcome<Value> {
    let (dims, offset) = (padded(&node.shape), RANK - node.shape.len());
    let mut inputs = inputs.into_iter();
    let mut next = || {
        inputs
            .next()
            .expect("the graph gives each operator its inputs")
    };
    Ok(match &node.op {
        Op::Input(_) | Op::Constant(_) | Op::Empty => unreachable!("a program supplies these"),
        Op::Unary(op) => unary(*op, next()),
        Op::Binary(op) => binary(*op, next(), next(), ops)?,
        Op::Where => {
            let condition = next().ints().not_equal_scalar(0).expand(dims);
            match (next(), next()) {
                (Value::Floats(a), b) => Value::Floats(
                    b.floats()
                        .expand(dims)
                        .mask_where(condition, a.expand(dims)),
                ),
                (Value::Ints(a), b) => {
                    Value::Ints(b.ints().expand(dims).mask_where(condition, a.expand(dims)))
                }
            }
        }
        Op::Cast => match (node.kind, next()) {
            (Kind::Float, x) => Value::Floats(x.floats()),
            (Kind::Int, x) => Value::Ints(x.ints()),
            (Kind::Bool, Value::Floats(x)) => truth(x.not_equal_scalar(0)),
            (Kind::Bool, Value::Ints(x)) => truth(x.not_equal_scalar(0)),
        },
        Op::Reshape => each_kind!(next(), |x| x.reshape(dims)),
        Op::Expand => each_kind!(next(), |x| x.expand(dims)),
        Op::Permute(order) => {
            let own = |axis: usize| {
                axis.checked_sub(offset)
                    .map_or(axis, |axis| order[axis] + offset)
            };
            each_kind!(next(), |x| x.permute(std::array::from_fn(own)))
        }
        &Op::Narrow { axis, start } => {
            each_kind!(next(), |x| x.narrow(axis + offset, start, node.shape[axis]))
        }
        Op::Concat(axis) => match node.kind {
            Kind::Float => Value::Floats(Tensor::cat(
                inputs.map(Value::floats).collect(),
                axis + offset,
            )),
            _ => Value::Ints(Tensor::cat(
                inputs.map(Value::ints).collect(),
                axis + offset,
            )),
        },
        Op::Select(axis) => {
            let (from, indices, axis) = (next(), next().ints(), axis + offset);
            each_kind!(from, |x| {
                let (size, rest) = (x.dims()[axis], dims[axis + 1..].iter().product::<usize>());
                let indices = within(indices, size, ops)?.reshape([dims[axis]]);
                match dims[..axis].iter().product::<usize>() {
                    1 => x.reshape([size, rest]).select(0, indices).reshape(dims),
                    _ => x.select(axis, indices),
                }
            })
        }
        Op::GatherElements(axis) => {
            let (from, indices, axis) = (next(), next().ints(), axis + offset);
            each_kind!(from, |x| {
                let indices = within(indices, x.dims()[axis], ops)?;
                x.gather(axis, indices)
            })
        }
        Op::Reduce(how, axes) => each_kind!(next(), |x| axes.iter().fold(x, |x, axis| match how {
            Reduction::Sum => x.sum_dim(axis + offset),
            Reduction::Mean => x.mean_dim(axis + offset),
            Reduction::Min => x.min_dim(axis + offset),
            Reduction::Max => x.max_dim(axis + offset),
        })),
        Op::CumSum(axis) => each_kind!(next(), |x| x.cumsum(axis + offset)),
        _ => Value::Floats(
            of_floats(node, inputs.map(Value::floats).collect(), ops).cast(DType::F32),
        ),
    })
}

fn truth(mask: Tensor<RANK, Bool>) -> Value {
    let own = int_type(&mask.device());
    Value::Ints(mask.int().cast(own))
}

/// Counts negative indices from the end.
fn within(indices: Tensor<RANK, Int>, size: usize, ops: &Ops) -> Outcome<Tensor<RANK, Int>> {
    let size = size as i64;
    if ops.on_cpu() {
        let outside = indices
            .to_data()
            .iter::<i64>()
            .find(|it| !(-size..size).contains(it));
        outside.map_or(Ok(()), |index| {
            Err(format!(
                "the index {index} is beyond an axis of {size}; check --inputs and --shape"
            ))
        })?;
    }
    Ok(truth(indices.clone().lower_scalar(0)).ints() * size + indices)
}

fn unary(op: Unary, x: Value) -> Value {
    Value::Floats(match op {
        Unary::Abs => return each_kind!(x, |x| x.abs()),
        Unary::IsNan => return truth(x.floats().is_nan()),
        Unary::Ceil => x.floats().ceil(),
        Unary::Cos => x.floats().cos(),
        Unary::Erf => x.floats().erf(),
        Unary::Exp => x.floats().exp(),
        Unary::Floor => x.floats().floor(),
        Unary::Gelu => activation::gelu(x.floats()),
        Unary::Log => x.floats().log(),
        Unary::Reciprocal => x.floats().recip(),
        Unary::Sigmoid => activation::sigmoid(x.floats()),
        Unary::Sin => x.floats().sin(),
        Unary::Sqrt => x.floats().sqrt(),
        Unary::Tanh => x.floats().tanh(),
    })
}

fn binary(op: Binary, a: Value, b: Value, ops: &Ops) -> Outcome<Value> {
    macro_rules! of {
        ($kind:ident, $a:ident, $b:ident, $power:ident) => {
            Value::$kind(match op {
                Binary::Add => $a + $b,
                Binary::Sub => $a - $b,
                Binary::Mul => $a * $b,
                Binary::Div => $a / $b,
                Binary::Pow => $a.$power($b),
                Binary::Min | Binary::Max => {
                    let dims: [usize; RANK] =
                        std::array::from_fn(|axis| $a.dims()[axis].max($b.dims()[axis]));
                    let (a, b) = ($a.expand(dims), $b.expand(dims));
                    if op == Binary::Min {
                        a.min_pair(b)
                    } else {
                        a.max_pair(b)
                    }
                }
                Binary::Equal => return Ok(truth($a.equal($b))),
                Binary::Less => return Ok(truth($a.lower($b))),
                Binary::LessOrEqual => return Ok(truth($a.lower_equal($b))),
            })
        };
    }
    Ok(match (a, b) {
        (Value::Ints(a), Value::Ints(b)) => {
            let is_defined =
                op != Binary::Div || !ops.on_cpu() || b.to_data().iter::<i64>().all(|it| it != 0);
            require(is_defined, || "it divides an integer by zero".into())?;
            of!(Ints, a, b, powi)
        }
        (a, b) => {
            let (a, b) = (a.floats(), b.floats());
            of!(Floats, a, b, powf)
        }
    })
}

/// The last `D` dimensions, of which the first takes in all before it.
fn last<const D: usize>(x: Floats) -> Tensor<D> {
    let dims = x.dims();
    let size = |axis: usize| match axis {
        0 => dims[..=RANK - D].iter().product(),
        _ => dims[RANK - D + axis],
    };
    x.reshape(std::array::from_fn::<usize, D, _>(size))
}

fn of_floats(node: &Node, inputs: Vec<Floats>, ops: &Ops) -> Floats {
    let (dims, offset) = (padded(&node.shape), RANK - node.shape.len());
    let (count, mut inputs) = (inputs.len(), inputs.into_iter());
    let mut next = || {
        inputs
            .next()
            .expect("the graph gives each operator its inputs")
    };
    let x = next();
    match node.op {
        Op::Scale(factor) => x * factor,
        Op::Shift(term) => x + term,
        Op::Power(exponent) => x.powf_scalar(exponent),
        // WGSL has no infinities.
        Op::Clamp([low, high]) => match (low.is_finite(), high.is_finite()) {
            (true, true) if low <= high => x.clamp(low, high),
            (true, true) => x.clamp_min(low).clamp_max(high),
            (true, false) if low == 0.0 => activation::relu(x),
            (true, false) => x.clamp_min(low),
            (false, true) => x.clamp_max(high),
            (false, false) => x,
        },
        Op::Softmax(axis) => activation::softmax(x, axis + offset),
        Op::LogSoftmax(axis) => log_softmax(x, axis + offset),
        Op::MatMul => match (ops.lowered(x), ops.lowered(next())) {
            (a, b) if b.dims()[..RANK - 2] == [1; RANK - 2] => {
                last::<2>(a).matmul(last(b)).reshape(dims)
            }
            (a, b) => a.matmul(b),
        },
        Op::LayerNorm(epsilon) => {
            (ops.layer_norm(last(x), [last(next()), last(next())], epsilon.into())).reshape(dims)
        }
        Op::Conv(windows, groups) => {
            let mut options = ConvOptions::new(windows.stride, [0; 2], windows.dilation, groups);
            options.padding = windows.padding;
            let (x, filters, bias) = (ops.lowered(x), ops.lowered(next()), ops.lowered(next()));
            module::conv2d(last(x), last(filters), Some(last(bias)), options).reshape(dims)
        }
        Op::MaxPool(windows) => {
            let options = MaxPoolOptions::new(windows.kernel).with_stride(windows.stride);
            module::max_pool2d(
                last(x),
                options.with_padding(windows.padding.map(|it| it.0)),
            )
            .reshape(dims)
        }
        Op::AveragePool {
            windows,
            counts_padding,
        } => {
            let mut options = AvgPoolOptions::new(windows.kernel).with_stride(windows.stride);
            (options.padding, options.count_include_pad) = (windows.padding, counts_padding);
            module::avg_pool2d(last(x), options).reshape(dims)
        }
        Op::Linear => (ops.linear::<2>(last(x), last(next()), Some(last(next())))).reshape(dims),
        Op::FeedForward => {
            let (up, up_bias, down, down_bias) =
                (last(next()), last(next()), last(next()), last(next()));
            (ops.feed_forward(last(x), [up, down], [up_bias, down_bias])).reshape(dims)
        }
        Op::AddNorm(epsilon) => {
            let terms = [last(x), last(next())];
            (ops.add_norm(terms, [last(next()), last(next())], epsilon.into(), 0.0)).reshape(dims)
        }
        Op::Attention => {
            let [.., batch, length, heads, width] = dims;
            let rows = [x, next(), next()]
                .map(|it| ops.lowered(it.reshape([batch * length, heads * width])));
            let options = AttentionOptions {
                key_bias: last(next()),
                heads,
                dropout: 0.0,
            };
            ops.attention(rows, &options).reshape(dims)
        }
        Op::FoldedConv { stride, range } => {
            let layer = FoldedConv {
                filters: last(next()),
                bias: last(next()),
                stride,
                range,
            };
            (ops.folded_conv(last(x), layer, (count > 3).then(|| last(next())))).reshape(dims)
        }
        Op::MaxPoolLast { kernel, stride } => (ops
            .max_pool(ops.maps_again(last(x)), kernel, stride)
            .into_tensor())
        .reshape(dims),
        Op::MeanLast => ops.global_average(ops.maps_again(last(x))).reshape(dims),
        _ => unreachable!("`apply` computes the rest"),
    }
}

/// Burn's own adds the largest term's 1 before its logarithm, and so loses a result near 0.
fn log_softmax(x: Floats, axis: usize) -> Floats {
    let shifted = x.clone() - x.max_dim(axis);
    let is_largest = shifted.clone().equal_elem(0.0);
    let ties = is_largest.clone().float().sum_dim(axis) - 1.0;
    let others = shifted.clone().exp().mask_fill(is_largest, 0.0);
    shifted - (others.sum_dim(axis) + ties).log1p()
}
