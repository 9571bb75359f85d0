//! Matrix products and norms.

use super::{Call, Lowering};
use crate::{
    graph::{Graph, Id, Outcome, broadcast, count, require},
    op::{Binary, Op, Reduction, Unary},
    value::Kind,
};

pub fn lowering(operator: &str) -> Option<Lowering> {
    Some(match operator {
        "MatMul" => |it| {
            let (a, b) = (it.input(0)?, it.input(1)?);
            product(it.graph, a, b)
        },
        "Gemm" => gemm,
        "BatchNormalization" => batch_norm,
        "LayerNormalization" => layer_norm,
        _ => return None,
    })
}

/// As NumPy's `matmul`.
fn product(graph: &mut Graph, a: Id, b: Id) -> Outcome<Id> {
    graph.require_floats(&[a, b])?;
    let (left, right) = (graph.shape(a), graph.shape(b));
    let mismatch = || format!("{left:?} and {right:?} cannot be multiplied");
    match (&left[..], &right[..]) {
        ([outer @ .., rows, depth], [other @ .., inner, columns]) => {
            require(depth == inner, mismatch)?;
            let batch = broadcast(outer, other)?;
            // Burn may copy a factor for each matrix that it is broadcast over.
            count(&[&batch[..], &[*rows, *depth]].concat())?;
            graph.add(
                Op::MatMul,
                &[a, b],
                &[&batch[..], &[*rows, *columns]].concat(),
                Kind::Float,
            )
        }
        ([_, ..], &[inner]) => {
            let column = graph.reshape(b, &[inner, 1])?;
            let result = product(graph, a, column)?;
            graph.reshape(result, &left[..left.len() - 1])
        }
        (&[depth], [other @ .., _, columns]) => {
            let row = graph.reshape(a, &[1, depth])?;
            let result = product(graph, row, b)?;
            graph.reshape(result, &[other, &[*columns]].concat())
        }
        _ => Err(mismatch()),
    }
}

fn gemm(call: &mut Call) -> Outcome<Id> {
    let mut factor = |place, attribute| {
        let x = call.input(place)?;
        let mut order = Vec::from_iter(0..call.graph[x].shape.len());
        if let ([.., rows, columns], true) = (&mut order[..], call.is_set(attribute)) {
            std::mem::swap(rows, columns);
        }
        call.graph.permute(x, &order)
    };
    let (a, b) = (factor(0, "transA")?, factor(1, "transB")?);
    let scaled = |call: &mut Call, x, attribute| match call.float(attribute, 1.0) {
        1.0 => Ok(x),
        factor => call.graph.of_floats(Op::Scale(factor), &[x]),
    };
    let result = product(call.graph, a, b)?;
    let result = scaled(call, result, "alpha")?;
    let Some(term) = call.optional(2).filter(|_| call.float("beta", 1.0) != 0.0) else {
        return Ok(result);
    };
    let term = scaled(call, term, "beta")?;
    call.graph.binary(Binary::Add, result, term)
}

fn inverse_deviation(graph: &mut Graph, variance: Id, epsilon: f32) -> Outcome<Id> {
    let steps = [
        Op::Shift(epsilon),
        Op::Unary(Unary::Sqrt),
        Op::Unary(Unary::Reciprocal),
    ];
    (steps.into_iter()).try_fold(variance, |x, op| graph.of_floats(op, &[x]))
}

fn batch_norm(call: &mut Call) -> Outcome<Id> {
    let ((x, shape), epsilon) = (call.first()?, call.float("epsilon", 1e-5));
    require(!call.is_set("training_mode"), || {
        "it is in training mode; export the model after `eval()`".into()
    })?;
    require(shape.len() > 1, || "its input has no channels".into())?;
    let by_channel = [vec![shape[1]], vec![1; shape.len() - 2]].concat();
    let [weight, bias, mean, variance] =
        [1, 2, 3, 4].map(|place| call.graph.reshape(call.input(place)?, &by_channel));
    let graph = &mut *call.graph;
    let inverse = inverse_deviation(graph, variance?, epsilon)?;
    let scale = graph.binary(Binary::Mul, weight?, inverse)?;
    let centre = graph.binary(Binary::Mul, mean?, scale)?;
    let (scaled, shift) = (
        graph.binary(Binary::Mul, x, scale)?,
        graph.binary(Binary::Sub, bias?, centre)?,
    );
    graph.binary(Binary::Add, scaled, shift)
}

fn layer_norm(call: &mut Call) -> Outcome<Id> {
    let ((x, shape), axis, epsilon) = (call.first()?, call.axis(-1)?, call.float("epsilon", 1e-5));
    let bias = call
        .optional(2)
        .map_or_else(|| call.graph.number(0.0, Kind::Float), Ok)?;
    let (weight, width, graph) = (
        call.input(1)?,
        shape[axis..].iter().product(),
        &mut *call.graph,
    );
    let [weight, bias] = [weight, bias].map(|it| {
        let whole = graph.expand(it, &shape[axis..])?;
        graph.reshape(whole, &[width])
    });
    let rows = graph.reshape(x, &[&shape[..axis], &[width]].concat())?;
    let normed = graph.of_floats(Op::LayerNorm(epsilon), &[rows, weight?, bias?])?;
    if call.node.output.len() > 1 {
        let axes = Vec::from_iter(axis..shape.len());
        let mean = graph.reduce(Reduction::Mean, x, &axes)?;
        let centred = graph.binary(Binary::Sub, x, mean)?;
        let squares = graph.like_first(Op::Power(2.0), &[centred])?;
        let variance = graph.reduce(Reduction::Mean, squares, &axes)?;
        call.further_outputs = vec![mean, inverse_deviation(graph, variance, epsilon)?];
    }
    graph.reshape(normed, &shape)
}
