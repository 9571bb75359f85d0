//! Generates the CUDA source of every kernel that we wrote and compiles it with NVRTC, which needs
//! no GPU. NVRTC and its headers come from NVIDIA's wheels in the twins' environment.

#![cfg(target_os = "linux")]

mod wide;

use burnmark_core::{nvidia::Toolkit, testing::repository};
use burnmark_ops::{
    gpu::kernels::{self as models, activation, batch_norm, lstm, rows, sums, update},
    mandel::kernel as mandel,
    matmul::kernels as matmul,
    merging::kernel as merging,
    transport::kernel as transport,
};
use cubecl::{
    Compiler,
    ir::{
        DeviceIdentity, FloatKind, HardwareProperties, MemoryDeviceProperties, features::Features,
    },
    prelude::*,
};
use cubecl_cpp::{
    shared::{CompilationOptions, CppCompiler},
    target::Cuda,
};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use std::{
    collections::BTreeSet,
    path::Path,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

const AMPERE: &str = "sm_80";
const HOPPER: &str = "sm_90a";
const B: BufferCompilationArg = BufferCompilationArg { inplace: None };

/// An H100, as far as code generation asks.
fn hopper() -> Arc<DeviceProperties> {
    let hardware = HardwareProperties {
        load_width: 128,
        vector_register_count: None,
        plane_size_min: 32,
        plane_size_max: 32,
        max_bindings: 1024,
        max_shared_memory_size: 227 << 10,
        max_cube_count: (i32::MAX as u32, 65535, 65535),
        max_units_per_cube: 1024,
        max_cube_dim: (1024, 1024, 64),
        num_streaming_multiprocessors: Some(132),
        num_tensor_cores: None,
        min_tensor_cores_dim: None,
        num_cpu_cores: None,
        last_level_cache_size: None,
        max_vector_size: VectorSize::MAX,
        cube_mma_reserved_shared_memory: 0,
    };
    let identity = DeviceIdentity {
        name: "offline".into(),
        fingerprint: "offline".into(),
        physical: None,
    };
    let memory = MemoryDeviceProperties::new(u64::MAX, 512);
    let timing = cubecl::profile::TimingMethod::Device;
    let mut properties =
        DeviceProperties::new(Features::default(), memory, hardware, timing, identity);
    cubecl_cpp::register_supported_types(&mut properties);
    Arc::new(properties)
}

/// Each kernel by its function's name, in each form that it is launched in.
fn kernels() -> Vec<(&'static str, KernelDefinition)> {
    let settings = |units| {
        KernelSettings::new(
            *CubeDim::new_1d(units),
            ExecutionMode::Checked,
            AddressType::U32,
        )
    };
    let tensor = || TensorCompilationArg {
        meta: TensorMetaCompilationArg { len: (), rank: () },
        buffer: B,
    };
    let grid = || models::GridCompilationArg {
        rows: (),
        columns: (),
        parts: (),
    };
    let dropout = || models::DropoutCompilationArg {
        low_key: (),
        high_key: (),
        threshold: (),
        scale: (),
    };
    let step = || lstm::StepCompilationArg {
        sequences: (),
        length: (),
        width: (),
        step: (),
        done: (),
    };
    let front = || transport::FrontCompilationArg {
        size: (),
        number: (),
        ambient: (),
        pulse: (),
        lit: (),
    };
    let mut kernels = Vec::new();
    // Each kernel's arguments: `B` for a buffer, `()` for a scalar, and the values known to its compiler.
    macro_rules! add {
        ($units:expr => $($family:ident::$name:ident::$kernel:ident($($argument:expr),*);)*) => {$(
            let kernel = $family::$name::$kernel::new(settings($units), hopper(), Arc::default(), $($argument),*);
            kernels.push((stringify!($name), kernel.define()));
        )*};
    }
    add! { mandel::UNITS =>
        mandel::escape_times::EscapeTimes(B, B, B, (), (), ());
    }
    add! { models::UNITS =>
        sums::add_parts::AddParts(B, B, grid());
        sums::add_parts_of_two::AddPartsOfTwo(B, B, B, grid());
        rows::add_norm_sums::AddNormSums(B, B, B, grid());
        lstm::lstm_cell::LstmCell(B, B, B, B, B, B, B, step(), true);
        lstm::lstm_cell_backward::LstmCellBackward(B, B, B, B, B, B, B, step());
        transport::wavefront::Wavefront(B, B, B, B, B, front(), 32);
        merging::merge_rounds::MergeRounds(B, B, B, (), (), (), 32);
        update::sum_squares::SumSquares(B, B, (), (), ());
        update::adam::Adam(B, B, B, B, B, B, B, B, (), (), (), (), (), ());
        update::sgd::Sgd(B, B, B, B, B, B, (), (), (), ());
    }
    for float in [FloatKind::F32, FloatKind::F16, FloatKind::BF16] {
        let element = ElemType::Float(float);
        add! { matmul::UNITS =>
            matmul::naive::Naive(tensor(), tensor(), B, element);
            matmul::tiled::Tiled(tensor(), tensor(), B, element);
        }
        // Between them, these read each factor along each axis, singly and in quads.
        for (width, left, right) in [(4, 2, 2), (4, 1, 1), (1, 2, 1), (1, 1, 2)] {
            add! { matmul::UNITS =>
                matmul::blocked::Blocked(tensor(), tensor(), B, width, left, right, element);
            }
        }
        let is_gelu = float != FloatKind::F16;
        add! { models::UNITS =>
            sums::sum_columns::SumColumns(B, B, grid(), element);
            sums::add_slices::AddSlices(B, B, (), (), element);
            activation::activate::Activate(B, B, B, grid(), dropout(), is_gelu, element);
            activation::activate_backward::ActivateBackward(B, B, B, B, B, grid(), dropout(), is_gelu, element);
            rows::add_norm::AddNorm(B, B, B, B, B, B, B, grid(), dropout(), (), element);
            rows::add_norm_backward::AddNormBackward(B, B, B, B, B, B, grid(), dropout(), element);
            rows::attend::Attend(B, B, B, B, grid(), dropout(), (), element);
            rows::attend_backward::AttendBackward(B, B, B, B, B, grid(), dropout(), (), element);
            batch_norm::moment_sums::MomentSums(B, B, grid(), element);
            batch_norm::moments::Moments(B, B, B, B, B, B, B, B, grid(), (), (), element);
            batch_norm::normalize::Normalize(B, B, B, B, B, B, B, grid(), (), true, true, element);
            batch_norm::normalize_sums::NormalizeSums(B, B, B, B, B, B, grid(), (), true, element);
            batch_norm::normalize_backward::NormalizeBackward(B, B, B, B, B, B, B, B, B, B, grid(), (), true, true, element);
        }
    }
    kernels
}

#[test]
fn the_headers_for_tensor_cores_and_asynchronous_copies_are_found() {
    let source = "#include <cuda_runtime.h>\n#include <cuda_bf16.h>\n#include <mma.h>\n#include <cuda/barrier>
        __global__ void product(const __nv_bfloat16 *a, float *c) {
            using namespace nvcuda::wmma;
            fragment<matrix_a, 16, 16, 16, __nv_bfloat16, row_major> left;
            fragment<matrix_b, 16, 16, 16, __nv_bfloat16, row_major> right;
            fragment<accumulator, 16, 16, 16, float> sum;
            fill_fragment(sum, 0.0f);
            load_matrix_sync(left, a, 16);
            load_matrix_sync(right, a, 16);
            mma_sync(sum, left, right, sum);
            store_matrix_sync(c, sum, 16, mem_row_major);
        }";
    assert!(compile("product", source, HOPPER).contains("wmma.mma"));
}

#[test]
#[should_panic(expected = "spilled to local memory")]
fn a_spill_fails_the_compilation() {
    // It holds 64 values in 32 registers.
    let source = "__global__ void __launch_bounds__(1024, 2) reverse(volatile float *values) {
            float held[64];
            for (int at = 0; at < 64; at++) held[at] = values[at];
            for (int at = 0; at < 64; at++) values[at] = held[63 - at];
        }";
    compile("reverse", source, HOPPER);
}

/// With NVRTC and the headers as a binary finds them.
fn compile(name: &str, source: &str, architecture: &'static str) -> String {
    static TOOLKIT: LazyLock<Toolkit> = LazyLock::new(|| {
        let toolkit = Toolkit::find([99, 0]).expect("scripts/test.sh installs NVRTC");
        for library in &toolkit.libraries {
            // SAFETY: loading NVRTC runs only its own initialisers. cudarc then finds it by name.
            std::mem::forget(unsafe { libloading::Library::new(library) }.unwrap());
        }
        toolkit
    });
    let options = CompileOptions {
        arch: Some(architecture),
        include_paths: ["include", "include/cccl"]
            .map(|folder| TOOLKIT.root.join(folder).display().to_string())
            .into(),
        options: ["warn-on-spills", "warning-as-error"]
            .map(|option| format!("--ptxas-options=--{option}"))
            .into(),
        ..CompileOptions::default()
    };
    let ptx = compile_ptx_with_opts(source, options);
    ptx.unwrap_or_else(|cause| panic!("{name}: {cause}"))
        .to_src()
}

/// The PTX for each architecture. `BURNMARK_KERNEL_DUMP` names a folder to keep it in, with its source.
fn lowered(name: &str, kernel: KernelDefinition, architectures: &[&'static str]) -> Vec<String> {
    static DUMPED: AtomicUsize = AtomicUsize::new(0);
    let mut generation = CompilationOptions::default();
    generation.supports_features.grid_constants = true;
    let source = CppCompiler::<Cuda>::default().compile(kernel, &generation);
    let source = (source.unwrap_or_else(|cause| panic!("{name}: {cause}"))).to_string();
    let lower = |architecture: &&'static str| {
        let file = format!("{name}-{}-{architecture}", DUMPED.fetch_add(1, Relaxed));
        let dump = |extension: &str, text: &str| {
            if let Some(folder) = std::env::var_os("BURNMARK_KERNEL_DUMP") {
                let path = Path::new(&folder).join(&file).with_extension(extension);
                std::fs::write(path, text).unwrap();
            }
        };
        dump("cu", &source);
        let ptx = compile(&file, &source, architecture);
        dump("ptx", &ptx);
        assert!(
            ["st.global", "atom."].iter().any(|it| ptx.contains(it)),
            "{name} stores nothing"
        );
        assert!(
            !ptx.contains(".local"),
            "{name} keeps an array outside its registers"
        );
        ptx
    };
    architectures.iter().map(lower).collect()
}

#[test]
fn every_kernel_compiles_without_spills() {
    let mut seen = BTreeSet::new();
    // The architectures differ in bf16's arithmetic, and each kernel's last form is in bf16.
    for (name, kernel) in kernels().into_iter().rev() {
        match seen.insert(name) {
            true => lowered(name, kernel, &[HOPPER, AMPERE]),
            false => lowered(name, kernel, &[HOPPER]),
        };
    }
}

#[test]
fn wide_kernels_move_16_bytes_at_once_and_do_not_spill() {
    let (mut seen, mut faults) = (BTreeSet::new(), Vec::new());
    for kernel in wide::kernels() {
        let (name, mut architectures) = (kernel.name, vec![HOPPER]);
        architectures.extend((!kernel.needs_hopper && seen.insert(name)).then_some(AMPERE));
        for ptx in lowered(name, kernel.definition, &architectures) {
            let missing = kernel.wanted.iter().filter(|it| !ptx.contains(*it));
            faults.extend(missing.map(|it| format!("{name} has no {it}")));
            let mut loads = ptx.lines().filter(|line| line.contains("ld.global"));
            let is_narrow = |line: &str| {
                !line.contains(".v4.") && ["u16", "b16"].iter().any(|it| line.contains(it))
            };
            if kernel.wanted.contains(&wide::LOAD) && loads.any(is_narrow) {
                faults.push(format!("{name} loads halves one by one"));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn no_kernel_is_left_out_of_the_compile_test() {
    let mut written = BTreeSet::new();
    for entry in walkdir::WalkDir::new(repository().join("crates")) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests/ops/cuda.rs") {
            for rest in std::fs::read_to_string(path)
                .unwrap()
                .split("#[cube(launch")
                .skip(1)
            {
                let signature = rest.split_once("fn ").unwrap().1;
                written.insert(signature.split(['<', '(']).next().unwrap().to_owned());
            }
        }
    }
    assert_eq!(
        written,
        (kernels().iter().map(|kernel| kernel.0))
            .chain(wide::kernels().iter().map(|kernel| kernel.name))
            .map(str::to_owned)
            .collect()
    );
}
