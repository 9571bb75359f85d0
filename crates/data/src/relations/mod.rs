//! Visual relationships (Lu et al., arXiv:1608.00187): pairs of boxes in photographs, with predicates.

mod read;
mod synthetic;

use crate::{fingerprint::Fingerprint, images::Rgb};
use burnmark_core::{Error, Result, random::Seed};
use std::path::PathBuf;

/// Left, top, right and bottom, in pixels from 1, with both ends included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds(pub [f32; 4]);

impl Bounds {
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self([0, 1, 2, 3].map(|at| {
            if at < 2 {
                self.0[at].min(other.0[at])
            } else {
                self.0[at].max(other.0[at])
            }
        }))
    }

    /// The width and the height.
    pub fn size(self) -> [f32; 2] {
        [0, 1].map(|axis| self.0[axis + 2] - self.0[axis] + 1.0)
    }

    /// The intersection over the union.
    pub fn overlap(self, other: Self) -> f32 {
        let shared = [0, 1]
            .map(|axis| self.size()[axis] + other.size()[axis] - self.union(other).size()[axis]);
        let [own, theirs, shared] = [self.size(), other.size(), shared]
            .map(|[width, height]| width.max(0.0) * height.max(0.0));
        shared / (own + theirs - shared)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Object {
    pub class: usize,
    pub bounds: Bounds,
    /// A detector's confidence; 1 for an annotation.
    pub score: f32,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scene {
    picture: Picture,
    /// The annotated ones, each once.
    pub objects: Vec<Object>,
    /// For each annotation: its subject and object among those, and its predicate.
    pub relations: Vec<([usize; 2], usize)>,
    pub detections: Vec<Object>,
}

#[derive(Clone, Debug)]
enum Picture {
    File(PathBuf),
    Drawn(Seed),
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Relations {
    pub name: String,
    /// The folder of the annotations.
    pub folder: PathBuf,
    pub classes: Vec<String>,
    pub predicates: usize,
    pub train: Vec<Scene>,
    pub test: Vec<Scene>,
}

impl Scene {
    /// What `bounds` holds, as [size, size, 3].
    pub fn pixels(&self, bounds: Bounds, size: u32) -> Result<Vec<f32>> {
        let [left, top, right, bottom] = bounds.0;
        let edges = [left - 1.0, top - 1.0, right.ceil(), bottom.ceil()].map(|it| it as u32);
        match &self.picture {
            Picture::Drawn(seed) => Ok(synthetic::draw(self, *seed).region(edges, size).expect("its boxes are inside")),
            Picture::File(path) => Rgb::read(path)?.region(edges, size).ok_or_else(|| {
                Error::input(path, "a pair of its boxes lies outside it; use the photographs at their published size")
            }),
        }
    }
}

impl Relations {
    /// Refuses data that lacks the photograph of a scene with objects.
    pub fn require_photographs(&self) -> Result<()> {
        let scenes = self
            .train
            .iter()
            .chain(&self.test)
            .filter(|it| it.objects.len().max(it.detections.len()) > 0);
        let mut missing = scenes.filter_map(|scene| match &scene.picture {
            Picture::File(path) if !path.is_file() => Some(path),
            _ => None,
        });
        missing.next().map_or(Ok(()), |first| {
            let cause = format!(
                "this photograph and {} more are missing; add them, or give --branches words,boxes",
                missing.count()
            );
            Err(Error::input(first, cause))
        })
    }

    pub fn fingerprint(&self) -> String {
        let mut fingerprint = Fingerprint::new();
        self.classes.iter().for_each(|name| fingerprint.text(name));
        for scene in self.train.iter().chain(&self.test) {
            for object in &scene.objects {
                fingerprint.ids(
                    &[
                        &[object.class as u32][..],
                        &object.bounds.0.map(f32::to_bits),
                    ]
                    .concat(),
                );
            }
            let relations = scene
                .relations
                .iter()
                .flat_map(|&([subject, object], predicate)| [subject, object, predicate]);
            fingerprint.ids(&Vec::from_iter(relations.map(|it| it as u32)));
        }
        fingerprint.finish()
    }
}
