//! The ordered pairs of objects in each split, and batches of them.

use crate::model::Config;
use burnmark_core::{Result, random::Seed};
use burnmark_data::relations::{Object, Relations, Scene};
use burnmark_harness::training::Batch;
use rand::seq::IteratorRandom;
use rayon::prelude::*;
use std::collections::BTreeMap;

/// Each box's four edges.
pub const OFFSETS: usize = 8;
/// One training image in this many is kept for validation, since the publisher gives no such split.
const HELD_OUT: usize = 20;

#[derive(Clone)]
pub struct Pair<'a> {
    pub scene: &'a Scene,
    /// The subject and the object.
    pub objects: [&'a Object; 2],
    /// One for each annotation. A pair without any is undetermined.
    pub predicates: Vec<usize>,
}

pub struct Pairs<'a> {
    pub relations: &'a Relations,
    pub config: &'a Config,
    /// Each class's.
    vectors: Vec<Vec<f32>>,
    pub train: Vec<Pair<'a>>,
    pub validation: Vec<Pair<'a>>,
    pub test: Vec<Pair<'a>>,
}

/// Every ordered pair among `count` things.
pub fn ordered(count: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..count * count)
        .map(move |it| [it / count, it % count])
        .filter(|[one, other]| one != other)
}

/// The annotated pairs, and with a seed up to as many undetermined ones.
fn pairs_of(scene: &Scene, seed: Option<Seed>) -> impl Iterator<Item = Pair<'_>> {
    let mut labels = BTreeMap::<_, Vec<_>>::new();
    scene
        .relations
        .iter()
        .for_each(|&(ends, predicate)| labels.entry(ends).or_default().push(predicate));
    if let Some(seed) = seed {
        let others = ordered(scene.objects.len()).filter(|it| !labels.contains_key(it));
        let drawn = others.sample(&mut seed.generator(), labels.len());
        labels.extend(drawn.into_iter().map(|ends| (ends, Vec::new())));
    }
    labels.into_iter().map(move |(ends, predicates)| Pair {
        scene,
        objects: ends.map(|it| &scene.objects[it]),
        predicates,
    })
}

impl<'a> Pairs<'a> {
    pub fn new(
        relations: &'a Relations,
        config: &'a Config,
        vectors: Vec<Vec<f32>>,
        seed: Seed,
    ) -> Self {
        let (mut train, mut validation) = (Vec::new(), Vec::new());
        for (index, scene) in relations
            .train
            .iter()
            .filter(|it| !it.relations.is_empty())
            .enumerate()
        {
            match index % HELD_OUT {
                0 => validation.extend(pairs_of(scene, None)),
                _ => train.extend(pairs_of(scene, Some(seed.at(index as u64)))),
            }
        }
        let test = relations
            .test
            .iter()
            .flat_map(|it| pairs_of(it, None))
            .collect();
        Self {
            relations,
            config,
            vectors,
            train,
            validation,
            test,
        }
    }

    pub fn batch(&self, pairs: &[Pair]) -> Result<Batch> {
        let (
            rows,
            &Config {
                image_size,
                predicates,
                ..
            },
        ) = (pairs.len(), self.config);
        let union = |pair: &Pair| pair.objects[0].bounds.union(pair.objects[1].bounds);
        let labels = pairs
            .iter()
            .flat_map(|pair| (0..predicates).map(|it| f32::from(pair.predicates.contains(&it))));
        let mut batch = Batch::default()
            .with("labels", labels.collect(), [rows, predicates])
            .with(
                "related",
                pairs
                    .iter()
                    .map(|it| f32::from(!it.predicates.is_empty()))
                    .collect(),
                [rows, 1],
            );
        if self.config.picture.is_some() {
            let crops = pairs
                .par_iter()
                .map(|it| it.scene.pixels(union(it), image_size as u32));
            batch = batch.with(
                "images",
                crops.collect::<Result<Vec<_>>>()?.concat(),
                [rows, image_size, image_size, 3],
            );
        }
        if let Some(width) = self.config.word_width {
            let words = pairs
                .iter()
                .flat_map(|it| it.objects)
                .flat_map(|it| &self.vectors[it.class]);
            batch = batch.with("words", words.copied().collect(), [rows, 2, width]);
        }
        if self.config.has_boxes {
            let offsets = pairs.iter().flat_map(|pair| {
                let whole = union(pair);
                pair.objects.map(|it| {
                    [0, 1, 2, 3]
                        .map(|edge| (it.bounds.0[edge] - whole.0[edge]) / whole.size()[edge % 2])
                })
            });
            batch = batch.with("offsets", offsets.flatten().collect(), [rows, OFFSETS]);
        }
        Ok(batch)
    }
}
