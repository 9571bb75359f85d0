//! Operators on tensors of known shapes. One whose inputs are all constant is computed as it is added.
//!
//! Each method checks its shapes, so that running a graph cannot fail on them.

use crate::{
    execute,
    op::{Binary, Op, RANK, Reduction},
    value::{Kind, Value},
};
use burn::tensor::{Device, TensorData};
use burnmark_ops::Ops;
use std::collections::HashMap;

/// Why a model cannot run, and the remedy if there is one.
pub type Fault = String;
pub type Outcome<T> = Result<T, Fault>;
pub type Id = usize;

/// The most values of one tensor, which GPUs index in 32 bits.
const MOST_VALUES: usize = 1 << 31;
const MOST_NODES: usize = 2_000_000;
/// A constant of up to this many values is added only once.
const SMALL: usize = 64;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Id>,
    pub shape: Vec<usize>,
    pub kind: Kind,
}

pub struct Graph {
    pub nodes: Vec<Node>,
    /// Constants by how they were made, so that the graphs of several batch sizes share them.
    constants: HashMap<String, Id>,
    /// How many more constant values there may be.
    allowance: u64,
    host: Ops,
}

pub fn require(holds: bool, fault: impl FnOnce() -> Fault) -> Outcome<()> {
    if holds { Ok(()) } else { Err(fault()) }
}

/// The values in a shape that is within the limits.
pub fn count(shape: &[usize]) -> Outcome<usize> {
    require(shape.len() <= RANK, || {
        format!(
            "a tensor has {} dimensions, and the limit is {RANK}",
            shape.len()
        )
    })?;
    // Zeros are left out, so that no size of an empty tensor is beyond the limit either.
    let bound = (shape.iter()).fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
    require(bound <= MOST_VALUES, || {
        format!(
            "a tensor of the shape {shape:?} is over the limit of 2^31 values; lower --batch-size or --shape"
        )
    })?;
    Ok(shape.iter().product())
}

pub fn broadcast(a: &[usize], b: &[usize]) -> Outcome<Vec<usize>> {
    let size =
        |shape: &[usize], back: usize| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    let sizes = (1..=a.len().max(b.len()))
        .rev()
        .map(|back| match (size(a, back), size(b, back)) {
            (1, size) | (size, 1) => Ok(size),
            (one, other) if one == other => Ok(one),
            _ => Err(format!("the shapes {a:?} and {b:?} do not broadcast")),
        });
    sizes.collect()
}

pub fn replaced(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = size;
    shape
}

impl std::ops::Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl Graph {
    /// For a model of so many bytes, which bound what its constants may grow to.
    pub fn new(model_bytes: u64) -> Self {
        Self {
            nodes: Vec::new(),
            constants: HashMap::new(),
            allowance: 2 * model_bytes + (1 << 27),
            host: Ops::reference(),
        }
    }

    pub fn shape(&self, id: Id) -> Vec<usize> {
        self[id].shape.clone()
    }

    pub fn length(&self, id: Id) -> usize {
        self[id].shape.iter().product()
    }

    pub fn is_constant(&self, id: Id) -> bool {
        matches!(self[id].op, Op::Constant(_) | Op::Empty)
    }

    /// None unless it is constant.
    pub fn values<E: burn::tensor::Element>(&self, id: Id) -> Option<Vec<E>> {
        match &self[id].op {
            Op::Constant(value) => Some(value.clone().into_data().iter().collect()),
            Op::Empty => Some(Vec::new()),
            _ => None,
        }
    }

    /// The value of a constant of one float.
    pub fn scalar(&self, id: Id) -> Option<f32> {
        let is_one = self.length(id) == 1 && self[id].kind == Kind::Float;
        is_one.then(|| self.values(id))?.map(|values| values[0])
    }

    /// Sets aside room for a constant, before it is made.
    pub fn afford(&mut self, shape: &[usize]) -> Outcome<()> {
        let left = self.allowance.checked_sub(count(shape)? as u64);
        self.allowance = left.ok_or_else(|| {
            format!("a constant of the shape {shape:?} makes the model's constants far larger than its file; lower --batch-size or --shape")
        })?;
        Ok(())
    }

    /// The constant that `make` adds, unless one of this name is there.
    pub fn once(
        &mut self,
        name: String,
        make: impl FnOnce(&mut Self) -> Outcome<Id>,
    ) -> Outcome<Id> {
        if let Some(&id) = self.constants.get(&name) {
            return Ok(id);
        }
        let id = make(self)?;
        self.constants.insert(name, id);
        Ok(id)
    }

    pub fn constant(&mut self, data: TensorData, kind: Kind) -> Outcome<Id> {
        let shape = data.shape().to_vec();
        let name =
            (count(&shape)? <= SMALL).then(|| format!("{kind:?} {shape:?} {:?}", data.as_bytes()));
        let make = |graph: &mut Self| {
            graph.afford(&shape)?;
            let op = match shape.contains(&0) {
                true => Op::Empty,
                false => Op::Constant(Value::upload(data, &Device::flex()).into()),
            };
            graph.push(op, Vec::new(), shape, kind)
        };
        match name {
            Some(name) => self.once(name, make),
            None => make(self),
        }
    }

    pub fn ints(&mut self, values: Vec<i64>) -> Outcome<Id> {
        let shape = [values.len()];
        self.constant(TensorData::new(values, shape), Kind::Int)
    }

    /// One value of any kind, without dimensions.
    pub fn number(&mut self, value: f32, kind: Kind) -> Outcome<Id> {
        let data = match kind {
            Kind::Float => TensorData::new(vec![value], [0usize; 0]),
            _ => TensorData::new(vec![value as i64], [0usize; 0]),
        };
        self.constant(data, kind)
    }

    pub fn filled(&mut self, value: f32, shape: &[usize]) -> Outcome<Id> {
        let value = self.number(value, Kind::Float)?;
        self.expand(value, shape)
    }

    fn push(&mut self, op: Op, inputs: Vec<Id>, shape: Vec<usize>, kind: Kind) -> Outcome<Id> {
        require(self.nodes.len() < MOST_NODES, || {
            format!("the graph has over {MOST_NODES} steps, which is the limit")
        })?;
        self.nodes.push(Node {
            op,
            inputs,
            shape,
            kind,
        });
        Ok(self.nodes.len() - 1)
    }

    /// The caller has checked the inputs.
    pub fn add(&mut self, op: Op, inputs: &[Id], shape: &[usize], kind: Kind) -> Outcome<Id> {
        let shape = shape.to_vec();
        if count(&shape)? == 0 {
            return self.push(Op::Empty, Vec::new(), shape, kind);
        }
        require(inputs.iter().all(|&it| self.length(it) > 0), || {
            "it makes values from an empty tensor, which is not supported".into()
        })?;
        if inputs.is_empty() || !inputs.iter().all(|&it| self.is_constant(it)) {
            return self.push(op, inputs.into(), shape, kind);
        }
        self.once(format!("{op:?} {inputs:?} {shape:?} {kind:?}"), |graph| {
            // A new shape shares its values.
            if !matches!(op, Op::Reshape) {
                graph.afford(&shape)?;
            }
            let values = inputs.iter().filter_map(|&it| match &graph[it].op {
                Op::Constant(value) => Some(Value::clone(value)),
                _ => None,
            });
            let node = Node {
                op,
                inputs: inputs.into(),
                shape,
                kind,
            };
            let value = execute::apply(&node, values.collect(), &graph.host)?;
            graph.push(Op::Constant(value.into()), Vec::new(), node.shape, kind)
        })
    }

    /// An operator whose output is like its first input.
    pub fn like_first(&mut self, op: Op, inputs: &[Id]) -> Outcome<Id> {
        self.add(op, inputs, &self.shape(inputs[0]), self[inputs[0]].kind)
    }

    /// The same, of floats only.
    pub fn of_floats(&mut self, op: Op, inputs: &[Id]) -> Outcome<Id> {
        self.require_floats(inputs)?;
        self.like_first(op, inputs)
    }

    pub fn require_floats(&self, inputs: &[Id]) -> Outcome<()> {
        let are_floats = inputs.iter().all(|&it| self[it].kind == Kind::Float);
        require(are_floats, || {
            "it is given integers, and runs only on floats".into()
        })
    }

    pub fn require_one_kind(&self, inputs: &[Id]) -> Outcome<Kind> {
        let kind = self[inputs[0]].kind;
        require(inputs.iter().all(|&it| self[it].kind == kind), || {
            "its inputs differ in their element types".into()
        })?;
        Ok(kind)
    }

    pub fn binary(&mut self, op: Binary, a: Id, b: Id) -> Outcome<Id> {
        let (kind, shape) = (
            self.require_one_kind(&[a, b])?,
            broadcast(&self[a].shape, &self[b].shape)?,
        );
        let with_scalar = match (op, self.scalar(a), self.scalar(b)) {
            (_, Some(_), Some(_)) => None,
            (Binary::Add, _, Some(term)) => Some((Op::Shift(term), a)),
            (Binary::Add, Some(term), _) => Some((Op::Shift(term), b)),
            (Binary::Sub, _, Some(term)) => Some((Op::Shift(-term), a)),
            (Binary::Mul, _, Some(factor)) => Some((Op::Scale(factor), a)),
            (Binary::Mul, Some(factor), _) => Some((Op::Scale(factor), b)),
            (Binary::Div, _, Some(divisor)) => Some((Op::Scale(divisor.recip()), a)),
            (Binary::Pow, _, Some(exponent)) => Some((Op::Power(exponent), a)),
            _ => None,
        };
        if let Some((op, x)) = with_scalar
            .filter(|it| !matches!(it.0, Op::Shift(by) | Op::Scale(by) if !by.is_finite()))
        {
            return self.add(op, &[x], &shape, kind);
        }
        let compares = matches!(op, Binary::Equal | Binary::Less | Binary::LessOrEqual);
        self.add(
            Op::Binary(op),
            &[a, b],
            &shape,
            if compares { Kind::Bool } else { kind },
        )
    }

    pub fn choose(&mut self, condition: Id, then: Id, otherwise: Id) -> Outcome<Id> {
        let kind = self.require_one_kind(&[then, otherwise])?;
        let shape = broadcast(
            &self[condition].shape,
            &broadcast(&self[then].shape, &self[otherwise].shape)?,
        )?;
        self.add(Op::Where, &[condition, then, otherwise], &shape, kind)
    }

    pub fn cast(&mut self, x: Id, kind: Kind) -> Outcome<Id> {
        match self[x].kind == kind {
            true => Ok(x),
            false => self.add(Op::Cast, &[x], &self.shape(x), kind),
        }
    }

    pub fn reshape(&mut self, x: Id, shape: &[usize]) -> Outcome<Id> {
        require(count(shape)? == self.length(x), || {
            format!("{:?} cannot take the shape {shape:?}", self[x].shape)
        })?;
        match &self[x].op {
            _ if self[x].shape == shape => Ok(x),
            Op::Reshape => self.reshape(self[x].inputs[0], shape),
            _ => self.add(Op::Reshape, &[x], shape, self[x].kind),
        }
    }

    pub fn expand(&mut self, x: Id, shape: &[usize]) -> Outcome<Id> {
        match broadcast(&self[x].shape, shape)? {
            shape if shape == self[x].shape => Ok(x),
            shape => self.add(Op::Expand, &[x], &shape, self[x].kind),
        }
    }

    pub fn permute(&mut self, x: Id, order: &[usize]) -> Outcome<Id> {
        let rank = self[x].shape.len();
        let is_order = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        require(is_order, || format!("{order:?} is no order of {rank} axes"))?;
        match &self[x].op {
            _ if order.is_sorted() => Ok(x),
            Op::Permute(earlier) => {
                let both = Vec::from_iter(order.iter().map(|&axis| earlier[axis]));
                self.permute(self[x].inputs[0], &both)
            }
            _ => {
                let shape = Vec::from_iter(order.iter().map(|&axis| self[x].shape[axis]));
                self.add(Op::Permute(order.into()), &[x], &shape, self[x].kind)
            }
        }
    }

    pub fn narrow(&mut self, x: Id, axis: usize, start: usize, length: usize) -> Outcome<Id> {
        let size = self[x].shape[axis];
        require(start.saturating_add(length) <= size, || {
            format!("a part of {length} from {start} is beyond an axis of {size}")
        })?;
        match length == size {
            true => Ok(x),
            false => self.add(
                Op::Narrow { axis, start },
                &[x],
                &replaced(&self[x].shape, axis, length),
                self[x].kind,
            ),
        }
    }

    pub fn concat(&mut self, parts: &[Id], axis: usize) -> Outcome<Id> {
        let (kind, first) = (self.require_one_kind(parts)?, self.shape(parts[0]));
        let fits = |&it: &Id| {
            self[it].shape.len() == first.len()
                && replaced(&self[it].shape, axis, first[axis]) == first
        };
        require(parts.iter().all(fits), || {
            format!("its inputs differ in shape outside axis {axis}")
        })?;
        let shape = replaced(
            &first,
            axis,
            parts.iter().map(|&it| self[it].shape[axis]).sum(),
        );
        match Vec::from_iter(parts.iter().copied().filter(|&it| self.length(it) > 0))[..] {
            [only] => Ok(only),
            ref filled => self.add(Op::Concat(axis), filled, &shape, kind),
        }
    }

    /// ONNX's Gather: the shape of `indices` takes the place of the axis.
    pub fn select(&mut self, x: Id, axis: usize, indices: Id) -> Outcome<Id> {
        require(self[indices].kind == Kind::Int, || {
            "its indices are no integers".into()
        })?;
        let (from, kind) = (self.shape(x), self[x].kind);
        let shape = [&from[..axis], &self[indices].shape, &from[axis + 1..]].concat();
        let one = (self.length(indices) == 1)
            .then(|| self.values::<i64>(indices))
            .flatten();
        let picked = match one
            .map(|it| it[0])
            .filter(|it| (-(from[axis] as i64)..from[axis] as i64).contains(it))
        {
            Some(index) => self.narrow(x, axis, index.rem_euclid(from[axis] as i64) as usize, 1)?,
            None => self.add(
                Op::Select(axis),
                &[x, indices],
                &replaced(&from, axis, self.length(indices)),
                kind,
            )?,
        };
        self.reshape(picked, &shape)
    }

    /// The places `place(0)`, `place(1)` and so on of an axis.
    pub fn pick(
        &mut self,
        x: Id,
        axis: usize,
        length: usize,
        place: impl Fn(i64) -> i64,
    ) -> Outcome<Id> {
        self.afford(&[length])?;
        let places = self.ints((0..length as i64).map(place).collect())?;
        self.select(x, axis, places)
    }

    pub fn reduce(&mut self, how: Reduction, x: Id, axes: &[usize]) -> Outcome<Id> {
        let shape = (axes.iter()).fold(self.shape(x), |shape, &axis| replaced(&shape, axis, 1));
        match shape == self[x].shape {
            true => Ok(x),
            false => self.add(Op::Reduce(how, axes.into()), &[x], &shape, self[x].kind),
        }
    }

    /// All that `outputs` need, each after its inputs.
    pub fn schedule(&self, outputs: &[Id]) -> Vec<Id> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.nodes.len()]);
        let mut stack = Vec::from_iter(outputs.iter().rev().map(|&id| (id, false)));
        while let Some((id, is_ready)) = stack.pop() {
            if is_ready {
                order.push(id);
            } else if !std::mem::replace(&mut is_seen[id], true) {
                stack.push((id, true));
                stack.extend(self[id].inputs.iter().rev().map(|&input| (input, false)));
            }
        }
        order
    }
}
