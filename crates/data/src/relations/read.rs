//! The publisher's layout: `json_dataset/` with the annotations, and `sg_dataset/` with the photographs.

use super::{Bounds, Object, Picture, Relations, Scene};
use crate::{
    json, local_path,
    text::{self, GIB, file_name, quoted},
};
use burnmark_core::{Error, Result};
use serde::{Deserialize, de::DeserializeOwned};
use std::{collections::BTreeMap, path::Path};

/// Pairs grow with the square of this.
const MOST_OBJECTS: usize = 1000;

#[derive(Deserialize)]
struct Annotation {
    predicate: usize,
    subject: Annotated,
    object: Annotated,
}

#[derive(Deserialize)]
struct Annotated {
    category: usize,
    /// Top, bottom, left and right.
    bbox: [f32; 4],
}

#[derive(Deserialize)]
struct Detection {
    label: String,
    score: f32,
    /// Left, top, right and bottom.
    bbox: [f32; 4],
}

fn parsed<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    json::parse(path, &text::read(path, GIB)?.0, what)
}

fn bounds(edges: [f32; 4], order: &str) -> Result<Bounds, String> {
    match edges.iter().all(|it| it.abs() < 1e6) && edges[0] <= edges[2] && edges[1] <= edges[3] {
        true => Ok(Bounds(edges)),
        false => Err(format!(
            "a box ends before it begins, or lies beyond a million pixels; write it as {order}"
        )),
    }
}

impl Relations {
    /// `path` is `json_dataset`, or the folder that holds it. The test's detections are optional.
    pub fn load(path: &Path) -> Result<Self> {
        let path = local_path(path)?;
        let path = path.canonicalize().unwrap_or(path);
        let folder = Some(path.join("json_dataset"))
            .filter(|it| it.is_dir())
            .unwrap_or(path);
        let root = if folder.ends_with("json_dataset") {
            folder.parent().unwrap_or(&folder)
        } else {
            &folder
        };
        let mut set = Self {
            name: file_name(root),
            classes: parsed(&folder.join("objects.json"), "a list of names")?,
            predicates: parsed::<Vec<String>>(&folder.join("predicates.json"), "a list of names")?
                .len(),
            folder: folder.clone(),
            ..Self::default()
        };
        let read = |split: &str| {
            let path = folder.join(format!("annotations_{split}.json"));
            let (all, pictures) = (
                parsed::<BTreeMap<String, Vec<Annotation>>>(&path, "annotations")?,
                root.join(format!("sg_dataset/sg_{split}_images")),
            );
            if all.values().all(Vec::is_empty) {
                return Err(Error::input(
                    &path,
                    "it holds no annotation; fetch it again",
                ));
            }
            let scene = |(name, annotations): (String, Vec<Annotation>)| {
                let scene = set.scene(
                    Picture::File(pictures.join(file_name(name.as_ref()))),
                    &annotations,
                );
                let scene = scene.map_err(|cause| {
                    Error::input(&path, format!("in {}, {cause}", quoted(&name)))
                })?;
                Ok((name, scene))
            };
            all.into_iter()
                .map(scene)
                .collect::<Result<BTreeMap<_, _>>>()
        };
        let (train, mut test, path) = (
            read("train")?,
            read("test")?,
            folder.join("detections_test.json"),
        );
        if path.exists() {
            for (name, found) in parsed::<BTreeMap<String, Vec<Detection>>>(&path, "detections")? {
                let fault =
                    |cause: String| Error::input(&path, format!("in {}, {cause}", quoted(&name)));
                let unknown =
                    || fault("an image that annotations_test.json lacks; remove it".into());
                test.get_mut(&name).ok_or_else(unknown)?.detections =
                    set.detections(&found).map_err(fault)?;
            }
        }
        [set.train, set.test] = [train, test].map(|scenes| scenes.into_values().collect());
        Ok(set)
    }

    fn scene(&self, picture: Picture, annotations: &[Annotation]) -> Result<Scene, String> {
        let (mut objects, mut relations) = (Vec::new(), Vec::new());
        let within = |number: usize, count: usize, list: &str| match number < count {
            true => Ok(number),
            false => Err(format!(
                "the number {number} is past the {count} names of {list}; correct one of the two"
            )),
        };
        for annotation in annotations {
            let mut place = |&Annotated {
                                 category,
                                 bbox: [top, bottom, left, right],
                             }: &Annotated| {
                let class = within(category, self.classes.len(), "objects.json")?;
                let object = Object {
                    class,
                    bounds: bounds([left, top, right, bottom], "[ymin, ymax, xmin, xmax]")?,
                    score: 1.0,
                };
                let place = objects
                    .iter()
                    .position(|it| *it == object)
                    .unwrap_or(objects.len());
                objects.extend((place == objects.len()).then_some(object));
                few_enough(objects.len()).map(|()| place)
            };
            let pair = [place(&annotation.subject)?, place(&annotation.object)?];
            relations.push((
                pair,
                within(annotation.predicate, self.predicates, "predicates.json")?,
            ));
        }
        Ok(Scene {
            picture,
            objects,
            relations,
            detections: Vec::new(),
        })
    }

    fn detections(&self, found: &[Detection]) -> Result<Vec<Object>, String> {
        few_enough(found.len())?;
        let object = |it: &Detection| {
            let class = self.classes.iter().position(|name| *name == it.label);
            let class = class.ok_or_else(|| {
                format!(
                    "the label {} is not in objects.json; correct it",
                    quoted(&it.label)
                )
            })?;
            if !(0.0..=1.0).contains(&it.score) {
                return Err(format!("a score is {}; give scores from 0 to 1", it.score));
            }
            Ok(Object {
                class,
                bounds: bounds(it.bbox, "[xmin, ymin, xmax, ymax]")?,
                score: it.score,
            })
        };
        found.iter().map(object).collect()
    }
}

fn few_enough(objects: usize) -> Result<(), String> {
    match objects <= MOST_OBJECTS {
        true => Ok(()),
        false => Err(format!(
            "there are over {MOST_OBJECTS} objects; keep the likeliest"
        )),
    }
}
