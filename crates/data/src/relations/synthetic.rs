//! Scenes of two boxes, whose predicate only their colour gives away.

use super::{Bounds, Object, Picture, Relations, Scene};
use crate::images::Rgb;
use burnmark_core::{random::Seed, record};
use rand::RngExt;

const SIDE: usize = 64;
/// One for each predicate that occurs.
const COLOURS: [[u8; 3]; 4] = [[200, 0, 0], [0, 200, 0], [0, 0, 200], [200, 200, 0]];

impl Relations {
    /// With as many classes and predicates as the published set.
    pub fn synthetic(train: usize, test: usize, seed: Seed) -> Self {
        let classes = Vec::from_iter((0..100).map(|class| format!("class {class}")));
        let scene = |index: usize| {
            let mut random = seed.at(index as u64).generator();
            let objects = [(); 2].map(|()| {
                let [left, top, width, height] =
                    [1..30, 1..30, 15..30, 15..30].map(|it| random.random_range(it) as f32);
                Object {
                    class: random.random_range(0..classes.len()),
                    bounds: Bounds([left, top, left + width, top + height]),
                    score: 1.0,
                }
            });
            let predicate = random.random_range(0..COLOURS.len());
            let relations = vec![([0, 1], predicate), ([1, 0], predicate)];
            Scene {
                picture: Picture::Drawn(seed.named("noise").at(index as u64)),
                objects: objects.into(),
                relations,
                detections: Vec::new(),
            }
        };
        let [train, test] = [0..train, train..train + test].map(|it| it.map(scene).collect());
        Self {
            name: record::Data::SYNTHETIC.into(),
            classes,
            predicates: 70,
            train,
            test,
            ..Self::default()
        }
    }
}

pub(super) fn draw(scene: &Scene, seed: Seed) -> Rgb {
    let (mut random, colour) = (seed.generator(), COLOURS[scene.relations[0].1]);
    let pixel = |at: usize| {
        let [x, y] = [at % SIDE, at / SIDE].map(|it| it as f32 + 1.0);
        let is_inside = scene
            .objects
            .iter()
            .any(|it| it.bounds.union(Bounds([x, y, x, y])) == it.bounds);
        colour.map(|level| random.random_range(0..50) + if is_inside { level } else { 100 })
    };
    Rgb {
        width: SIDE as u32,
        height: SIDE as u32,
        bytes: (0..SIDE * SIDE).flat_map(pixel).collect(),
    }
}
