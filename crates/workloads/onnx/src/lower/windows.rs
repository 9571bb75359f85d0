//! Convolution and pooling.

use super::{Call, Lowering, call::sizes, indexing::surround};
use crate::{
    graph::{Graph, Id, Outcome, count, require},
    op::{Binary, Op, Windows},
    value::Kind,
};

/// The widest window that is pooled tap by tap.
const MOST_TAPS: usize = 1024;

pub fn lowering(operator: &str) -> Option<Lowering> {
    Some(match operator {
        "Conv" => conv,
        "MaxPool" => |it| pool(it, Binary::Max),
        "AveragePool" => |it| pool(it, Binary::Add),
        _ => return None,
    })
}

/// The windows along one axis.
#[derive(Clone, Copy)]
struct Slide {
    kernel: usize,
    stride: usize,
    dilation: usize,
    padding: (usize, usize),
    windows: usize,
    /// How far the last window reaches past the padding, with `ceil_mode`.
    overhang: usize,
}

fn slides(call: &Call, shape: &[usize], kernel: &[usize]) -> Outcome<Vec<Slide>> {
    let rank = kernel.len();
    require(rank > 0 && shape.len() == rank + 2, || {
        format!("a kernel of {kernel:?} does not fit {shape:?}")
    })?;
    let list = |name, default, length| {
        call.ints(name)
            .map_or(Ok(vec![default; length]), |it| sizes(&it))
    };
    let (strides, dilations, pads) = (
        list("strides", 1, rank)?,
        list("dilations", 1, rank)?,
        list("pads", 0, 2 * rank)?,
    );
    let fits = [strides.len(), dilations.len(), pads.len()] == [rank, rank, 2 * rank];
    require(
        fits && ![kernel, &strides, &dilations].concat().contains(&0),
        || "its strides, dilations or pads do not fit its kernel".into(),
    )?;
    let slide = |axis: usize| {
        let (size, stride, span) = (
            shape[axis + 2],
            strides[axis],
            (kernel[axis] - 1) * dilations[axis] + 1,
        );
        let same = (size.div_ceil(stride).saturating_sub(1) * stride + span).saturating_sub(size);
        let padding = match call.text("auto_pad", "NOTSET") {
            "NOTSET" => (pads[axis], pads[axis + rank]),
            "VALID" => (0, 0),
            "SAME_UPPER" => (same / 2, same - same / 2),
            "SAME_LOWER" => (same - same / 2, same / 2),
            other => return Err(format!("it has no auto_pad {other:?}")),
        };
        let room = (size + padding.0 + padding.1)
            .checked_sub(span)
            .ok_or(format!("its kernel is larger than maps of {shape:?}"))?;
        // No window begins in the padding at the end.
        let has_more = call.is_set("ceil_mode")
            && room % stride > 0
            && (room / stride + 1) * stride < size + padding.0;
        let windows = room / stride + 1 + usize::from(has_more);
        Ok(Slide {
            kernel: kernel[axis],
            stride,
            dilation: dilations[axis],
            padding,
            windows,
            overhang: ((windows - 1) * stride).saturating_sub(room),
        })
    };
    let slides = (0..rank).map(slide).collect::<Outcome<Vec<_>>>()?;
    let padded = slides
        .iter()
        .zip(&shape[2..])
        .map(|(it, size)| size + it.padding.0 + it.padding.1);
    count(&[&shape[..2], &Vec::from_iter(padded)].concat())?;
    Ok(slides)
}

fn windows(both: [Slide; 2]) -> Windows {
    Windows {
        kernel: both.map(|it| it.kernel),
        stride: both.map(|it| it.stride),
        dilation: both.map(|it| it.dilation),
        padding: both.map(|it| it.padding),
    }
}

fn conv(call: &mut Call) -> Outcome<Id> {
    const FLAT: Slide = Slide {
        kernel: 1,
        stride: 1,
        dilation: 1,
        padding: (0, 0),
        windows: 1,
        overhang: 0,
    };
    let ((x, shape), filters) = (call.first()?, call.input(1)?);
    let (of_filters, groups) = (
        call.graph.shape(filters),
        sizes(&[call.int("group", 1)])?[0],
    );
    let slides = slides(call, &shape, of_filters.get(2..).unwrap_or_default())?;
    let fits =
        groups > 0 && of_filters[1] * groups == shape[1] && of_filters[0].is_multiple_of(groups);
    require(fits, || {
        format!("filters of {of_filters:?} in {groups} groups do not fit {shape:?}")
    })?;
    let both = match slides[..] {
        [across] => [FLAT, across],
        [down, across] => [down, across],
        _ => return Err("only convolutions in one or two dimensions are supported".into()),
    };
    let bias = call
        .optional(2)
        .map_or_else(|| call.graph.filled(0.0, &of_filters[..1]), Ok)?;
    let graph = &mut *call.graph;
    let planar = |shape: &[usize]| [&shape[..2], &[1][..4 - shape.len()], &shape[2..]].concat();
    let inputs = [
        graph.reshape(x, &planar(&shape))?,
        graph.reshape(filters, &planar(&of_filters))?,
        graph.reshape(bias, &of_filters[..1])?,
    ];
    graph.require_floats(&inputs)?;
    let output = [
        vec![shape[0], of_filters[0]],
        slides.iter().map(|it| it.windows).collect(),
    ]
    .concat();
    // Burn may store one image's patches.
    count(&[&output[2..], &of_filters[1..]].concat())?;
    let maps = graph.add(
        Op::Conv(windows(both), groups),
        &inputs,
        &planar(&output),
        Kind::Float,
    )?;
    graph.reshape(maps, &output)
}

/// `combine` is `Max`, or `Add` for a mean.
fn pool(call: &mut Call, combine: Binary) -> Outcome<Id> {
    let (x, shape) = call.first()?;
    let slides = slides(
        call,
        &shape,
        &sizes(&call.ints("kernel_shape").unwrap_or_default())?,
    )?;
    let (counts_padding, graph) = (call.is_set("count_include_pad"), &mut *call.graph);
    graph.require_floats(&[x])?;
    let is_plain = |it: &Slide| {
        (it.dilation, it.overhang) == (1, 0)
            && it.padding.0 == it.padding.1
            && 2 * it.padding.0 <= it.kernel
    };
    if let [down, across] = slides[..]
        && slides.iter().all(is_plain)
    {
        let windows = windows([down, across]);
        let op = match combine {
            Binary::Max => Op::MaxPool(windows),
            _ => Op::AveragePool {
                windows,
                counts_padding,
            },
        };
        return graph.add(
            op,
            &[x],
            &[shape[0], shape[1], down.windows, across.windows],
            Kind::Float,
        );
    }
    if combine == Binary::Max {
        return tap_by_tap(graph, x, &slides, combine, [f32::MIN; 2]);
    }
    let ones = graph.filled(1.0, &[&[1, 1], &shape[2..]].concat())?;
    let counts = tap_by_tap(graph, ones, &slides, combine, [counts_padding.into(), 0.0])?;
    let sums = tap_by_tap(graph, x, &slides, combine, [0.0; 2])?;
    graph.binary(Binary::Div, sums, counts)
}

/// Any pooling, an axis at a time. `fillers` are the values of the padding and of the overhang.
fn tap_by_tap(
    graph: &mut Graph,
    mut x: Id,
    slides: &[Slide],
    combine: Binary,
    fillers: [f32; 2],
) -> Outcome<Id> {
    for (slide, axis) in slides.iter().zip(2..) {
        let filler = graph.number(fillers[0], Kind::Float)?;
        x = surround(graph, x, axis, slide.padding.into(), filler)?;
    }
    let overhang = graph.number(fillers[1], Kind::Float)?;
    for (slide, axis) in slides.iter().zip(2..) {
        require(slide.kernel <= MOST_TAPS, || {
            format!("its window is wider than {MOST_TAPS}, which is the limit")
        })?;
        let padded = surround(graph, x, axis, [0, slide.overhang], overhang)?;
        for tap in 0..slide.kernel {
            let place = |window| window * slide.stride as i64 + (tap * slide.dilation) as i64;
            let values = graph.pick(padded, axis, slide.windows, place)?;
            x = if tap == 0 {
                values
            } else {
                graph.binary(combine, x, values)?
            };
        }
    }
    Ok(x)
}
