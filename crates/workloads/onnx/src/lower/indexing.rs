//! Operators that pick values, or add some around them.

use super::{
    Call, Lowering,
    call::{axis, sizes},
};
use crate::{
    graph::{Graph, Id, Outcome, replaced, require},
    op::{Binary, Op, Reduction},
    value::Kind,
};

pub fn lowering(operator: &str) -> Option<Lowering> {
    Some(match operator {
        "Gather" => |it| it.graph.select(it.input(0)?, it.axis(0)?, it.input(1)?),
        "GatherElements" => gather_elements,
        "GatherND" => gather_nd,
        "Slice" => slice,
        "Pad" => pad,
        _ => return None,
    })
}

fn gather_elements(call: &mut Call) -> Outcome<Id> {
    let ((mut x, shape), indices, axis) = (call.first()?, call.input(1)?, call.axis(0)?);
    let wanted = call.graph.shape(indices);
    let fits = wanted.len() == shape.len() && call.graph[indices].kind == Kind::Int;
    require(fits, || {
        "its indices are no integers of its input's rank".into()
    })?;
    for other in (0..shape.len()).filter(|&other| other != axis) {
        x = call.graph.narrow(x, other, 0, wanted[other])?;
    }
    call.graph.add(
        Op::GatherElements(axis),
        &[x, indices],
        &wanted,
        call.graph[x].kind,
    )
}

/// Turns each list of coordinates into the number of a row.
fn gather_nd(call: &mut Call) -> Outcome<Id> {
    let ((x, shape), indices) = (call.first()?, call.input(1)?);
    let (batched, lists, graph) = (
        sizes(&[call.int("batch_dims", 0)])?[0],
        call.graph.shape(indices),
        &mut *call.graph,
    );
    let (&depth, outer) = lists.split_last().ok_or("its indices have no axis")?;
    let fits = batched <= outer.len()
        && batched + depth <= shape.len()
        && shape[..batched] == outer[..batched];
    require(fits && graph[indices].kind == Kind::Int, || {
        format!("indices of {lists:?} do not fit {shape:?}")
    })?;
    let (indexed, rest) = shape[batched..].split_at(depth);
    let [batches, rows]: [usize; 2] = [&shape[..batched], indexed].map(|it| it.iter().product());
    let strides = (1..=depth).map(|axis| indexed[axis..].iter().product::<usize>() as i64);
    let (strides, limits) = (
        graph.ints(strides.collect())?,
        graph.ints(indexed.iter().map(|&it| it as i64).collect())?,
    );
    let zero = graph.number(0.0, Kind::Int)?;
    let (is_negative, from_end) = (
        graph.binary(Binary::Less, indices, zero)?,
        graph.binary(Binary::Add, indices, limits)?,
    );
    let coordinates = graph.choose(is_negative, from_end, indices)?;
    let terms = graph.binary(Binary::Mul, coordinates, strides)?;
    let within = graph.reduce(Reduction::Sum, terms, &[outer.len()])?;
    let within = graph.reshape(within, &[batches, outer[batched..].iter().product()])?;
    graph.afford(&[batches])?;
    let starts = graph.ints((0..batches).map(|batch| (batch * rows) as i64).collect())?;
    let starts = graph.reshape(starts, &[batches, 1])?;
    let (places, table) = (
        graph.binary(Binary::Add, within, starts)?,
        graph.reshape(x, &[batches * rows, rest.iter().product()])?,
    );
    let picked = graph.select(table, 0, places)?;
    graph.reshape(picked, &[outer, rest].concat())
}

/// The axes in input `place`, or else the first `count`.
fn listed_axes(call: &Call, place: usize, count: usize) -> Outcome<Vec<usize>> {
    let (rank, listed) = (call.first()?.1.len(), call.list("axes", place)?);
    let listed = listed.unwrap_or((0..count as i64).collect());
    listed.into_iter().map(|it| axis(it, rank)).collect()
}

fn slice(call: &mut Call) -> Outcome<Id> {
    let (mut x, starts, ends) = (call.input(0)?, call.known::<i64>(1)?, call.known::<i64>(2)?);
    let (axes, steps) = (
        listed_axes(call, 3, starts.len())?,
        call.list("steps", 4)?.unwrap_or(vec![1; starts.len()]),
    );
    let fits = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3] && !steps.contains(&0);
    require(fits, || {
        "its starts, ends, axes and steps do not go together".into()
    })?;
    for (index, axis) in axes.into_iter().enumerate() {
        let size = call.graph[x].shape[axis] as i64;
        let step = steps[index].clamp(-size - 1, size + 1);
        let edge =
            |at: i64, low: i64, high: i64| (if at < 0 { at + size } else { at }).max(low).min(high);
        let (start, end) = match step > 0 {
            true => (edge(starts[index], 0, size), edge(ends[index], 0, size)),
            false => (
                edge(starts[index], 0, size - 1),
                edge(ends[index], -1, size - 1),
            ),
        };
        let length = (((end - start) * step.signum()).max(0) as usize)
            .div_ceil(step.unsigned_abs() as usize);
        x = match step {
            1 => call.graph.narrow(x, axis, start as usize, length)?,
            _ => call
                .graph
                .pick(x, axis, length, |index| start + index * step)?,
        };
    }
    Ok(x)
}

/// Puts so many of one value before and after an axis.
pub fn surround(
    graph: &mut Graph,
    x: Id,
    axis: usize,
    counts: [usize; 2],
    value: Id,
) -> Outcome<Id> {
    let (shape, value) = (graph.shape(x), graph.reshape(value, &[])?);
    let [before, after] = counts.map(|count| graph.expand(value, &replaced(&shape, axis, count)));
    graph.concat(&[before?, x, after?], axis)
}

fn pad(call: &mut Call) -> Outcome<Id> {
    let ((mut x, shape), pads) = (call.first()?, call.known::<i64>(1)?);
    let (axes, mode) = (
        listed_axes(call, 3, shape.len())?,
        call.text("mode", "constant"),
    );
    require(pads.len() == 2 * axes.len(), || {
        "it needs two pads for each axis".into()
    })?;
    let value = match call.optional(2) {
        Some(value) => value,
        None => call.graph.number(0.0, call.graph[x].kind)?,
    };
    for (index, &axis) in axes.iter().enumerate() {
        let ends = [pads[index], pads[index + axes.len()]];
        let (added, cut) = (
            sizes(&ends.map(|it| it.max(0)))?,
            sizes(&ends.map(|it| it.saturating_neg().max(0)))?,
        );
        // A constant is added first, since a cut may reach into it.
        if mode == "constant" {
            x = surround(call.graph, x, axis, [added[0], added[1]], value)?;
        }
        let kept = call.graph[x].shape[axis].checked_sub(cut[0] + cut[1]);
        let kept = kept.ok_or("it cuts off more than there is")?;
        x = call.graph.narrow(x, axis, cut[0], kept)?;
        let (size, length) = (kept as i64, kept + added[0] + added[1]);
        let (period, before) = ((2 * size - 2).max(1), added[0] as i64);
        x = match mode {
            _ if length == kept || mode == "constant" => x,
            _ if kept == 0 => return Err("it repeats values of an empty tensor".into()),
            "edge" => call
                .graph
                .pick(x, axis, length, |at| (at - before).clamp(0, size - 1))?,
            "wrap" => call
                .graph
                .pick(x, axis, length, |at| (at - before).rem_euclid(size))?,
            "reflect" => call.graph.pick(x, axis, length, |at| {
                let phase = (at - before).rem_euclid(period);
                phase.min(period - phase)
            })?,
            other => return Err(format!("it has no mode {other:?}")),
        };
    }
    Ok(x)
}
