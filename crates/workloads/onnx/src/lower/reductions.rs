//! Operators along whole axes.

use super::{
    Call, Lowering,
    call::{axes, axis},
};
use crate::{
    graph::{Id, Outcome, require},
    op::{Binary, Op, Reduction, Unary},
};

pub fn lowering(operator: &str) -> Option<Lowering> {
    Some(match operator {
        "ReduceSum" => |it| reduce(it, Reduction::Sum, it.input(0)?),
        "ReduceMean" => |it| reduce(it, Reduction::Mean, it.input(0)?),
        "ReduceMin" => |it| reduce(it, Reduction::Min, it.input(0)?),
        "ReduceMax" => |it| reduce(it, Reduction::Max, it.input(0)?),
        "ReduceL2" => |it| {
            let squares = it.graph.of_floats(Op::Power(2.0), &[it.input(0)?])?;
            let sums = reduce(it, Reduction::Sum, squares)?;
            it.graph.like_first(Op::Unary(Unary::Sqrt), &[sums])
        },
        "GlobalAveragePool" => |it| pool_whole_maps(it, Reduction::Mean),
        "GlobalMaxPool" => |it| pool_whole_maps(it, Reduction::Max),
        "Softmax" => |it| softmax(it, Op::Softmax),
        "LogSoftmax" => |it| softmax(it, Op::LogSoftmax),
        "CumSum" => cumulative_sum,
        _ => return None,
    })
}

fn reduce(call: &mut Call, how: Reduction, x: Id) -> Outcome<Id> {
    let shape = call.graph.shape(x);
    let axes = match call.list("axes", 1)?.filter(|it| !it.is_empty()) {
        Some(listed) => axes(&listed, shape.len())?,
        None if call.is_set("noop_with_empty_axes") => return Ok(x),
        None => (0..shape.len()).collect(),
    };
    let reduced = call.graph.reduce(how, x, &axes)?;
    if call.int("keepdims", 1) != 0 {
        return Ok(reduced);
    }
    let kept = (0..shape.len())
        .filter(|axis| !axes.contains(axis))
        .map(|axis| shape[axis]);
    call.graph.reshape(reduced, &Vec::from_iter(kept))
}

fn pool_whole_maps(call: &mut Call, how: Reduction) -> Outcome<Id> {
    let (x, shape) = call.first()?;
    require(shape.len() > 2, || "its input has no maps".into())?;
    call.graph.reduce(how, x, &Vec::from_iter(2..shape.len()))
}

fn softmax(call: &mut Call, op: fn(usize) -> Op) -> Outcome<Id> {
    let (x, shape) = call.first()?;
    if call.model.opset >= 13 {
        return call.graph.of_floats(op(call.axis(-1)?), &[x]);
    }
    // Before that, it ran over all axes from its own.
    let axis = call.axis(1)?;
    let rows = call.graph.reshape(
        x,
        &[&shape[..axis], &[shape[axis..].iter().product()]].concat(),
    )?;
    let rows = call.graph.of_floats(op(axis), &[rows])?;
    call.graph.reshape(rows, &shape)
}

fn cumulative_sum(call: &mut Call) -> Outcome<Id> {
    let (x, shape) = call.first()?;
    let axis = axis(call.known_one(1)?, shape.len())?;
    let flip = |call: &mut Call, x| match call.is_set("reverse") {
        true => call
            .graph
            .pick(x, axis, shape[axis], |at| shape[axis] as i64 - 1 - at),
        false => Ok(x),
    };
    let ordered = flip(call, x)?;
    let sums = call.graph.like_first(Op::CumSum(axis), &[ordered])?;
    let sums = flip(call, sums)?;
    match call.is_set("exclusive") {
        true => call.graph.binary(Binary::Sub, sums, x),
        false => Ok(sums),
    }
}
