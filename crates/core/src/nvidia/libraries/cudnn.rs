//! Convolutions by cuDNN 9, through its backend interface, which is the one that PyTorch uses.

use super::{CANDIDATES, Float, Outcome, Plan, Pointer};
use std::{
    ffi::{c_int, c_void},
    path::Path,
    ptr::null_mut,
    rc::Rc,
};

// From cudnn_graph.h, as are the numbers below.
functions! { Functions:
    create = cudnnCreate(handle: &mut Pointer);
    set_stream = cudnnSetStream(handle: Pointer, stream: Pointer);
    new_descriptor = cudnnBackendCreateDescriptor(kind: c_int, descriptor: &mut Pointer);
    drop_descriptor = cudnnBackendDestroyDescriptor(descriptor: Pointer);
    set = cudnnBackendSetAttribute(descriptor: Pointer, name: c_int, kind: c_int, count: i64, values: *const c_void);
    get = cudnnBackendGetAttribute(descriptor: Pointer, name: c_int, kind: c_int, room: i64, count: &mut i64, values: *mut c_void);
    finalize = cudnnBackendFinalize(descriptor: Pointer);
    execute = cudnnBackendExecute(handle: Pointer, plan: Pointer, arguments: Pointer);
}

/// `cudnnBackendDescriptorType_t`.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Convolution = 1,
    Engine = 2,
    EngineConfig = 3,
    Heuristics = 4,
    ExecutionPlan = 5,
    Forward = 10,
    BackwardFilter = 11,
    BackwardData = 12,
    OperationGraph = 15,
    VariantPack = 16,
    Tensor = 17,
}

const CONVOLUTION_COMP_TYPE: c_int = 100;
const CONVOLUTION_CONV_MODE: c_int = 101;
const CONVOLUTION_DILATIONS: c_int = 102;
const CONVOLUTION_FILTER_STRIDES: c_int = 103;
const CONVOLUTION_POST_PADDINGS: c_int = 104;
const CONVOLUTION_PRE_PADDINGS: c_int = 105;
const CONVOLUTION_SPATIAL_DIMS: c_int = 106;
const ENGINEHEUR_MODE: c_int = 200;
const ENGINEHEUR_OPERATION_GRAPH: c_int = 201;
const ENGINEHEUR_RESULTS: c_int = 202;
const ENGINECFG_ENGINE: c_int = 300;
const EXECUTION_PLAN_HANDLE: c_int = 400;
const EXECUTION_PLAN_ENGINE_CONFIG: c_int = 401;
const EXECUTION_PLAN_WORKSPACE_SIZE: c_int = 402;
/// Each pass's alpha, then in this order its beta, convolution, filters, maps and output.
const OPERATION_CONVOLUTION_FORWARD_ALPHA: c_int = 700;
const OPERATION_CONVOLUTION_BWD_DATA_ALPHA: c_int = 706;
const OPERATION_CONVOLUTION_BWD_FILTER_ALPHA: c_int = 712;
const OPERATIONGRAPH_HANDLE: c_int = 800;
const OPERATIONGRAPH_OPS: c_int = 801;
const TENSOR_BYTE_ALIGNMENT: c_int = 900;
const TENSOR_DATA_TYPE: c_int = 901;
const TENSOR_DIMENSIONS: c_int = 902;
const TENSOR_STRIDES: c_int = 903;
const TENSOR_UNIQUE_ID: c_int = 906;
const VARIANT_PACK_UNIQUE_IDS: c_int = 1000;
const VARIANT_PACK_DATA_POINTERS: c_int = 1001;
const VARIANT_PACK_WORKSPACE: c_int = 1003;
const ENGINE_NUMERICAL_NOTE: c_int = 1303;

const TYPE_HANDLE: c_int = 0;
const TYPE_DATA_TYPE: c_int = 1;
const TYPE_INT64: c_int = 3;
const TYPE_FLOAT: c_int = 4;
const TYPE_VOID_PTR: c_int = 6;
const TYPE_CONVOLUTION_MODE: c_int = 7;
const TYPE_HEUR_MODE: c_int = 8;
const TYPE_NUMERICAL_NOTE: c_int = 11;
const TYPE_BACKEND_DESCRIPTOR: c_int = 15;

const CROSS_CORRELATION: c_int = 1;
const HEUR_MODE_FALLBACK: c_int = 2;
const HEUR_MODE_A: c_int = 3;
/// `DOWN_CONVERT_INPUTS` and `REDUCED_PRECISION_REDUCTION`. TF32 carries neither note.
const IMPRECISE: [c_int; 2] = [1, 2];
const NUMERICAL_NOTE_TYPE_COUNT: usize = 10;

/// Of the maps, the filters and the output.
const IDS: [i64; 3] = [1, 2, 3];
const MOST_ALIGNMENT: u64 = 32;
const MOST_WORKSPACE_BYTES: usize = 1 << 30;

/// `cudnnDataType_t`.
fn code(float: Float) -> c_int {
    match float {
        Float::F32 => 0,
        Float::F16 => 2,
        Float::Bf16 => 9,
    }
}

/// Square filters over maps that are padded by half a filter. All arrays are contiguous with their
/// channels last, the filters too: `[filters, kernel, kernel, channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// `[images, height, width, channels]`.
    pub maps: [usize; 4],
    pub filters: usize,
    /// Odd.
    pub kernel: usize,
    pub stride: usize,
    pub float: Float,
}

/// Which of the three arrays is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    Output,
    MapsGradient,
    FiltersGradient,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Integers(&'a [i64]),
    Float(&'a f32),
    /// Of the enumeration with this attribute type.
    Choice(c_int, &'a c_int),
    Addresses(&'a [u64]),
    Handle(&'a Pointer),
    Part(&'a Rc<Descriptor>),
}

struct Descriptor {
    functions: &'static Functions,
    raw: Pointer,
    /// What it was made from, to which cuDNN may still refer.
    parts: Vec<Rc<Descriptor>>,
}

impl Descriptor {
    /// Fills `values`, and gives how many cuDNN has.
    ///
    /// # Safety
    /// `T` is the C type of `kind`, and any descriptors in `values` are live.
    unsafe fn get<T>(&self, name: c_int, kind: c_int, values: &mut [T]) -> Outcome<usize> {
        let (room, mut count) = (values.len() as i64, 0);
        let values = if room == 0 {
            null_mut()
        } else {
            values.as_mut_ptr().cast()
        };
        // SAFETY: the descriptor is live, and `values` has the room stated.
        unsafe {
            self.functions
                .get(self.raw, name, kind, room, &mut count, values)
        }?;
        Ok(count as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: whatever was made from this descriptor held it, and is gone.
        unsafe { self.functions.drop_descriptor(self.raw) }.ok();
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cudnn {
    functions: &'static Functions,
    handle: Pointer,
}

impl Cudnn {
    /// In the current context.
    pub fn open(path: &Path, stream: Pointer) -> Outcome<Self> {
        let (functions, mut handle) = (Functions::load(path)?, null_mut());
        // SAFETY: the first call writes one handle, and the stream is never destroyed.
        unsafe {
            functions.create(&mut handle)?;
            functions.set_stream(handle, stream)?;
        }
        Ok(Self { functions, handle })
    }

    /// The library's proposals that can be built, best first.
    pub fn plans(
        &self,
        convolution: &Convolution,
        pass: Pass,
        alignment: u64,
    ) -> Outcome<Vec<Box<dyn Plan>>> {
        let operation = self.operation(convolution, pass, alignment.min(MOST_ALIGNMENT))?;
        let graph = self.describe(
            Kind::OperationGraph,
            &[
                (OPERATIONGRAPH_OPS, Value::Part(&operation)),
                (OPERATIONGRAPH_HANDLE, Value::Handle(&self.handle)),
            ],
        )?;
        let usable = |mode| -> Outcome<Vec<_>> {
            let precise = self
                .proposals(&graph, mode)?
                .into_iter()
                .filter(|it| self.is_precise(it));
            // It is usual for some proposals to prove unsupported only when they are built.
            let built = precise.filter_map(|config| self.plan(&config).ok());
            let modest = built.filter(|plan| plan.workspace_bytes() <= MOST_WORKSPACE_BYTES);
            Ok(modest.take(CANDIDATES).collect())
        };
        match usable(HEUR_MODE_A) {
            Ok(plans) if !plans.is_empty() => Ok(plans),
            _ => usable(HEUR_MODE_FALLBACK),
        }
    }

    fn operation(
        &self,
        convolution: &Convolution,
        pass: Pass,
        alignment: u64,
    ) -> Outcome<Rc<Descriptor>> {
        let &Convolution {
            maps,
            filters,
            kernel,
            stride,
            float,
        } = convolution;
        // Dimensions are given channels first, whatever the strides.
        let tensor = |id, shape: [usize; 4]| {
            let [count, height, width, channels] = shape.map(|size| size as i64);
            let strides = [height * width * channels, 1, width * channels, channels];
            self.describe(
                Kind::Tensor,
                &[
                    (
                        TENSOR_DATA_TYPE,
                        Value::Choice(TYPE_DATA_TYPE, &code(float)),
                    ),
                    (
                        TENSOR_DIMENSIONS,
                        Value::Integers(&[count, channels, height, width]),
                    ),
                    (TENSOR_STRIDES, Value::Integers(&strides)),
                    (TENSOR_UNIQUE_ID, Value::Integers(&[id])),
                    (TENSOR_BYTE_ALIGNMENT, Value::Integers(&[alignment as i64])),
                ],
            )
        };
        let [images, height, width, channels] = maps;
        let output = [
            images,
            height.div_ceil(stride),
            width.div_ceil(stride),
            filters,
        ];
        let padding = [kernel as i64 / 2; 2];
        let windows = self.describe(
            Kind::Convolution,
            &[
                (
                    CONVOLUTION_COMP_TYPE,
                    Value::Choice(TYPE_DATA_TYPE, &code(Float::F32)),
                ),
                (
                    CONVOLUTION_CONV_MODE,
                    Value::Choice(TYPE_CONVOLUTION_MODE, &CROSS_CORRELATION),
                ),
                (CONVOLUTION_SPATIAL_DIMS, Value::Integers(&[2])),
                (CONVOLUTION_PRE_PADDINGS, Value::Integers(&padding)),
                (CONVOLUTION_POST_PADDINGS, Value::Integers(&padding)),
                (CONVOLUTION_DILATIONS, Value::Integers(&[1; 2])),
                (
                    CONVOLUTION_FILTER_STRIDES,
                    Value::Integers(&[stride as i64; 2]),
                ),
            ],
        )?;
        let (kind, alpha) = match pass {
            Pass::Output => (Kind::Forward, OPERATION_CONVOLUTION_FORWARD_ALPHA),
            Pass::MapsGradient => (Kind::BackwardData, OPERATION_CONVOLUTION_BWD_DATA_ALPHA),
            Pass::FiltersGradient => (Kind::BackwardFilter, OPERATION_CONVOLUTION_BWD_FILTER_ALPHA),
        };
        // The convolution comes before alpha and beta, whose type follows from it.
        self.describe(
            kind,
            &[
                (alpha + 4, Value::Part(&tensor(IDS[0], maps)?)),
                (
                    alpha + 3,
                    Value::Part(&tensor(IDS[1], [filters, kernel, kernel, channels])?),
                ),
                (alpha + 5, Value::Part(&tensor(IDS[2], output)?)),
                (alpha + 2, Value::Part(&windows)),
                (alpha, Value::Float(&1.0)),
                (alpha + 1, Value::Float(&0.0)),
            ],
        )
    }

    fn proposals(&self, graph: &Rc<Descriptor>, mode: c_int) -> Outcome<Vec<Rc<Descriptor>>> {
        let heuristics = self.describe(
            Kind::Heuristics,
            &[
                (ENGINEHEUR_OPERATION_GRAPH, Value::Part(graph)),
                (ENGINEHEUR_MODE, Value::Choice(TYPE_HEUR_MODE, &mode)),
            ],
        )?;
        // SAFETY: it is given blank descriptors to fill, or none in order to count.
        let fill = |raw: &mut [Pointer]| unsafe {
            heuristics.get(ENGINEHEUR_RESULTS, TYPE_BACKEND_DESCRIPTOR, raw)
        };
        let blank = |_| {
            self.blank(Kind::EngineConfig, vec![heuristics.clone()])
                .map(Rc::new)
        };
        let mut configs = (0..fill(&mut [])?)
            .map(blank)
            .collect::<Outcome<Vec<_>>>()?;
        let filled = fill(&mut Vec::from_iter(configs.iter().map(|it| it.raw)))?;
        configs.truncate(filled);
        Ok(configs)
    }

    fn is_precise(&self, config: &Descriptor) -> bool {
        let mut notes: [c_int; NUMERICAL_NOTE_TYPE_COUNT] = [-1; _];
        // SAFETY: the first call fills a blank descriptor, and notes are C enumerations.
        let read = self.blank(Kind::Engine, vec![]).and_then(|engine| unsafe {
            config.get(ENGINECFG_ENGINE, TYPE_BACKEND_DESCRIPTOR, &mut [engine.raw])?;
            engine.get(ENGINE_NUMERICAL_NOTE, TYPE_NUMERICAL_NOTE, &mut notes)
        });
        // An engine whose notes cannot be read is still held to the run's check.
        !notes
            .iter()
            .take(read.unwrap_or(0))
            .any(|note| IMPRECISE.contains(note))
    }

    fn plan(&self, config: &Rc<Descriptor>) -> Outcome<Box<dyn Plan>> {
        let plan = self.describe(
            Kind::ExecutionPlan,
            &[
                (EXECUTION_PLAN_ENGINE_CONFIG, Value::Part(config)),
                (EXECUTION_PLAN_HANDLE, Value::Handle(&self.handle)),
            ],
        )?;
        let mut bytes = [0i64];
        // SAFETY: the attribute is one 64-bit integer.
        unsafe { plan.get(EXECUTION_PLAN_WORKSPACE_SIZE, TYPE_INT64, &mut bytes) }?;
        Ok(Box::new(ConvolutionPlan {
            library: *self,
            plan,
            workspace_bytes: bytes[0] as usize,
        }))
    }

    fn arguments(&self, addresses: &[u64], workspace: u64) -> Outcome<Rc<Descriptor>> {
        self.describe(
            Kind::VariantPack,
            &[
                (VARIANT_PACK_DATA_POINTERS, Value::Addresses(addresses)),
                (VARIANT_PACK_UNIQUE_IDS, Value::Integers(&IDS)),
                (VARIANT_PACK_WORKSPACE, Value::Addresses(&[workspace])),
            ],
        )
    }

    fn blank(&self, kind: Kind, parts: Vec<Rc<Descriptor>>) -> Outcome<Descriptor> {
        let (functions, mut raw) = (self.functions, null_mut());
        // SAFETY: the call writes one handle.
        unsafe { functions.new_descriptor(kind as c_int, &mut raw) }?;
        Ok(Descriptor {
            functions,
            raw,
            parts,
        })
    }

    fn describe(&self, kind: Kind, attributes: &[(c_int, Value)]) -> Outcome<Rc<Descriptor>> {
        fn array<T>(kind: c_int, values: &[T]) -> (c_int, i64, *const c_void) {
            (kind, values.len() as i64, values.as_ptr().cast())
        }
        use std::slice::from_ref as one;
        let mut descriptor = self.blank(kind, vec![])?;
        for &(name, value) in attributes {
            let (value_kind, count, values) = match value {
                Value::Integers(values) => array(TYPE_INT64, values),
                Value::Float(value) => array(TYPE_FLOAT, one(value)),
                Value::Choice(kind, value) => array(kind, one(value)),
                Value::Addresses(values) => array(TYPE_VOID_PTR, values),
                Value::Handle(handle) => array(TYPE_HANDLE, one(handle)),
                Value::Part(part) => {
                    descriptor.parts.push(part.clone());
                    array(TYPE_BACKEND_DESCRIPTOR, one(&part.raw))
                }
            };
            // SAFETY: the descriptor is live, and the values are as many and of the type stated.
            unsafe {
                self.functions
                    .set(descriptor.raw, name, value_kind, count, values)
            }
            .map_err(|cause| format!("{cause} for attribute {name}"))?;
        }
        // SAFETY: the descriptor is live.
        unsafe { self.functions.finalize(descriptor.raw) }
            .map_err(|cause| format!("{cause} for {kind:?}"))?;
        Ok(Rc::new(descriptor))
    }
}

struct ConvolutionPlan {
    library: Cudnn,
    plan: Rc<Descriptor>,
    workspace_bytes: usize,
}

impl Plan for ConvolutionPlan {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    unsafe fn launch(&self, addresses: &[u64], workspace: u64) -> Outcome {
        let library = self.library;
        let arguments = library.arguments(addresses, workspace)?;
        // SAFETY: the caller vouches for the addresses, and the descriptors are live.
        unsafe {
            library
                .functions
                .execute(library.handle, self.plan.raw, arguments.raw)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Library, real},
        *,
    };
    use crate::testing::{repository, succeed};

    /// This machine's driver, or else one that has no device.
    fn load_a_driver() -> libloading::Library {
        // SAFETY: loading either one runs nothing that touches this program's state.
        let load = |name: &Path| unsafe { libloading::Library::new(name) };
        load(Path::new("libcuda.so.1")).unwrap_or_else(|_| {
            let folder = tempfile::tempdir().unwrap();
            let driver = folder.path().join("libcuda.so.1");
            let mut compile = std::process::Command::new("cc");
            compile.args(["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o"]);
            let source = repository().join("crates/core/tests/idle_driver.c");
            succeed(compile.args([&driver, &source]));
            load(&driver).unwrap()
        })
    }

    #[test]
    fn the_real_library_has_each_function_and_accepts_each_pass() {
        let Some(path) = real(Library::Cudnn) else {
            return;
        };
        let _driver = load_a_driver();
        let library = Cudnn {
            functions: Functions::load(&path).unwrap(),
            handle: null_mut(),
        };
        for float in [Float::F32, Float::F16, Float::Bf16] {
            for (channels, kernel, stride) in [(3, 7, 2), (64, 3, 1), (64, 1, 2)] {
                let convolution = Convolution {
                    maps: [2, 15, 14, channels],
                    filters: 32,
                    kernel,
                    stride,
                    float,
                };
                for pass in [Pass::Output, Pass::MapsGradient, Pass::FiltersGradient] {
                    library
                        .operation(&convolution, pass, MOST_ALIGNMENT)
                        .unwrap();
                }
            }
        }
        library.arguments(&[256, 512, 768], 0).unwrap();
    }
}
