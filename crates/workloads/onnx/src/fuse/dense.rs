//! Dense layers, GELU and layer norms.

use super::Rewriter;
use crate::{
    graph::{Id, Node, Outcome},
    op::{Binary, Op, Reduction, UNCLAMPED, Unary},
    value::Kind,
};
use std::f32::consts::FRAC_1_SQRT_2;

pub(super) fn is_near(value: f32, wanted: f32) -> bool {
    (value - wanted).abs() <= 1e-6 * wanted.abs()
}

/// A product with a constant matrix.
pub(super) fn linear(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let (node, graph) = (rewriter.node(id), &mut *rewriter.graph);
    let (Op::MatMul, &[x, weight]) = (&node.op, &node.inputs[..]) else {
        return None;
    };
    let &[_, outputs] = &graph[weight].shape[..] else {
        return None;
    };
    graph.is_constant(weight).then(|| {
        let inputs = [
            x,
            graph.permute(weight, &[1, 0])?,
            graph.filled(0.0, &[outputs])?,
        ];
        graph.add(Op::Linear, &inputs, &node.shape, Kind::Float)
    })
}

/// Folds a constant term or factor for each channel into the layer before it.
pub(super) fn affine(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let node = rewriter.node(id);
    let (Op::Binary(op @ (Binary::Add | Binary::Mul)), Some(&width)) =
        (&node.op, node.shape.last())
    else {
        return None;
    };
    let (mut layer, constant) = rewriter.either_way(id).find_map(|[layer, constant]| {
        let graph = &rewriter.graph;
        let is_by_channel =
            graph[constant].shape.last() == Some(&width) && graph.length(constant) == width;
        let layer = rewriter
            .sole(layer)
            .filter(|it| it.shape == node.shape && ends_in_bias(it))?;
        (graph.is_constant(constant) && is_by_channel).then_some((layer, constant))
    })?;
    let (graph, last) = (&mut *rewriter.graph, layer.inputs.len() - 1);
    let mut fold = || {
        let changed = if *op == Binary::Add {
            last..=last
        } else {
            last - 1..=last
        };
        for own in &mut layer.inputs[changed] {
            let by_row = [vec![width], vec![1; graph[*own].shape.len() - 1]].concat();
            let by_row = graph.reshape(constant, &by_row)?;
            *own = graph.binary(*op, *own, by_row)?;
        }
        graph.add(layer.op.clone(), &layer.inputs, &node.shape, Kind::Float)
    };
    Some(fold())
}

/// Whether its last inputs are a weight and a bias, with a row for each output, and nothing follows them.
fn ends_in_bias(layer: &Node) -> bool {
    match layer.op {
        Op::Linear | Op::FeedForward | Op::LayerNorm(_) | Op::AddNorm(_) => true,
        Op::FoldedConv { range, .. } => range == UNCLAMPED && layer.inputs.len() == 3,
        _ => false,
    }
}

/// `x * (1 + erf(x / √2)) / 2`, with the half in any place.
pub(super) fn gelu(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let graph = &rewriter.graph;
    let unscaled = |id: Id| match graph[id].op {
        Op::Scale(factor) => (graph[id].inputs[0], factor),
        _ => (id, 1.0),
    };
    let (product, outer) = unscaled(id);
    matches!(graph[product].op, Op::Binary(Binary::Mul)).then_some(())?;
    let x = rewriter.either_way(product).find_map(|pair| {
        let [(x, first), (gate, second)] = pair.map(unscaled);
        let erf = matches!(graph[gate].op, Op::Shift(1.0)).then(|| graph[gate].inputs[0])?;
        let inner = matches!(graph[erf].op, Op::Unary(Unary::Erf)).then(|| graph[erf].inputs[0])?;
        let (source, factor) = unscaled(inner);
        (source == x && is_near(factor, FRAC_1_SQRT_2) && is_near(outer * first * second, 0.5))
            .then_some(x)
    })?;
    let shape = graph.shape(id);
    Some(
        rewriter
            .graph
            .add(Op::Unary(Unary::Gelu), &[x], &shape, Kind::Float),
    )
}

pub(super) fn feed_forward(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let down = Some(rewriter.node(id)).filter(|it| matches!(it.op, Op::Linear))?;
    let gelu =
        (rewriter.sole(down.inputs[0])).filter(|it| matches!(it.op, Op::Unary(Unary::Gelu)))?;
    let up = rewriter
        .sole(gelu.inputs[0])
        .filter(|it| matches!(it.op, Op::Linear))?;
    let inputs = [&up.inputs[..], &down.inputs[1..]].concat();
    Some(
        rewriter
            .graph
            .add(Op::FeedForward, &inputs, &down.shape, Kind::Float),
    )
}

/// `(x - mean) / sqrt(variance + epsilon)`, as exporters write it before opset 17.
pub(super) fn layer_norm(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let (node, graph) = (rewriter.node(id), &mut *rewriter.graph);
    let (Op::Binary(Binary::Div), &[centred, deviation]) = (&node.op, &node.inputs[..]) else {
        return None;
    };
    let (Op::Binary(Binary::Sub), &[x, mean]) = (&graph[centred].op, &graph[centred].inputs[..])
    else {
        return None;
    };
    let last = node.shape.len().checked_sub(1)?;
    let averaged = |id: Id| match &graph[id].op {
        Op::Reduce(Reduction::Mean, axes) if *axes == [last] => Some(graph[id].inputs[0]),
        _ => None,
    };
    let shifted = matches!(graph[deviation].op, Op::Unary(Unary::Sqrt))
        .then(|| graph[deviation].inputs[0])?;
    let Op::Shift(epsilon) = graph[shifted].op else {
        return None;
    };
    let squares = &graph[averaged(graph[shifted].inputs[0])?];
    let is_square = matches!(squares.op, Op::Power(2.0) | Op::Binary(Binary::Mul))
        && squares.inputs.iter().all(|&it| it == centred);
    (is_square && averaged(mean)? == x && graph[x].shape == node.shape).then(|| {
        let inputs = [
            x,
            graph.filled(1.0, &node.shape[last..])?,
            graph.filled(0.0, &node.shape[last..])?,
        ];
        graph.like_first(Op::LayerNorm(epsilon), &inputs)
    })
}

pub(super) fn add_norm(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let node = rewriter.node(id);
    let Op::LayerNorm(epsilon) = node.op else {
        return None;
    };
    let sum =
        (rewriter.sole(node.inputs[0])).filter(|it| matches!(it.op, Op::Binary(Binary::Add)))?;
    let graph = &mut *rewriter.graph;
    let are_whole = sum.inputs.iter().all(|&it| graph[it].shape == node.shape);
    are_whole.then(|| {
        graph.like_first(
            Op::AddNorm(epsilon),
            &[&sum.inputs[..], &node.inputs[1..]].concat(),
        )
    })
}
