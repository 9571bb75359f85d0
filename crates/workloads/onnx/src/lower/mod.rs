//! ONNX's operators, each as some of the graph's.

mod call;
mod elementwise;
mod indexing;
mod layers;
mod reductions;
mod shapes;
mod windows;

use crate::{
    file::{self, Model},
    graph::{Graph, Id, Outcome},
    op::Op,
};
use burnmark_core::Result;
use call::Call;
use std::collections::HashMap;

/// Gives an operator's first output, and leaves any others in the call.
type Lowering = fn(&mut Call) -> Outcome<Id>;

fn lowering(operator: &str) -> Option<Lowering> {
    let families = [
        elementwise::lowering,
        shapes::lowering,
        indexing::lowering,
        reductions::lowering,
        layers::lowering,
        windows::lowering,
    ];
    families.into_iter().find_map(|family| family(operator))
}

pub fn knows(operator: &str) -> bool {
    lowering(operator).is_some()
}

/// Adds the model to `graph` for inputs of these shapes, and gives its outputs.
pub fn outputs(model: &Model, graph: &mut Graph, shapes: &[Vec<usize>]) -> Result<Vec<Id>> {
    let mut values = HashMap::new();
    for weight in &model.graph.initializer {
        let id = graph.once(format!("weight {}", weight.name), |graph| {
            let (data, kind) = model.tensor(weight)?;
            graph.constant(data, kind)
        });
        let id =
            id.map_err(|cause| model.fault(format!("the weight {:?}: {cause}", weight.name)))?;
        values.insert(weight.name.as_str(), id);
    }
    for (index, (input, shape)) in model.inputs().zip(shapes).enumerate() {
        let kind = file::kind(input.type_.tensor_type().elem_type);
        let id = kind.and_then(|kind| graph.add(Op::Input(index), &[], shape, kind));
        let id = id.map_err(|cause| model.fault(format!("the input {:?}: {cause}", input.name)))?;
        values.insert(&input.name, id);
    }
    let known = |values: &HashMap<&str, Id>, name: &str| {
        values
            .get(name)
            .copied()
            .ok_or(format!("nothing before it computes {name:?}"))
    };
    for (index, node) in model.graph.node.iter().enumerate() {
        let mut lower = || -> Outcome<()> {
            let inputs = node
                .input
                .iter()
                .map(|name| (!name.is_empty()).then(|| known(&values, name)).transpose());
            let mut call = Call {
                inputs: inputs.collect::<Outcome<_>>()?,
                further_outputs: Vec::new(),
                graph,
                model,
                node,
                index,
            };
            let first = lowering(&node.op_type).ok_or("it is not supported")?(&mut call)?;
            let mut outputs = std::iter::once(first).chain(call.further_outputs);
            for (number, name) in node.output.iter().enumerate() {
                match outputs.next() {
                    _ if name.is_empty() => {}
                    Some(id) => drop(values.insert(name, id)),
                    None => return Err(format!("its output {} is not supported", number + 1)),
                }
            }
            Ok(())
        };
        lower().map_err(|cause| {
            let remedy = if cause.contains("; ") {
                ""
            } else {
                "; check --shape, or export the model in another way"
            };
            model.fault(format!(
                "node {} ({} {:?}): {cause}{remedy}",
                index + 1,
                node.op_type,
                node.name
            ))
        })?;
    }
    let outputs = model.graph.output.iter().map(|it| known(&values, &it.name));
    (outputs.collect::<Outcome<_>>())
        .map_err(|cause| model.fault(format!("an output: {cause}; export it again")))
}
