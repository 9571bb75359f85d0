//! Convolutions. Ours take channels last, so each is put between two changes of order, and those
//! are then moved along until they cancel.

use super::Rewriter;
use crate::{
    graph::{Graph, Id, Outcome},
    op::{Binary, Op, Reduction, UNCLAMPED},
    value::Kind,
};

const TO_LAST: [usize; 4] = [0, 2, 3, 1];
const TO_FIRST: [usize; 4] = [0, 3, 1, 2];

fn was_last(graph: &Graph, id: Id) -> bool {
    matches!(&graph[id].op, Op::Permute(order) if *order == TO_FIRST)
}

/// Computes node `id` by `op`, which gives channels last.
fn with_channels_last(graph: &mut Graph, id: Id, op: Op, inputs: &[Id]) -> Outcome<Id> {
    let shape = TO_LAST.map(|axis| graph[id].shape[axis]);
    let maps = graph.add(op, inputs, &shape, graph[id].kind)?;
    graph.permute(maps, &TO_FIRST)
}

/// Windows that tile the image, as a vision transformer's do, are a dense layer.
pub(super) fn patches(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let (node, graph) = (rewriter.node(id), &mut *rewriter.graph);
    let (Op::Conv(windows, 1), &[x, filters, bias], &[images, outputs, down, across]) =
        (&node.op, &node.inputs[..], &node.shape[..])
    else {
        return None;
    };
    let ([height, width], channels) = (windows.kernel, graph[x].shape[1]);
    let tiles = windows.stride == windows.kernel
        && windows.dilation == [1; 2]
        && windows.padding == [(0, 0); 2];
    let covers = graph[x].shape[2..] == [down * height, across * width];
    (tiles && covers && height * width > 1 && graph.is_constant(filters)).then(|| {
        let length = channels * height * width;
        let cut = graph.reshape(x, &[images, channels, down, height, across, width])?;
        let cut = graph.permute(cut, &[0, 2, 4, 1, 3, 5])?;
        let inputs = [
            graph.reshape(cut, &[images, down, across, length])?,
            graph.reshape(filters, &[outputs, length])?,
            bias,
        ];
        with_channels_last(graph, id, Op::Linear, &inputs)
    })
}

pub(super) fn conv(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let (node, graph) = (rewriter.node(id), &mut *rewriter.graph);
    let (&Op::Conv(windows, groups), &[x, filters, bias]) = (&node.op, &node.inputs[..]) else {
        return None;
    };
    let (_, stride) = windows.centred()?;
    let is_depthwise = [graph[x].shape[1], node.shape[1]] == [groups; 2];
    ((groups == 1 || is_depthwise) && graph.is_constant(filters) && graph.is_constant(bias)).then(
        || {
            let inputs = [graph.permute(x, &TO_LAST)?, filters, bias];
            with_channels_last(
                graph,
                id,
                Op::FoldedConv {
                    stride,
                    range: UNCLAMPED,
                },
                &inputs,
            )
        },
    )
}

pub(super) fn pool(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let (node, graph) = (rewriter.node(id), &mut *rewriter.graph);
    let &x = node
        .inputs
        .first()
        .filter(|&&it| was_last(graph, it) && node.kind == Kind::Float)?;
    let op = match &node.op {
        // A tap of our kernel's must fit a byte.
        Op::MaxPool(windows) => windows
            .centred()
            .filter(|it| it.0 < 16)
            .map(|(kernel, stride)| Op::MaxPoolLast { kernel, stride })?,
        Op::Reduce(Reduction::Mean, axes) if *axes == [2, 3] => Op::MeanLast,
        _ => return None,
    };
    let maps = graph[x].inputs[0];
    Some(with_channels_last(graph, id, op, &[maps]))
}

/// Moves the change of order past an operator that does not mind.
pub(super) fn keep_channels_last(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let (node, graph) = (rewriter.node(id), &mut *rewriter.graph);
    let op = match node.op {
        Op::Concat(1) => Op::Concat(3),
        op if op.is_elementwise() => op,
        _ => return None,
    };
    let suits = |&input: &Id| was_last(graph, input) || graph.is_constant(input);
    (node.shape.len() == 4 && node.inputs.iter().all(suits)).then(|| {
        let inputs = node.inputs.iter().map(|&input| {
            let shape = [vec![1; 4 - graph[input].shape.len()], graph.shape(input)].concat();
            let whole = graph.reshape(input, &shape)?;
            graph.permute(whole, &TO_LAST)
        });
        let inputs = inputs.collect::<Outcome<Vec<_>>>()?;
        with_channels_last(graph, id, op, &inputs)
    })
}

/// A residual, and then a ReLU or another clamp.
pub(super) fn ending(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let node = rewriter.node(id);
    let open = |id: Id| match rewriter
        .sole(id)
        .filter(|it| it.shape == node.shape)
        .map(|it| (it.op, it.inputs))?
    {
        (Op::FoldedConv { stride, range }, inputs) if range == UNCLAMPED => Some((stride, inputs)),
        _ => None,
    };
    let (stride, range, inputs) = match node.op {
        Op::Clamp(range) => open(node.inputs[0]).map(|(stride, inputs)| (stride, range, inputs))?,
        Op::Binary(Binary::Add) => rewriter.either_way(id).find_map(|[conv, residual]| {
            let (stride, inputs) = open(conv).filter(|it| it.1.len() == 3)?;
            (rewriter.graph[residual].shape == node.shape)
                .then(|| (stride, UNCLAMPED, [inputs, vec![residual]].concat()))
        })?,
        _ => return None,
    };
    Some(rewriter.graph.add(
        Op::FoldedConv { stride, range },
        &inputs,
        &node.shape,
        Kind::Float,
    ))
}
