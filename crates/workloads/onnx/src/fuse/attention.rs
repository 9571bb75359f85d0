//! Self-attention, whose mask hides the same keys from every query.

use super::{Rewriter, dense::is_near};
use crate::{
    graph::{Graph, Id, Outcome},
    op::{Binary, Op, Unary},
    value::Kind,
};
use burnmark_ops::AttentionOptions;

/// Between [batch, length, heads, head width] and [batch, heads, length, head width].
const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];
/// How far back a mask is followed.
const MASK_DEPTH: usize = 10;

/// PyTorch's exporter transposes the keys with their batch and heads merged.
pub(super) fn batched_transpose(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let (node, graph) = (rewriter.node(id), &mut *rewriter.graph);
    let (Op::Reshape, &[batch, heads, width, length]) = (&node.op, &node.shape[..]) else {
        return None;
    };
    let turned = &graph[node.inputs[0]];
    let is_transpose = matches!(&turned.op, Op::Permute(order) if *order == [0, 2, 1]);
    let source =
        (is_transpose && turned.shape[1..] == [width, length]).then(|| turned.inputs[0])?;
    Some(
        graph
            .reshape(source, &[batch, heads, length, width])
            .and_then(|it| graph.permute(it, &[0, 1, 3, 2])),
    )
}

enum Mask {
    None,
    Added(Id),
    /// Where this holds, a score is replaced by a very negative one.
    Hiding(Id),
}

pub(super) fn attention(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let (node, graph) = (rewriter.node(id), &*rewriter.graph);
    let (Op::MatMul, &[weights, value], &[batch, heads, length, width]) =
        (&node.op, &node.inputs[..], &node.shape[..])
    else {
        return None;
    };
    rewriter.sole(weights)?;
    let softmax = &graph[unguarded(graph, weights)];
    let scores = matches!(softmax.op, Op::Softmax(3)).then(|| softmax.inputs[0])?;
    let is_product = |id: Id| matches!(graph[unscaled(graph, id).0].op, Op::MatMul);
    let (scores, mask) = match (&graph[scores].op, &graph[scores].inputs[..]) {
        (Op::Binary(Binary::Add), _) => {
            let [scores, mask] = rewriter.either_way(scores).find(|it| is_product(it[0]))?;
            (scores, Mask::Added(mask))
        }
        (Op::Where, &[hidden, filler, scores])
            if graph.scalar(filler)? <= AttentionOptions::PADDING =>
        {
            (scores, Mask::Hiding(hidden))
        }
        _ => (scores, Mask::None),
    };
    let (product, outer) = unscaled(graph, scores);
    let (Op::MatMul, &[query, key]) = (&graph[product].op, &graph[product].inputs[..]) else {
        return None;
    };
    let ((query, first), (key, second)) = (unscaled(graph, query), unscaled(graph, key));
    let fits = [query, value]
        .iter()
        .all(|&it| graph[it].shape == node.shape)
        && graph[key].shape == [batch, heads, width, length];
    let is_by_key = match mask {
        Mask::None => true,
        Mask::Added(mask) | Mask::Hiding(mask) => [2, 3]
            .iter()
            .all(|&back| !varies(graph, mask, back, MASK_DEPTH)),
    };
    let (factor, graph) = (
        outer * first * second * (width as f32).sqrt(),
        &mut *rewriter.graph,
    );
    (fits && is_by_key).then(|| {
        let mut query = graph.permute(query, &SWAP_HEADS)?;
        if !is_near(factor, 1.0) {
            query = graph.like_first(Op::Scale(factor), &[query])?;
        }
        let (key, value) = (
            graph.permute(key, &[0, 3, 1, 2])?,
            graph.permute(value, &SWAP_HEADS)?,
        );
        let key_bias = key_bias(graph, mask, [batch, length])?;
        let context = graph.like_first(Op::Attention, &[query, key, value, key_bias])?;
        graph.permute(context, &SWAP_HEADS)
    })
}

/// Looks through `where(isnan(p), 0, p)`, which matters only if every key is hidden.
fn unguarded(graph: &Graph, id: Id) -> Id {
    match (&graph[id].op, &graph[id].inputs[..]) {
        (Op::Where, &[test, zero, weights])
            if matches!(graph[test].op, Op::Unary(Unary::IsNan))
                && graph[test].inputs == [weights]
                && graph.scalar(zero) == Some(0.0) =>
        {
            weights
        }
        _ => id,
    }
}

fn unscaled(graph: &Graph, mut id: Id) -> (Id, f32) {
    let mut product = 1.0;
    while let Op::Scale(factor) = graph[id].op {
        (id, product) = (graph[id].inputs[0], product * factor);
    }
    (id, product)
}

/// Whether its values may differ along the axis that is `back` from the end, the last being 1.
fn varies(graph: &Graph, id: Id, back: usize, depth: usize) -> bool {
    let node = &graph[id];
    let Some(axis) = node
        .shape
        .len()
        .checked_sub(back)
        .filter(|&axis| node.shape[axis] > 1)
    else {
        return false;
    };
    if let Some(values) = graph.values::<f64>(id) {
        let inner: usize = node.shape[axis + 1..].iter().product();
        return (values.chunks(inner * node.shape[axis]))
            .any(|block| block[inner..] != block[..block.len() - inner]);
    }
    let passes_on = depth > 0 && (node.op.is_elementwise() || matches!(node.op, Op::Expand));
    !passes_on
        || node
            .inputs
            .iter()
            .any(|&input| varies(graph, input, back, depth - 1))
}

fn key_bias(graph: &mut Graph, mask: Mask, [batch, length]: [usize; 2]) -> Outcome<Id> {
    let (Mask::Added(whole) | Mask::Hiding(whole)) = mask else {
        return graph.filled(0.0, &[batch, length]);
    };
    let shape = [vec![1; 4 - graph[whole].shape.len()], graph.shape(whole)].concat();
    let whole = graph.reshape(whole, &shape)?;
    let first = [1, 2]
        .into_iter()
        .try_fold(whole, |it, axis| graph.narrow(it, axis, 0, 1))?;
    let first = graph.reshape(first, &[shape[0], shape[3]])?;
    let first = graph.expand(first, &[batch, length])?;
    let step = match mask {
        Mask::Hiding(_) => Op::Scale(AttentionOptions::PADDING),
        // Our kernels take no infinity, and this hides a key as well.
        _ => Op::Clamp([AttentionOptions::PADDING, f32::INFINITY]),
    };
    let floats = graph.cast(first, Kind::Float)?;
    graph.like_first(step, &[floats])
}
