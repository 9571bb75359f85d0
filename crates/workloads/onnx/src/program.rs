//! A graph in the order in which it runs, with its constants on the device.

use crate::{
    execute,
    file::Model,
    fuse,
    graph::{Graph, Id, Node},
    lower,
    op::Op,
    value::Value,
};
use burn::tensor::TensorData;
use burnmark_core::{Error, Result};
use burnmark_harness::Run;
use burnmark_ops::{Implementation, Ops, parameters};
use std::{collections::HashMap, path::PathBuf};

/// Makes the programs of one model, which share their weights.
pub struct Planner<'a> {
    model: &'a Model,
    graph: Graph,
    ops: Ops,
    uploaded: HashMap<Id, Value>,
}

pub struct Program {
    /// Each node's inputs are places in this list.
    steps: Vec<Node>,
    /// How often each step's value is read.
    uses: Vec<usize>,
    results: Vec<usize>,
    /// Each with its shape.
    pub outputs: Vec<(String, Vec<usize>)>,
    /// Of its products and convolutions, as they are defined.
    pub flops: f64,
    ops: Ops,
    path: PathBuf,
}

impl<'a> Planner<'a> {
    pub fn new(model: &'a Model, ops: &Ops) -> Self {
        Self {
            model,
            graph: Graph::new(model.bytes),
            ops: ops.keeping_weights(),
            uploaded: HashMap::new(),
        }
    }

    /// For each input that picks rows of a table, how many rows the smallest such table has.
    pub fn index_limits(&mut self, shapes: &[Vec<usize>]) -> Result<HashMap<usize, usize>> {
        let outputs = lower::outputs(self.model, &mut self.graph, shapes)?;
        let (graph, mut limits) = (&self.graph, HashMap::new());
        for id in graph.schedule(&outputs) {
            let (Op::Select(axis) | Op::GatherElements(axis)) = graph[id].op else {
                continue;
            };
            let (rows, mut source) = (graph[graph[id].inputs[0]].shape[axis], graph[id].inputs[1]);
            while let Op::Reshape | Op::Expand | Op::Permute(_) | Op::Narrow { .. } =
                graph[source].op
            {
                source = graph[source].inputs[0];
            }
            if let Op::Input(index) = graph[source].op {
                let limit = limits.entry(index).or_insert(rows);
                *limit = rows.min(*limit);
            }
        }
        Ok(limits)
    }

    pub fn program(&mut self, shapes: &[Vec<usize>], run: &Run) -> Result<Program> {
        let outputs = lower::outputs(self.model, &mut self.graph, shapes)?;
        let flops = self
            .graph
            .schedule(&outputs)
            .into_iter()
            .map(|id| flops(&self.graph, id))
            .sum();
        if self.ops.implementation() == Implementation::Tuned {
            fuse::rewrite(&mut self.graph, &outputs, &self.ops)
                .map_err(|cause| self.model.fault(cause))?;
        }
        let order = self.graph.schedule(&outputs);
        let places: HashMap<Id, usize> = order.iter().copied().zip(0..).collect();
        let mut steps = Vec::from_iter(order.iter().map(|&id| self.graph[id].clone()));
        let results = Vec::from_iter(outputs.iter().map(|id| places[id]));
        let mut uses = vec![0; steps.len()];
        for step in &mut steps {
            step.inputs
                .iter_mut()
                .for_each(|input| *input = places[input]);
            step.inputs.iter().for_each(|&input| uses[input] += 1);
        }
        results.iter().for_each(|&result| uses[result] += 1);
        require_room(&steps, uses.clone(), run)?;
        for (step, id) in steps.iter_mut().zip(order) {
            if let Op::Constant(value) = &mut step.op {
                // By way of the host, which also puts a view's values in order.
                let upload = || Value::upload(Value::clone(value).into_data(), self.ops.device());
                **value = self.uploaded.entry(id).or_insert_with(upload).clone();
            }
        }
        let names = self.model.graph.output.iter().map(|it| it.name.clone());
        Ok(Program {
            outputs: names
                .zip(outputs.iter().map(|&id| self.graph.shape(id)))
                .collect(),
            ops: self.ops.clone(),
            path: self.model.path.clone(),
            steps,
            uses,
            results,
            flops,
        })
    }
}

fn flops(graph: &Graph, id: Id) -> f64 {
    let terms = match (&graph[id].op, &graph[id].inputs[..]) {
        (Op::MatMul, &[left, _]) => graph[left].shape.last().copied().unwrap_or(1),
        (Op::Conv(..), &[_, filters, _]) => graph[filters].shape[1..].iter().product(),
        _ => 0,
    };
    2.0 * terms as f64 * graph.length(id) as f64
}

/// Refuses a program whose live tensors cannot fit, before any is made.
fn require_room(steps: &[Node], mut uses: Vec<usize>, run: &Run) -> Result<()> {
    const REMEDY: &str = "lower --batch-size or --shape";
    let values = |step: &Node| step.shape.iter().product::<usize>() as f64;
    let (mut live, mut most) = (0.0, 0.0f64);
    for step in steps {
        live += values(step);
        most = most.max(live);
        for &input in &step.inputs {
            uses[input] -= 1;
            if uses[input] == 0 && !matches!(steps[input].op, Op::Constant(_)) {
                live -= values(&steps[input]);
            }
        }
    }
    run.require_tensor(steps.iter().map(values).fold(0.0, f64::max), REMEDY)?;
    // An operator may copy its inputs, and integers take eight bytes.
    run.require_device_memory(8.0 * most, REMEDY)
}

impl Program {
    /// From the inputs on the host to the outputs there, each as f32.
    pub fn run(&self, inputs: &[TensorData]) -> Result<Vec<Vec<f32>>> {
        let mut values: Vec<Option<Value>> = Vec::with_capacity(self.steps.len());
        let mut uses = self.uses.clone();
        // A value's last reader takes it, so that Burn may write over it.
        let mut read = |values: &mut [Option<Value>], place: usize| {
            uses[place] -= 1;
            if uses[place] == 0 {
                values[place].take()
            } else {
                values[place].clone()
            }
        };
        for step in &self.steps {
            let value = match &step.op {
                Op::Empty => None,
                Op::Constant(value) => Some(Value::clone(value)),
                &Op::Input(index) => Some(Value::upload(inputs[index].clone(), self.ops.device())),
                op => {
                    let arguments = step
                        .inputs
                        .iter()
                        .filter_map(|&it| read(&mut values, it))
                        .collect();
                    let value = self
                        .ops
                        .profiled(op.name(), || execute::apply(step, arguments, &self.ops));
                    Some(value.map_err(|cause| Error::input(&self.path, cause))?)
                }
            };
            values.push(value);
        }
        let outputs = self.results.iter().map(|&place| read(&mut values, place));
        (outputs.map(|it| it.map_or(Ok(Vec::new()), |it| parameters::read(it.floats())))).collect()
    }
}
