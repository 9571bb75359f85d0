//! One node of the file, while it is being lowered: its inputs and attributes, checked.

use crate::{
    file::Model,
    graph::{Graph, Id, Outcome, require},
};
use onnx_ir::{AttributeProto, NodeProto};

/// No list of sizes or axes comes near this, except that of a Split.
const LONGEST_LIST: usize = 1 << 16;

pub struct Call<'a> {
    pub graph: &'a mut Graph,
    pub model: &'a Model,
    pub node: &'a NodeProto,
    pub index: usize,
    pub inputs: Vec<Option<Id>>,
    pub further_outputs: Vec<Id>,
}

/// Counts a negative axis from the end.
pub fn axis(axis: i64, rank: usize) -> Outcome<usize> {
    let rank = rank as i64;
    require((-rank..rank).contains(&axis), || {
        format!("there is no axis {axis} among {rank}")
    })?;
    Ok(axis.rem_euclid(rank) as usize)
}

/// In order, each once.
pub fn axes(list: &[i64], rank: usize) -> Outcome<Vec<usize>> {
    let mut axes = list
        .iter()
        .map(|&it| axis(it, rank))
        .collect::<Outcome<Vec<_>>>()?;
    axes.sort_unstable();
    require(axes.is_sorted_by(|a, b| a < b), || {
        format!("the axes {list:?} repeat")
    })?;
    Ok(axes)
}

/// Small enough that sums and products of two cannot overflow.
pub fn sizes(list: &[i64]) -> Outcome<Vec<usize>> {
    let each = list.iter().map(|&it| {
        usize::try_from(it)
            .ok()
            .filter(|&it| it <= i32::MAX as usize)
    });
    each.collect::<Option<_>>()
        .ok_or(format!("{list:?} are not all sizes from 0 to 2^31"))
}

impl<'a> Call<'a> {
    pub fn optional(&self, place: usize) -> Option<Id> {
        self.inputs.get(place).copied().flatten()
    }

    pub fn input(&self, place: usize) -> Outcome<Id> {
        self.optional(place)
            .ok_or(format!("it lacks its input {}", place + 1))
    }

    /// The first input and its shape.
    pub fn first(&self) -> Outcome<(Id, Vec<usize>)> {
        self.input(0).map(|id| (id, self.graph.shape(id)))
    }

    /// At least one.
    pub fn all(&self) -> Outcome<Vec<Id>> {
        (0..self.inputs.len().max(1))
            .map(|place| self.input(place))
            .collect()
    }

    /// The values of an input that shapes depend on.
    pub fn known<E: burn::tensor::Element>(&self, place: usize) -> Outcome<Vec<E>> {
        let id = self.input(place)?;
        require(self.graph.length(id) <= LONGEST_LIST, || {
            format!("its input {} is too long", place + 1)
        })?;
        self.graph.values(id).ok_or(format!(
            "its input {} depends on the values of the model's inputs, and shapes must not; export the model with that as a constant",
            place + 1
        ))
    }

    pub fn known_one<E: burn::tensor::Element>(&self, place: usize) -> Outcome<E> {
        match self.known(place)?[..] {
            [only] => Ok(only),
            _ => Err(format!("its input {} is not one value", place + 1)),
        }
    }

    /// A list that later opsets moved from an attribute to an input.
    pub fn list(&self, attribute: &str, place: usize) -> Outcome<Option<Vec<i64>>> {
        match self.optional(place) {
            Some(_) => self.known(place).map(Some),
            None => Ok(self.ints(attribute)),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&'a AttributeProto> {
        self.node.attribute.iter().find(|it| it.name == name)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |it| it.i)
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |it| it.f)
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name).map(|it| it.ints.clone())
    }

    pub fn text(&self, name: &str, default: &'static str) -> &'a str {
        self.attribute(name)
            .map_or(default, |it| str::from_utf8(&it.s).unwrap_or("?"))
    }

    /// The attribute `axis`, of the first input.
    pub fn axis(&self, default: i64) -> Outcome<usize> {
        axis(self.int("axis", default), self.first()?.1.len())
    }
}
