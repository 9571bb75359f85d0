//! Arithmetic, comparisons and activations.

use super::{Call, Lowering};
use crate::{
    file,
    graph::{Id, Outcome, require},
    op::{Binary, Op, UNCLAMPED, Unary},
    value::Kind,
};

pub fn lowering(operator: &str) -> Option<Lowering> {
    Some(match operator {
        "Abs" => |it| it.graph.like_first(Op::Unary(Unary::Abs), &[it.input(0)?]),
        "Ceil" => |it| unary(it, Unary::Ceil),
        "Cos" => |it| unary(it, Unary::Cos),
        "Erf" => |it| unary(it, Unary::Erf),
        "Exp" => |it| unary(it, Unary::Exp),
        "Floor" => |it| unary(it, Unary::Floor),
        "Log" => |it| unary(it, Unary::Log),
        "Reciprocal" => |it| unary(it, Unary::Reciprocal),
        "Sigmoid" => |it| unary(it, Unary::Sigmoid),
        "Sin" => |it| unary(it, Unary::Sin),
        "Sqrt" => |it| unary(it, Unary::Sqrt),
        "Tanh" => |it| unary(it, Unary::Tanh),
        "IsNaN" => |it| {
            let (x, shape) = it.first()?;
            it.graph
                .add(Op::Unary(Unary::IsNan), &[x], &shape, Kind::Bool)
        },
        "Neg" => |it| with_number(it, Binary::Mul, -1.0),
        "Not" => |it| with_number(it, Binary::Equal, 0.0),
        "Add" => |it| pair(it, Binary::Add, [0, 1]),
        "Sub" => |it| pair(it, Binary::Sub, [0, 1]),
        "Mul" | "And" => |it| pair(it, Binary::Mul, [0, 1]),
        "Div" => |it| pair(it, Binary::Div, [0, 1]),
        "Equal" => |it| pair(it, Binary::Equal, [0, 1]),
        "Less" => |it| pair(it, Binary::Less, [0, 1]),
        "LessOrEqual" => |it| pair(it, Binary::LessOrEqual, [0, 1]),
        "Greater" => |it| pair(it, Binary::Less, [1, 0]),
        "GreaterOrEqual" => |it| pair(it, Binary::LessOrEqual, [1, 0]),
        "Sum" => |it| of_all(it, Binary::Add),
        "Min" => |it| of_all(it, Binary::Min),
        "Max" | "Or" => |it| of_all(it, Binary::Max),
        "Pow" => power,
        "Where" => |it| it.graph.choose(it.input(0)?, it.input(1)?, it.input(2)?),
        "Cast" => |it| {
            it.graph.cast(
                it.input(0)?,
                file::kind(it.int("to", 0).try_into().unwrap_or(0))?,
            )
        },
        "CastLike" => |it| it.graph.cast(it.input(0)?, it.graph[it.input(1)?].kind),
        "Identity" => |it| it.input(0),
        "Dropout" => dropout,
        "Relu" => |it| {
            it.graph
                .of_floats(Op::Clamp([0.0, f32::INFINITY]), &[it.input(0)?])
        },
        "Clip" => clip,
        "LeakyRelu" => leaky_relu,
        "HardSigmoid" => |it| hard_sigmoid(it, it.float("alpha", 0.2), it.float("beta", 0.5)),
        "HardSwish" => |it| {
            let gate = hard_sigmoid(it, 1.0 / 6.0, 0.5)?;
            it.graph.binary(Binary::Mul, it.input(0)?, gate)
        },
        "Gelu" => gelu,
        _ => return None,
    })
}

fn unary(call: &mut Call, op: Unary) -> Outcome<Id> {
    call.graph.of_floats(Op::Unary(op), &[call.input(0)?])
}

fn pair(call: &mut Call, op: Binary, [a, b]: [usize; 2]) -> Outcome<Id> {
    call.graph.binary(op, call.input(a)?, call.input(b)?)
}

fn with_number(call: &mut Call, op: Binary, number: f32) -> Outcome<Id> {
    let x = call.input(0)?;
    let number = call.graph.number(number, call.graph[x].kind)?;
    call.graph.binary(op, x, number)
}

fn of_all(call: &mut Call, op: Binary) -> Outcome<Id> {
    let all = call.all()?;
    (all[1..].iter()).try_fold(all[0], |so_far, &next| call.graph.binary(op, so_far, next))
}

/// The result has the base's type, whatever the exponent's.
fn power(call: &mut Call) -> Outcome<Id> {
    let (base, exponent, graph) = (call.input(0)?, call.input(1)?, &mut *call.graph);
    let kind = graph[base].kind;
    let common = if graph[exponent].kind == kind {
        kind
    } else {
        Kind::Float
    };
    let (base, exponent) = (graph.cast(base, common)?, graph.cast(exponent, common)?);
    let result = graph.binary(Binary::Pow, base, exponent)?;
    graph.cast(result, kind)
}

fn dropout(call: &mut Call) -> Outcome<Id> {
    let (x, shape) = call.first()?;
    let trains = call.optional(2).is_some() && call.known_one::<i64>(2)? != 0;
    require(!trains, || {
        "it is in training mode; export the model after `eval()`".into()
    })?;
    if call.node.output.len() > 1 {
        let kept = call.graph.number(1.0, Kind::Bool)?;
        call.further_outputs.push(call.graph.expand(kept, &shape)?);
    }
    Ok(x)
}

fn clip(call: &mut Call) -> Outcome<Id> {
    let (x, limits) = (call.input(0)?, [1, 2].map(|place| call.optional(place)));
    let known =
        |side: usize| limits[side].map_or(Some(UNCLAMPED[side]), |it| call.graph.scalar(it));
    if let (Some(low), Some(high), Kind::Float) = (known(0), known(1), call.graph[x].kind) {
        return call.graph.like_first(Op::Clamp([low, high]), &[x]);
    }
    let mut steps = [Binary::Max, Binary::Min].into_iter().zip(limits);
    steps.try_fold(x, |x, (op, limit)| {
        limit.map_or(Ok(x), |limit| call.graph.binary(op, x, limit))
    })
}

fn leaky_relu(call: &mut Call) -> Outcome<Id> {
    let x = call.input(0)?;
    let leaked = call
        .graph
        .of_floats(Op::Scale(call.float("alpha", 0.01)), &[x])?;
    let is_negative = with_number(call, Binary::Less, 0.0)?;
    call.graph.choose(is_negative, leaked, x)
}

fn chain(call: &mut Call, x: Id, steps: impl IntoIterator<Item = Op>) -> Outcome<Id> {
    (steps.into_iter()).try_fold(x, |x, op| call.graph.of_floats(op, &[x]))
}

fn hard_sigmoid(call: &mut Call, slope: f32, offset: f32) -> Outcome<Id> {
    chain(
        call,
        call.input(0)?,
        [Op::Scale(slope), Op::Shift(offset), Op::Clamp([0.0, 1.0])],
    )
}

fn gelu(call: &mut Call) -> Outcome<Id> {
    if call.text("approximate", "none") != "tanh" {
        return unary(call, Unary::Gelu);
    }
    let (x, root) = (call.input(0)?, std::f32::consts::FRAC_2_PI.sqrt());
    let factor = chain(
        call,
        x,
        [Op::Power(2.0), Op::Scale(0.044715 * root), Op::Shift(root)],
    )?;
    let inner = call.graph.binary(Binary::Mul, x, factor)?;
    let gate = chain(
        call,
        inner,
        [Op::Unary(Unary::Tanh), Op::Shift(1.0), Op::Scale(0.5)],
    )?;
    call.graph.binary(Binary::Mul, x, gate)
}
