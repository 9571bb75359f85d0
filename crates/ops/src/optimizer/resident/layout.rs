//! Where each weight lies in the few buffers that hold them all, and which share a launch.

use crate::gpu::{
    buffers::ALIGNMENT,
    kernels::{
        UNITS,
        wide::update::{COLUMNS, STEPS},
    },
};
use burn::tensor::Shape;
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub(super) struct Place {
    pub arena: usize,
    pub first: usize,
    pub shape: Shape,
}

impl Place {
    /// The values in one of the vectors that it is read in.
    fn width(&self) -> usize {
        match self.shape.num_elements().is_multiple_of(4) {
            true => 4,
            false => 1,
        }
    }
}

/// Also gives each arena's length, which is within `limit` unless one weight is longer. Matrices come
/// before vectors, so that the weights of consecutive layers lie together, and so do their biases.
pub(super) fn places(
    mut shapes: Vec<(String, Shape)>,
    limit: usize,
) -> (BTreeMap<String, Place>, Vec<usize>) {
    shapes.sort_by_key(|(_, shape)| shape.num_dims() == 1);
    let (mut places, mut lengths) = (BTreeMap::new(), Vec::new());
    for (name, shape) in shapes {
        let room = shape.num_elements().next_multiple_of(ALIGNMENT);
        if lengths.last().is_none_or(|length| length + room > limit) {
            lengths.push(0);
        }
        let arena = lengths.len() - 1;
        let first = lengths[arena];
        lengths[arena] += room;
        places.insert(
            name,
            Place {
                arena,
                first,
                shape,
            },
        );
    }
    (places, lengths)
}

/// Tensors of one arena that one launch takes.
#[derive(Debug)]
pub(super) struct Group {
    pub arena: usize,
    pub width: usize,
    /// Indices into the list that was grouped.
    pub members: Vec<usize>,
    pub cubes: usize,
    /// As the kernels read it.
    pub table: Vec<u32>,
}

pub(super) fn groups(tensors: &[&Place], bindings: usize, decay_vectors: bool) -> Vec<Group> {
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (index, place) in tensors.iter().enumerate() {
        (alike.entry((place.arena, place.width())).or_default()).push(index);
    }
    let mut groups = Vec::new();
    for ((arena, width), members) in alike {
        for members in members.chunks(bindings) {
            let (mut table, mut cubes) = (Vec::new(), 0);
            for place in members.iter().map(|&index| tensors[index]) {
                let vectors = place.shape.num_elements() / width;
                let decays = decay_vectors || place.shape.num_dims() > 1;
                let row: [usize; COLUMNS] = [cubes, place.first / width, vectors, decays.into()];
                table.extend(row.map(|it| it as u32));
                cubes += vectors.div_ceil(STEPS * UNITS as usize);
            }
            table.extend([cubes as u32, 0, 0, 0]);
            groups.push(Group {
                arena,
                width,
                members: members.into(),
                cubes,
                table,
            });
        }
    }
    groups
}
