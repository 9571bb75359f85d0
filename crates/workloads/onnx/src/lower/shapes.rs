//! Constants, and operators that only move values.

use super::{
    Call, Lowering,
    call::{axes, sizes},
};
use crate::{
    graph::{Id, Outcome, count, replaced, require},
    value::Kind,
};
use burn::tensor::TensorData;

pub fn lowering(operator: &str) -> Option<Lowering> {
    Some(match operator {
        "Constant" => constant,
        "ConstantOfShape" => |it| {
            let value = match it.attribute("value") {
                Some(_) => constant(it)?,
                None => it.graph.number(0.0, Kind::Float)?,
            };
            let value = it.graph.reshape(value, &[])?;
            it.graph.expand(value, &sizes(&it.known(0)?)?)
        },
        "Range" => range,
        "Shape" => shape,
        "Size" => |it| {
            let size = it.graph.ints(vec![it.graph.length(it.input(0)?) as i64])?;
            it.graph.reshape(size, &[])
        },
        "Reshape" => reshape,
        "Flatten" => |it| {
            let (x, shape) = it.first()?;
            let axis = if it.int("axis", 1) == shape.len() as i64 {
                shape.len()
            } else {
                it.axis(1)?
            };
            it.graph.reshape(
                x,
                &[
                    shape[..axis].iter().product(),
                    shape[axis..].iter().product(),
                ],
            )
        },
        "Squeeze" => squeeze,
        "Unsqueeze" => unsqueeze,
        "Expand" => |it| it.graph.expand(it.input(0)?, &sizes(&it.known(1)?)?),
        "Transpose" => |it| {
            let (x, shape) = it.first()?;
            let order = it
                .ints("perm")
                .map_or(Ok((0..shape.len()).rev().collect()), |it| sizes(&it))?;
            it.graph.permute(x, &order)
        },
        "Concat" => |it| it.graph.concat(&it.all()?, it.axis(0)?),
        "Split" => split,
        "Tile" => tile,
        _ => return None,
    })
}

fn constant(call: &mut Call) -> Outcome<Id> {
    let (model, attribute) = (
        call.model,
        call.node.attribute.first().ok_or("it has no value")?,
    );
    call.graph.once(format!("node {}", call.index), |graph| {
        let (data, kind) = match attribute.name.as_str() {
            "value" => model.tensor(&attribute.t)?,
            "value_float" => return graph.number(attribute.f, Kind::Float),
            "value_int" => (TensorData::new(vec![attribute.i], [0usize; 0]), Kind::Int),
            "value_ints" => return graph.ints(attribute.ints.clone()),
            "value_floats" => (
                TensorData::new(attribute.floats.clone(), [attribute.floats.len()]),
                Kind::Float,
            ),
            other => return Err(format!("its {other:?} is not supported")),
        };
        graph.constant(data, kind)
    })
}

fn range(call: &mut Call) -> Outcome<Id> {
    let (start, limit, step) = (
        call.known_one::<f64>(0)?,
        call.known_one::<f64>(1)?,
        call.known_one::<f64>(2)?,
    );
    let length = ((limit - start) / step).ceil() as usize;
    call.graph.afford(&[length])?;
    let values = (0..length).map(|index| start + index as f64 * step);
    match call.graph[call.input(0)?].kind {
        Kind::Float => (call.graph).constant(
            TensorData::new(values.map(|it| it as f32).collect(), [length]),
            Kind::Float,
        ),
        _ => call.graph.ints(values.map(|it| it as i64).collect()),
    }
}

fn shape(call: &mut Call) -> Outcome<Id> {
    let shape = call.first()?.1;
    let rank = shape.len() as i64;
    let edge = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let part = shape
        .iter()
        .take(edge(call.int("end", rank)))
        .skip(edge(call.int("start", 0)));
    call.graph.ints(part.map(|&size| size as i64).collect())
}

fn reshape(call: &mut Call) -> Outcome<Id> {
    let ((x, old), mut wanted) = (call.first()?, call.known::<i64>(1)?);
    for (axis, size) in wanted.iter_mut().enumerate() {
        if *size == 0 && !call.is_set("allowzero") {
            *size = *old
                .get(axis)
                .ok_or("it copies a size that its input lacks")? as i64;
        }
    }
    let open = wanted.iter().position(|&size| size == -1);
    open.into_iter().for_each(|axis| wanted[axis] = 1);
    let mut shape = sizes(&wanted)?;
    if let Some(axis) = open {
        shape[axis] = call.graph.length(x) / count(&shape)?.max(1);
    }
    call.graph.reshape(x, &shape)
}

fn squeeze(call: &mut Call) -> Outcome<Id> {
    let (x, shape) = call.first()?;
    let listed = call
        .list("axes", 1)?
        .map(|it| axes(&it, shape.len()))
        .transpose()?;
    let goes = |axis: &usize| {
        listed
            .as_ref()
            .map_or(shape[*axis] == 1, |it| it.contains(axis))
    };
    let kept = (0..shape.len())
        .filter(|axis| !goes(axis))
        .map(|axis| shape[axis]);
    call.graph.reshape(x, &Vec::from_iter(kept))
}

fn unsqueeze(call: &mut Call) -> Outcome<Id> {
    let ((x, mut shape), listed) = (
        call.first()?,
        call.list("axes", 1)?.ok_or("it has no axes")?,
    );
    for axis in axes(&listed, shape.len() + listed.len())? {
        shape.insert(axis, 1);
    }
    call.graph.reshape(x, &shape)
}

fn split(call: &mut Call) -> Outcome<Id> {
    let ((x, shape), axis, parts) = (call.first()?, call.axis(0)?, call.node.output.len().max(1));
    let (size, most) = (shape[axis], shape[axis].div_ceil(parts));
    let even = || {
        (0..parts)
            .map(|part| most.min(size.saturating_sub(part * most)))
            .collect()
    };
    let lengths = call.list("split", 1)?.map_or(Ok(even()), |it| sizes(&it))?;
    let fits = lengths.len() == parts && lengths.iter().sum::<usize>() == size;
    require(fits, || {
        format!("{lengths:?} do not split {size} into {parts}")
    })?;
    let mut start = 0;
    for length in lengths {
        call.further_outputs
            .push(call.graph.narrow(x, axis, start, length)?);
        start += length;
    }
    Ok(call.further_outputs.remove(0))
}

fn tile(call: &mut Call) -> Outcome<Id> {
    let ((mut x, shape), repeats) = (call.first()?, sizes(&call.known(1)?)?);
    require(repeats.len() == shape.len(), || {
        "it needs a count for each axis".into()
    })?;
    for (axis, times) in repeats.into_iter().enumerate().filter(|it| it.1 != 1) {
        let shape = call.graph.shape(x);
        let [before, rest] = [&shape[..axis], &shape[axis..]].map(|it| it.iter().product());
        x = call.graph.reshape(x, &[before, 1, rest])?;
        x = call.graph.expand(x, &[before, times, rest])?;
        x = call
            .graph
            .reshape(x, &replaced(&shape, axis, shape[axis] * times))?;
    }
    Ok(x)
}
