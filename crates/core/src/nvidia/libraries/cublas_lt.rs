//! Matrix products by cuBLASLt.
//!
//! It holds matrices by columns and we hold them by rows, so it is asked for `rightᵀ · leftᵀ`.

use super::{CANDIDATES, Float, Outcome, Plan, Pointer};
use std::{
    ffi::{c_int, c_void},
    path::Path,
    ptr::{from_ref, null_mut},
    rc::Rc,
};

// From cublasLt.h. Addresses on the card are passed as the 64-bit integers that they are.
functions! { Functions:
    create = cublasLtCreate(handle: &mut Pointer);
    new_operation = cublasLtMatmulDescCreate(operation: &mut Pointer, compute: c_int, scale: c_int);
    set_operation = cublasLtMatmulDescSetAttribute(operation: Pointer, name: c_int, value: *const c_void, bytes: usize);
    drop_operation = cublasLtMatmulDescDestroy(operation: Pointer);
    new_layout = cublasLtMatrixLayoutCreate(layout: &mut Pointer, float: c_int, rows: u64, columns: u64, pitch: i64);
    set_layout = cublasLtMatrixLayoutSetAttribute(layout: Pointer, name: c_int, value: *const c_void, bytes: usize);
    drop_layout = cublasLtMatrixLayoutDestroy(layout: Pointer);
    new_preference = cublasLtMatmulPreferenceCreate(preference: &mut Pointer);
    set_preference = cublasLtMatmulPreferenceSetAttribute(preference: Pointer, name: c_int, value: *const c_void, bytes: usize);
    drop_preference = cublasLtMatmulPreferenceDestroy(preference: Pointer);
    propose = cublasLtMatmulAlgoGetHeuristic(
        handle: Pointer, operation: Pointer, a: Pointer, b: Pointer, c: Pointer, d: Pointer,
        preference: Pointer, wanted: c_int, proposals: *mut Proposal, found: &mut c_int);
    multiply = cublasLtMatmul(
        handle: Pointer, operation: Pointer, alpha: &f32, a: u64, a_layout: Pointer, b: u64, b_layout: Pointer,
        beta: &f32, c: u64, c_layout: Pointer, d: u64, d_layout: Pointer,
        algorithm: &[u64; 8], workspace: u64, workspace_bytes: usize, stream: Pointer);
}

const COMPUTE_32F: c_int = 68;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const MATMUL_DESC_TRANSA: c_int = 3;
const MATMUL_DESC_TRANSB: c_int = 4;
const MATMUL_DESC_EPILOGUE: c_int = 7;
const MATMUL_DESC_BIAS_POINTER: c_int = 8;
const MATRIX_LAYOUT_BATCH_COUNT: c_int = 5;
const MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: c_int = 6;
const MATMUL_PREF_MAX_WORKSPACE_BYTES: c_int = 1;
const MATMUL_PREF_REDUCTION_SCHEME_MASK: c_int = 3;
/// Of A, B, C and D.
const MATMUL_PREF_MIN_ALIGNMENT_BYTES: [c_int; 4] = [5, 6, 7, 8];
/// The other schemes round the parts of a split sum to the output's type.
const REDUCTION_SCHEME_COMPUTE_TYPE: u32 = 2;
const REDUCTION_SCHEME_MASK: u32 = 7;
/// What NVIDIA recommends for Hopper.
const WORKSPACE_BYTES: u64 = 32 << 20;

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Proposal {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

/// `cudaDataType_t`.
fn code(float: Float) -> c_int {
    match float {
        Float::F32 => 0,
        Float::F16 => 2,
        Float::Bf16 => 14,
    }
}

/// What follows the product, with its `cublasLtEpilogue_t`. A bias has the output's type. The
/// library's GELU is left out: it is the tanh approximation, and ours is exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Epilogue {
    None = 1,
    Bias = 4,
    BiasRelu = 6,
}

/// How a batch of matrices lies in memory. Distances are in values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Factor {
    by_columns: bool,
    /// From one row to the next, or from one column.
    pitch: usize,
    /// From one matrix to the next.
    spacing: usize,
}

impl Factor {
    /// `None` unless either the rows or the columns are unbroken and do not overlap.
    pub fn new(
        [batch, rows, columns]: [usize; 3],
        [spacing, down, across]: [usize; 3],
    ) -> Option<Self> {
        // The stride of an axis of one value means nothing.
        let lines = |by_columns, [count, pitch]: [usize; 2], [length, step]: [usize; 2]| {
            let pitch = if count == 1 { length } else { pitch };
            ((step == 1 || length == 1) && pitch >= length).then_some(Self {
                by_columns,
                pitch,
                spacing: if batch == 1 { 0 } else { spacing },
            })
        };
        lines(false, [rows, down], [columns, across]).or(lines(
            true,
            [columns, across],
            [rows, down],
        ))
    }
}

/// `[batch, m, k]` by `[batch, k, n]`, into a contiguous output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub batch: usize,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub left: Factor,
    pub right: Factor,
    pub factors: Float,
    /// That of the factors, or f32.
    pub output: Float,
    pub epilogue: Epilogue,
}

#[derive(Clone, Copy)]
pub(super) struct CublasLt {
    functions: &'static Functions,
    handle: Pointer,
    stream: Pointer,
}

impl CublasLt {
    pub fn open(path: &Path, stream: Pointer) -> Outcome<Self> {
        let (functions, mut handle) = (Functions::load(path)?, null_mut());
        // SAFETY: the call writes one handle.
        unsafe { functions.create(&mut handle) }?;
        Ok(Self {
            functions,
            handle,
            stream,
        })
    }

    /// The library's proposals, best first.
    pub fn plans(
        &self,
        product: &Product,
        alignment: u64,
        addresses: &[u64],
    ) -> Outcome<Vec<Box<dyn Plan>>> {
        let described = Rc::new(Described::new(self.functions, product, alignment)?);
        // The search looks at the bias's alignment.
        described.set_bias(addresses)?;
        let (mut proposals, mut found) = ([Proposal::default(); CANDIDATES], 0);
        let ([a, b, d], wanted) = (described.layouts, CANDIDATES as c_int);
        // SAFETY: the descriptors are live, and there is room for the proposals asked for.
        unsafe {
            self.functions.propose(
                self.handle,
                described.operation,
                a,
                b,
                d,
                d,
                described.preference,
                wanted,
                proposals.as_mut_ptr(),
                &mut found,
            )
        }?;
        let usable = proposals
            .into_iter()
            .take(found as usize)
            .filter(|it| it.status == 0);
        let plan = |proposal| -> Box<dyn Plan> {
            Box::new(ProductPlan {
                library: *self,
                described: described.clone(),
                proposal,
            })
        };
        Ok(usable.map(plan).collect())
    }
}

/// A product's descriptors. Each is null until it is made.
struct Described {
    functions: &'static Functions,
    operation: Pointer,
    /// Of A, B and D.
    layouts: [Pointer; 3],
    preference: Pointer,
}

/// An attribute's value, as the setters take it.
fn bytes_of<T>(value: &T) -> (*const c_void, usize) {
    (from_ref(value).cast(), size_of::<T>())
}

impl Described {
    fn new(functions: &'static Functions, product: &Product, alignment: u64) -> Outcome<Self> {
        let &Product {
            m,
            k,
            n,
            left,
            right,
            factors,
            output,
            ..
        } = product;
        let batch =
            i32::try_from(product.batch).map_err(|_| "cuBLASLt takes no batch of 2³¹ products")?;
        let compute = match factors {
            Float::F32 => COMPUTE_32F_FAST_TF32,
            _ => COMPUTE_32F,
        };
        let reductions = match output {
            Float::F32 => REDUCTION_SCHEME_MASK,
            _ => REDUCTION_SCHEME_COMPUTE_TYPE,
        };
        let result = Factor {
            by_columns: false,
            pitch: n,
            spacing: m * n,
        };
        let matrices = [
            (right, [k, n], factors),
            (left, [m, k], factors),
            (result, [m, n], output),
        ];
        let mut this = Self {
            functions,
            operation: null_mut(),
            layouts: [null_mut(); 3],
            preference: null_mut(),
        };
        // SAFETY: each descriptor is made before it is set, and each value has the type that the
        // header gives its attribute.
        unsafe {
            functions.new_operation(&mut this.operation, compute, code(Float::F32))?;
            let set =
                |name, (value, bytes)| functions.set_operation(this.operation, name, value, bytes);
            set(MATMUL_DESC_TRANSA, bytes_of(&i32::from(right.by_columns)))?;
            set(MATMUL_DESC_TRANSB, bytes_of(&i32::from(left.by_columns)))?;
            set(MATMUL_DESC_EPILOGUE, bytes_of(&(product.epilogue as u32)))?;

            for (layout, (factor, [rows, columns], float)) in this.layouts.iter_mut().zip(matrices)
            {
                let [length, lines] = match factor.by_columns {
                    true => [rows as u64, columns as u64],
                    false => [columns as u64, rows as u64],
                };
                functions.new_layout(layout, code(float), length, lines, factor.pitch as i64)?;
                if batch > 1 {
                    let set =
                        |name, (value, bytes)| functions.set_layout(*layout, name, value, bytes);
                    set(MATRIX_LAYOUT_BATCH_COUNT, bytes_of(&batch))?;
                    set(
                        MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                        bytes_of(&(factor.spacing as i64)),
                    )?;
                }
            }

            functions.new_preference(&mut this.preference)?;
            let set = |name, (value, bytes)| {
                functions.set_preference(this.preference, name, value, bytes)
            };
            set(MATMUL_PREF_MAX_WORKSPACE_BYTES, bytes_of(&WORKSPACE_BYTES))?;
            set(MATMUL_PREF_REDUCTION_SCHEME_MASK, bytes_of(&reductions))?;
            for name in MATMUL_PREF_MIN_ALIGNMENT_BYTES {
                set(name, bytes_of(&(alignment as u32)))?;
            }
        }
        Ok(this)
    }

    fn set_bias(&self, addresses: &[u64]) -> Outcome {
        let Some((value, bytes)) = addresses.get(3).map(bytes_of) else {
            return Ok(());
        };
        // SAFETY: the descriptor is live, and the value is one address.
        unsafe {
            (self.functions).set_operation(self.operation, MATMUL_DESC_BIAS_POINTER, value, bytes)
        }
    }
}

impl Drop for Described {
    fn drop(&mut self) {
        let made = |descriptor: Pointer| Some(descriptor).filter(|it| !it.is_null());
        // SAFETY: each descriptor is ours alone, and a launch does not refer to it once it is queued.
        unsafe {
            made(self.operation).map(|it| self.functions.drop_operation(it));
            made(self.preference).map(|it| self.functions.drop_preference(it));
            for layout in self.layouts {
                made(layout).map(|it| self.functions.drop_layout(it));
            }
        }
    }
}

struct ProductPlan {
    library: CublasLt,
    described: Rc<Described>,
    proposal: Proposal,
}

impl Plan for ProductPlan {
    fn workspace_bytes(&self) -> usize {
        self.proposal.workspace_bytes
    }

    unsafe fn launch(&self, addresses: &[u64], workspace: u64) -> Outcome {
        let (library, [a, b, d]) = (self.library, self.described.layouts);
        let [left, right, output] = [0, 1, 2].map(|index| addresses[index]);
        self.described.set_bias(addresses)?;
        // SAFETY: the caller vouches for the addresses. With a beta of 0, C is not read.
        unsafe {
            library.functions.multiply(
                library.handle,
                self.described.operation,
                &1.0,
                right,
                a,
                left,
                b,
                &0.0,
                output,
                d,
                output,
                d,
                &self.proposal.algorithm,
                workspace,
                self.proposal.workspace_bytes,
                library.stream,
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Library, real},
        *,
    };

    #[test]
    fn the_real_library_has_each_function_and_takes_each_attribute() {
        let Some(path) = real(Library::CublasLt) else {
            return;
        };
        let product = Product {
            batch: 2,
            m: 3,
            k: 5,
            n: 7,
            left: Factor::new([2, 3, 5], [24, 8, 1]).unwrap(),
            right: Factor::new([2, 5, 7], [56, 1, 8]).unwrap(),
            factors: Float::Bf16,
            output: Float::Bf16,
            epilogue: Epilogue::BiasRelu,
        };
        let described = Described::new(Functions::load(&path).unwrap(), &product, 256);
        described.unwrap().set_bias(&[256; 4]).unwrap();
    }

    #[test]
    fn a_factor_needs_whole_rows_or_columns() {
        assert_eq!(Factor::new([1, 3, 5], [30, 10, 2]), None);
        assert_eq!(Factor::new([1, 3, 5], [0, 0, 1]), None);
    }
}
