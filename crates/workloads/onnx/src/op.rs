//! The few operators that all of ONNX's are made of, and the fused ones of `tuned`.

use crate::value::Value;

/// The most dimensions of a tensor.
pub const RANK: usize = 6;
pub const UNCLAMPED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// An operator's output shape is part of its node, so it is not repeated here.
#[derive(Clone, Debug)]
pub enum Op {
    Input(usize),
    Constant(Box<Value>),
    /// A tensor without values, which Burn cannot hold.
    Empty,

    Unary(Unary),
    Scale(f32),
    Shift(f32),
    Power(f32),
    Clamp([f32; 2]),
    Binary(Binary),
    Where,
    Cast,

    Reshape,
    Expand,
    Permute(Vec<usize>),
    Narrow {
        axis: usize,
        start: usize,
    },
    Concat(usize),
    /// Whole slices along an axis, by a list of indices.
    Select(usize),
    GatherElements(usize),

    /// It keeps the axes, with a size of 1.
    Reduce(Reduction, Vec<usize>),
    CumSum(usize),
    Softmax(usize),
    LogSoftmax(usize),
    MatMul,
    /// `[x, weight, bias]`, over the last axis, with this epsilon.
    LayerNorm(f32),
    /// `[x, filters, bias]`, in this many groups.
    Conv(Windows, usize),
    MaxPool(Windows),
    AveragePool {
        windows: Windows,
        counts_padding: bool,
    },

    /// `[x, weight, bias]`, with the weight as [outputs, inputs].
    Linear,
    /// `[x, weight, bias, weight, bias]`, with GELU between the two layers.
    FeedForward,
    /// `[x, residual, weight, bias]`.
    AddNorm(f32),
    /// `[query, key, value, key bias]`, the first three as [batch, length, heads, head width].
    Attention,
    /// `[x, filters, bias]` and perhaps a residual. This and the next two take channels last.
    FoldedConv {
        stride: usize,
        range: [f32; 2],
    },
    MaxPoolLast {
        kernel: usize,
        stride: usize,
    },
    MeanLast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Abs,
    Ceil,
    Cos,
    Erf,
    Exp,
    Floor,
    Gelu,
    IsNan,
    Log,
    Reciprocal,
    Sigmoid,
    Sin,
    Sqrt,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Min,
    Max,
    Equal,
    Less,
    LessOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
}

/// Down and across.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub padding: [(usize, usize); 2],
}

impl Windows {
    /// The kernel and the stride of odd squares that are padded by half, as our kernels take them.
    pub fn centred(self) -> Option<(usize, usize)> {
        let (kernel, stride) = (self.kernel[0], self.stride[0]);
        let centred = Self {
            kernel: [kernel; 2],
            stride: [stride; 2],
            dilation: [1; 2],
            padding: [(kernel / 2, kernel / 2); 2],
        };
        (self == centred && kernel % 2 == 1).then_some((kernel, stride))
    }
}

impl Op {
    /// Whether each output depends only on the same place of its inputs, once they are broadcast.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Unary(_) | Scale(_) | Shift(_) | Power(_) | Clamp(_) | Binary(_) | Where | Cast
        )
    }

    /// Its row in a profile. Where it has the name of one of our operators, it does the same work.
    pub fn name(&self) -> &'static str {
        use Op::*;
        match self {
            Input(_) | Constant(_) | Empty => "upload",
            Unary(_) | Scale(_) | Shift(_) | Power(_) | Clamp(_) | Binary(_) | Where | Cast => {
                "elementwise"
            }
            Reshape | Expand | Permute(_) | Narrow { .. } | Concat(_) => "layout",
            Select(_) | GatherElements(_) => "gather",
            Reduce(..) | CumSum(_) => "reduce",
            Softmax(_) | LogSoftmax(_) => "softmax",
            MatMul => "matmul",
            LayerNorm(_) | AddNorm(_) => "add_norm",
            Conv(..) | FoldedConv { .. } => "conv",
            MaxPool(_) | MaxPoolLast { .. } => "max_pool",
            AveragePool { .. } | MeanLast => "mean_pool",
            Linear => "linear",
            FeedForward => "feed_forward",
            Attention => "attention",
        }
    }
}
