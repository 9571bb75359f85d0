//! The shapes and values of a model's inputs, from the flags and from what the model says of them.

use crate::{
    Flags,
    file::{self, Model},
    graph::count,
    value::Kind,
};
use burn::tensor::{DType, TensorData};
use burnmark_core::{Error, Result, record::Data};
use burnmark_harness::{Run, values};
use burnmark_ops::{parameters::Arrays, tensor_file};
use onnx_ir::ValueInfoProto;
use rand::RngExt;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
};

pub struct Inputs {
    pub batch_size: usize,
    each: Vec<Input>,
    file: Option<PathBuf>,
}

struct Input {
    name: String,
    kind: Kind,
    shape: Vec<usize>,
    /// Whether its first dimension is the open batch.
    is_batched: bool,
    /// f32 or i64.
    values: Option<TensorData>,
}

#[derive(Clone)]
enum Dimension {
    Fixed(usize),
    /// With its name, which may be empty.
    Open(String),
}

fn dimensions(input: &ValueInfoProto) -> Option<Vec<Dimension>> {
    let all = &input.type_.tensor_type().shape.as_ref()?.dim;
    let each = all.iter().map(|it| match usize::try_from(it.dim_value()) {
        Ok(size) if it.has_dim_value() => Dimension::Fixed(size),
        _ => Dimension::Open(it.dim_param().into()),
    });
    Some(each.collect())
}

/// `[batch, 3, ?, ?]`.
fn in_words(dimensions: &[Dimension]) -> String {
    let each = dimensions.iter().map(|it| match it {
        Dimension::Fixed(size) => size.to_string(),
        Dimension::Open(name) if name.is_empty() => "?".into(),
        Dimension::Open(name) => name.clone(),
    });
    format!("[{}]", Vec::from_iter(each).join(", "))
}

/// `--shape`'s pieces. One without a name goes on with the sizes before it, as in `ids=1,128`.
fn stated_shapes(pieces: &[String]) -> Result<BTreeMap<String, Vec<usize>>> {
    let (mut shapes, mut name) = (BTreeMap::<String, Vec<usize>>::new(), "");
    for piece in pieces {
        let wrong = |cause: &str| Error::usage(format!("--shape {piece}: {cause}"));
        let (named, sizes) = piece.rsplit_once('=').unwrap_or(("", piece));
        if !named.is_empty() {
            name = named.trim();
            if shapes.contains_key(name) {
                return Err(wrong("that name is given twice; keep one"));
            }
        } else if name.is_empty() {
            return Err(wrong("write NAME=SIZE, or NAME=1x3x224x224"));
        }
        for size in sizes.split(['x', 'X', '×']) {
            let size = values::count(size.trim()).map_err(|cause| wrong(&cause))?;
            shapes.entry(name.into()).or_default().push(size);
        }
    }
    Ok(shapes)
}

impl Inputs {
    pub fn resolve(model: &Model, flags: &Flags, run: &Run) -> Result<Self> {
        let mut stated = stated_shapes(&flags.shape)?;
        let mut given = flags
            .inputs
            .as_deref()
            .map(tensor_file::read)
            .transpose()?
            .map_or(Arrays::new(), |it| it.0);
        let described = model.inputs().map(|it| {
            format!(
                "{} {}",
                it.name,
                in_words(&dimensions(it).unwrap_or_default())
            )
        });
        let described = format!(
            "the model's inputs are {}",
            Vec::from_iter(described).join(", ")
        );
        let wrong = |cause: String| Error::usage(format!("{cause}; {described}"));

        let (mut each, mut sizes) = (Vec::new(), HashMap::<String, usize>::new());
        for input in model.inputs() {
            let name = &input.name;
            let kind = file::kind(input.type_.tensor_type().elem_type);
            let kind = kind.map_err(|cause| model.fault(format!("the input {name:?}: {cause}")))?;
            let values = given.remove(name);
            let whole = match (
                values.as_ref().map(|it| it.shape().to_vec()),
                stated.remove(name),
            ) {
                (Some(one), Some(other)) if one != other => {
                    return Err(wrong(format!(
                        "--inputs gives {name} the shape {one:?}, and --shape {other:?}"
                    )));
                }
                (one, other) => one.or(other),
            };
            let fixed = |shape: &Vec<usize>| shape.iter().map(|&it| Dimension::Fixed(it)).collect();
            let declared = dimensions(input).or(whole.as_ref().map(fixed));
            let declared = declared.ok_or_else(|| {
                wrong(format!("give {name} its shape, as in --shape {name}=1x128"))
            })?;
            let fits = |shape: &Vec<usize>| {
                shape.len() == declared.len()
                    && declared
                        .iter()
                        .zip(shape)
                        .all(|(dimension, &size)| match dimension {
                            Dimension::Fixed(own) => *own == size,
                            Dimension::Open(name) => {
                                name.is_empty()
                                    || *sizes.entry(name.clone()).or_insert(size) == size
                            }
                        })
            };
            if !whole.iter().all(fits) {
                return Err(wrong(format!(
                    "{name} cannot have the shape {:?}",
                    whole.unwrap_or_default()
                )));
            }
            each.push((name.clone(), kind, declared, whole, values));
        }
        if let Some(name) = given.keys().next() {
            return Err(wrong(format!("--inputs holds {name:?}, which is no input")));
        }
        for (name, shape) in stated {
            let is_named = |it: &Dimension| matches!(it, Dimension::Open(own) if *own == name);
            let is_open = each.iter().any(|input| input.2.iter().any(is_named));
            if !is_open || shape != [*sizes.entry(name.clone()).or_insert(shape[0])] {
                return Err(wrong(format!(
                    "--shape {name} is no input, and no open dimension that can have that size"
                )));
            }
        }

        let (asked, mut missing) = (flags.inference.batch_size, BTreeSet::new());
        let each = each
            .into_iter()
            .map(|(name, kind, declared, whole, values)| {
                let size = |(axis, dimension): (usize, &Dimension)| match dimension {
                    Dimension::Fixed(size) => *size,
                    Dimension::Open(own) => sizes.get(own).copied().unwrap_or_else(|| {
                        if axis > 0 {
                            missing.insert(if own.is_empty() {
                                format!("{name}=SIZES")
                            } else {
                                format!("{own}=SIZE")
                            });
                        }
                        asked
                    }),
                };
                Input {
                    shape: whole.unwrap_or_else(|| declared.iter().enumerate().map(size).collect()),
                    is_batched: matches!(declared.first(), Some(Dimension::Open(_))),
                    name,
                    kind,
                    values,
                }
            });
        let mut each = Vec::from_iter(each);
        if !missing.is_empty() {
            return Err(wrong(format!(
                "give the open sizes, with --shape {}",
                Vec::from_iter(missing).join(",")
            )));
        }
        let leading = each.iter().find(|it| it.is_batched).or(each.first());
        let batch_size = leading
            .and_then(|it| it.shape.first())
            .map_or(1, |&size| size.max(1));
        if run.was_given("batch_size") && batch_size != asked {
            return Err(wrong(format!(
                "the batch is fixed at {batch_size}, so leave out --batch-size"
            )));
        }
        for input in &mut each {
            input.is_batched &= input.shape.first() == Some(&batch_size);
            let length = count(&input.shape)
                .map_err(|cause| model.fault(format!("the input {:?}: {cause}", input.name)))?;
            run.require_host_memory(16.0 * length as f64, "lower --batch-size or --shape")?;
        }
        Ok(Self {
            batch_size,
            each,
            file: flags.inputs.clone(),
        })
    }

    /// Draws the values that were not given. `limits` has the rows of the tables that inputs index.
    /// Any other integer is 1, which is what a mask wants.
    pub fn fill(&mut self, limits: &HashMap<usize, usize>, run: &Run) -> Result<()> {
        for (index, input) in self.each.iter_mut().enumerate() {
            let mut generator = run.seed().named("inputs").named(&input.name).generator();
            let (places, limit) = (
                0..input.shape.iter().product::<usize>(),
                limits.get(&index).map(|&it| it as i64),
            );
            let wrong = |cause: String| {
                Error::input(
                    &self.file.clone().unwrap_or_default(),
                    format!("{:?} {cause}", input.name),
                )
            };
            let shape = input.shape.clone();
            input.values = Some(match (input.values.take(), input.kind) {
                (None, Kind::Float) => TensorData::new(
                    places
                        .map(|_| generator.random_range(-1.0..1.0f32))
                        .collect(),
                    shape,
                ),
                (None, _) => TensorData::new(
                    places
                        .map(|_| limit.map_or(1, |it| generator.random_range(0..it)))
                        .collect(),
                    shape,
                ),
                (Some(given), Kind::Float) => given.convert_dtype(DType::F32),
                (Some(given), _) if given.dtype() == DType::F32 => {
                    return Err(wrong(
                        "holds floats, and the model takes integers there; save it as int64".into(),
                    ));
                }
                (Some(given), _) => {
                    let beyond = limit.and_then(|limit| {
                        Some((
                            given
                                .iter::<i64>()
                                .find(|it| !(-limit..limit).contains(it))?,
                            limit,
                        ))
                    });
                    if let Some((index, limit)) = beyond {
                        return Err(wrong(format!(
                            "holds {index}, and indexes a table of {limit} rows; make it with this model's tokenizer"
                        )));
                    }
                    given.convert_dtype(DType::I64)
                }
            });
        }
        Ok(())
    }

    /// For the first `rows` of the batch. A model whose batch is fixed always takes all.
    pub fn shapes(&self, rows: usize) -> Vec<Vec<usize>> {
        let shape = |input: &Input| match input.is_batched {
            true => [&[rows], &input.shape[1..]].concat(),
            false => input.shape.clone(),
        };
        self.each.iter().map(shape).collect()
    }

    pub fn arrays(&self, rows: usize) -> Vec<TensorData> {
        let whole = self.each.iter().filter_map(|input| input.values.as_ref());
        let part = |(all, shape): (&TensorData, Vec<usize>)| {
            let bytes = &all.as_bytes()[..shape.iter().product::<usize>() * all.dtype().size()];
            TensorData::from_bytes_vec(bytes.to_vec(), shape, all.dtype())
        };
        whole.zip(self.shapes(rows)).map(part).collect()
    }

    pub fn data(&self) -> Data {
        let name = self.file.as_ref().and_then(|file| file.file_name());
        let values = self.each.iter().filter_map(|input| input.values.as_ref());
        Data {
            source: name.map_or(Data::SYNTHETIC.into(), |it| {
                it.to_string_lossy().into_owned()
            }),
            fingerprint: format!(
                "{:08x}",
                values.fold(0, |sum, it| crc32c::crc32c_append(sum, it.as_bytes()))
            ),
            ..Data::default()
        }
    }
}
