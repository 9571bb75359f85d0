//! Finds in a graph what one of our operators computes, and puts that in its place.
//!
//! A rule looks at one node, and may add nodes that give the same value. It must not take in a node
//! that has another reader, which would then be computed twice.

mod attention;
mod dense;
mod maps;

use crate::{
    graph::{Graph, Id, Node, Outcome},
    op::Op,
};
use burnmark_ops::{Ops, Precision};

/// Each sweep works on all layers, and the longest pattern takes a handful.
const MOST_SWEEPS: usize = 16;

/// None where it does not apply.
type Rule = fn(&mut Rewriter, Id) -> Option<Outcome<Id>>;

struct Rewriter<'a> {
    graph: &'a mut Graph,
    /// The readers of each node, among those that the outputs need.
    readers: Vec<usize>,
}

pub fn rewrite(graph: &mut Graph, outputs: &[Id], ops: &Ops) -> Outcome<()> {
    let mut rules: Vec<Rule> = vec![
        simplified,
        attention::batched_transpose,
        attention::attention,
        dense::linear,
        dense::affine,
        dense::gelu,
        dense::feed_forward,
        dense::layer_norm,
        dense::add_norm,
        maps::patches,
    ];
    if ops.on_cpu() && ops.precision() == Precision::F32 {
        rules.extend([
            maps::conv,
            maps::pool,
            maps::keep_channels_last,
            maps::ending,
        ] as [Rule; 4]);
    }
    let mut rewriter = Rewriter {
        readers: vec![0; graph.nodes.len()],
        graph,
    };
    rewriter.hold(outputs.to_vec());
    for _ in 0..MOST_SWEEPS {
        let mut has_changed = false;
        for id in rewriter.graph.schedule(outputs) {
            if rewriter.readers[id] == 0 {
                continue;
            }
            rewriter.skip_aliases(id);
            let known = rewriter.graph.nodes.len();
            if let Some(new) = rules
                .iter()
                .find_map(|rule| rule(&mut rewriter, id))
                .transpose()?
            {
                // A node that was there before may have readers, so it is referred to and not copied.
                let node = match new >= known && !rewriter.graph.is_constant(new) {
                    true => rewriter.graph[new].clone(),
                    false => Node {
                        op: Op::Reshape,
                        inputs: vec![new],
                        ..rewriter.graph[id].clone()
                    },
                };
                rewriter.replace(id, node);
                has_changed = true;
            }
        }
        if !has_changed {
            break;
        }
    }
    Ok(())
}

impl Rewriter<'_> {
    fn node(&self, id: Id) -> Node {
        self.graph[id].clone()
    }

    /// The node, if it has just one reader.
    fn sole(&self, id: Id) -> Option<Node> {
        (self.readers.get(id) == Some(&1)).then(|| self.node(id))
    }

    /// The inputs of a node that has two, in both orders.
    fn either_way(&self, id: Id) -> impl Iterator<Item = [Id; 2]> + use<> {
        let pair = <[Id; 2]>::try_from(&self.graph[id].inputs[..]).ok();
        pair.into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    fn hold(&mut self, mut ids: Vec<Id>) {
        self.readers.resize(self.graph.nodes.len(), 0);
        while let Some(id) = ids.pop() {
            self.readers[id] += 1;
            if self.readers[id] == 1 {
                ids.extend(&self.graph[id].inputs);
            }
        }
    }

    fn replace(&mut self, id: Id, node: Node) {
        self.hold(node.inputs.clone());
        let mut released = std::mem::replace(&mut self.graph.nodes[id], node).inputs;
        while let Some(id) = released.pop() {
            self.readers[id] -= 1;
            if self.readers[id] == 0 {
                released.extend(&self.graph[id].inputs);
            }
        }
    }

    fn skip_aliases(&mut self, id: Id) {
        let mut node = self.node(id);
        for input in &mut node.inputs {
            while matches!(self.graph[*input].op, Op::Reshape)
                && self.graph[self.graph[*input].inputs[0]].shape == self.graph[*input].shape
            {
                *input = self.graph[*input].inputs[0];
            }
        }
        self.replace(id, node);
    }
}

/// Two changes of shape or of order in a row, which earlier rules have brought together.
fn simplified(rewriter: &mut Rewriter, id: Id) -> Option<Outcome<Id>> {
    let node = rewriter.node(id);
    let &input = node.inputs.first()?;
    match (&node.op, &rewriter.graph[input].op) {
        (Op::Reshape, Op::Reshape) => Some(rewriter.graph.reshape(input, &node.shape)),
        (Op::Permute(order), Op::Permute(_)) => Some(rewriter.graph.permute(input, order)),
        _ => None,
    }
}
