//! Finds NVRTC, CUDA's headers and NVIDIA's other libraries, in a toolkit or among the wheels that PyTorch brings.

use crate::host;
use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// Major and minor.
pub type Version = [u32; 2];

const OLDEST_NVRTC: Version = [12, 8];
/// Tensor cores need the first. Asynchronous copies need the second, wherever the version keeps it.
const WANTED_HEADERS: [&[&str]; 2] = [&["crt/mma.h"], &["cuda/barrier", "cccl/cuda/barrier"]];

#[derive(Clone, Debug)]
pub struct Toolkit {
    /// To load in this order: NVRTC's built-in functions, then NVRTC.
    pub libraries: [PathBuf; 2],
    /// The folder that holds `include`, for `CUDA_PATH`.
    pub root: PathBuf,
    /// Without all headers, Burn's fastest products do not compile, and autotuning takes others.
    pub is_complete: bool,
}

/// Folders that belong together.
struct Installation {
    libraries: Vec<PathBuf>,
    headers: Vec<PathBuf>,
}

impl Toolkit {
    /// The first whose output a driver of this version can load. Python is asked only if need be.
    pub fn find(driver: Version) -> Option<Self> {
        let (roots, scratch) = (toolkit_roots(), host::cache_folder());
        let installed = Self::among(&roots, &[], driver, &scratch);
        (installed.filter(|toolkit| toolkit.is_complete))
            .or_else(|| Self::among(&roots, &python_packages(), driver, &scratch))
    }

    /// Looks in toolkits' `roots`, then in Python's folders of `packages`. CubeCL takes one folder
    /// of headers, so those that lie apart are linked into a new one under `scratch`.
    pub fn among(
        roots: &[PathBuf],
        packages: &[PathBuf],
        driver: Version,
        scratch: &Path,
    ) -> Option<Self> {
        let wheels = packages.iter().flat_map(|it| Installation::wheels(it));
        let all = Vec::from_iter(roots.iter().map(|it| Installation::at(it)).chain(wheels));
        let usable = |(version, _): &(Version, _)| (OLDEST_NVRTC..=driver).contains(version);
        let ([major, _], libraries) = all.iter().filter_map(Installation::nvrtc).find(usable)?;
        let alike = all.iter().filter(|it| it.headers_major() == Some(major));
        let mut folders = Vec::from_iter(alike.flat_map(|it| it.headers.clone()));
        folders.retain(|folder| folder.is_dir());
        let root = match folders.first()? {
            first if is_complete(first) => first.parent()?.into(),
            _ => {
                // PyTorch's own wheels lack `crt`, which Triton's has.
                let triton = packages
                    .iter()
                    .map(|it| it.join("triton/backends/nvidia/include"));
                folders.extend(triton.filter(|folder| folder.is_dir()));
                linked_together(&folders, scratch)?
            }
        };
        Some(Self {
            libraries,
            is_complete: is_complete(&root.join("include")),
            root,
        })
    }
}

/// A file with one of these names: on `LD_LIBRARY_PATH`, in a toolkit, or among Python's wheels.
pub(super) fn find_library(names: &[String]) -> Option<PathBuf> {
    let named = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let named = env::split_paths(&named).filter(|folder| !folder.as_os_str().is_empty());
    let roots = toolkit_roots();
    let installed = roots.iter().flat_map(|it| Installation::at(it).libraries);
    first_file(named.chain(installed), names)
        .or_else(|| first_file(wheel_libraries(&python_packages()), names))
}

fn first_file(folders: impl IntoIterator<Item = PathBuf>, names: &[String]) -> Option<PathBuf> {
    let in_folder = |folder: PathBuf| names.iter().map(move |name| folder.join(name));
    folders
        .into_iter()
        .flat_map(in_folder)
        .find(|file| file.is_file())
}

/// cuBLAS for CUDA 13, cuBLAS for CUDA 12, and cuDNN for either.
fn wheel_libraries(packages: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let wheels = ["nvidia/cu13/lib", "nvidia/cublas/lib", "nvidia/cudnn/lib"];
    (packages.iter()).flat_map(move |folder| wheels.map(|wheel| folder.join(wheel)))
}

fn is_complete(headers: &Path) -> bool {
    let has_one = |names: &[&str]| names.iter().any(|name| headers.join(name).exists());
    WANTED_HEADERS.into_iter().all(has_one)
}

impl Installation {
    fn at(root: &Path) -> Self {
        let machine = env::consts::ARCH;
        let target = root.join(format!("targets/{machine}-linux"));
        let debian = root.join(format!("lib/{machine}-linux-gnu"));
        Self {
            libraries: vec![
                root.join("lib64"),
                root.join("lib"),
                target.join("lib"),
                debian,
            ],
            headers: vec![target.join("include"), root.join("include")],
        }
    }

    /// CUDA 13's wheels share a folder, and those of 12 have one each.
    fn wheels(packages: &Path) -> [Self; 2] {
        let nvidia = packages.join("nvidia");
        let headers = ["cuda_runtime", "cuda_cccl", "cuda_nvcc"];
        let separate = Self {
            libraries: vec![nvidia.join("cuda_nvrtc/lib")],
            headers: (headers.map(|wheel| nvidia.join(wheel).join("include"))).into(),
        };
        [Self::at(&nvidia.join("cu13")), separate]
    }

    /// Only the name of the library of built-in functions gives the minor version.
    fn nvrtc(&self) -> Option<(Version, [PathBuf; 2])> {
        let files = self.libraries.iter().flat_map(fs::read_dir).flatten();
        files.flatten().find_map(|file| {
            let name = file.file_name().into_string().ok()?;
            let (major, minor) = name
                .strip_prefix("libnvrtc-builtins.so.")?
                .split_once('.')?;
            let nvrtc = file.path().with_file_name(format!("libnvrtc.so.{major}"));
            let version = [major.parse().ok()?, minor.parse().ok()?];
            nvrtc.exists().then(|| (version, [file.path(), nvrtc]))
        })
    }

    fn headers_major(&self) -> Option<u32> {
        let read = |folder: &PathBuf| fs::read(folder.join("cuda_runtime_api.h")).ok();
        let header = self.headers.iter().find_map(read)?;
        let header = String::from_utf8_lossy(&header);
        let version = header.split_once("#define CUDART_VERSION")?.1;
        Some(version.split_whitespace().next()?.parse::<u32>().ok()? / 1000)
    }
}

/// A folder whose `include` has a link to each entry of `folders`; the first of a name wins.
fn linked_together(folders: &[PathBuf], scratch: &Path) -> Option<PathBuf> {
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let entries = Vec::from_iter(entries.map(|entry| entry.path()));
    let mut hasher = DefaultHasher::new();
    entries.hash(&mut hasher);
    let root = scratch.join(format!("cuda-headers-{:016x}", hasher.finish()));
    fs::create_dir_all(root.join("include")).ok()?;
    for entry in entries {
        let link = root.join("include").join(entry.file_name()?);
        // It fails where an earlier folder, or another run, has made the link.
        std::os::unix::fs::symlink(std::path::absolute(entry).ok()?, link).ok();
    }
    Some(root)
}

fn toolkit_roots() -> Vec<PathBuf> {
    let named = ["CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX"].map(env::var_os);
    let programs = env::var_os("PATH").unwrap_or_default();
    let of_nvcc = env::split_paths(&programs).filter_map(|folder| {
        Some(
            folder
                .join("nvcc")
                .canonicalize()
                .ok()?
                .parent()?
                .parent()?
                .into(),
        )
    });
    let usual = ["/usr/local/cuda", "/opt/cuda", "/usr"].map(PathBuf::from);
    let named = named.into_iter().flatten().filter(|it| !it.is_empty());
    named
        .map(PathBuf::from)
        .chain(of_nvcc)
        .chain(usual)
        .collect()
}

/// The search paths of the twins' interpreter and of the user's.
fn python_packages() -> Vec<PathBuf> {
    let interpreters = [
        env::var_os("BURNMARK_PYTHON").map(PathBuf::from),
        Some(host::cache_folder().join("venv/bin/python")),
        Some("python3".into()),
    ];
    let search_path = |python: PathBuf| {
        let mut command = Command::new(python);
        command.args(["-c", "import sys; print(*sys.path[1:], sep='\\n')"]);
        String::from_utf8(command.stdin(Stdio::null()).output().ok()?.stdout).ok()
    };
    let printed = Vec::from_iter(interpreters.into_iter().flatten().filter_map(search_path));
    let lines = printed.iter().flat_map(|text| text.lines());
    lines.map(PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(root: &Path, files: &[&str], content: &str) {
        for file in files.iter().map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, content).unwrap();
        }
    }

    #[test]
    fn it_takes_libraries_from_wheels_that_the_driver_can_run() {
        use crate::nvidia::libraries::Library::{CublasLt, Cudnn};
        let folder = tempfile::tempdir().unwrap();
        let files = [
            "nvidia/cu13/lib/libcublasLt.so.13",
            "nvidia/cublas/lib/libcublasLt.so.12",
            "nvidia/cudnn/lib/libcudnn.so.9",
        ];
        put(folder.path(), &files, "");
        let packages = [folder.path().to_owned()];
        let wanted = [CublasLt.files(13), CublasLt.files(12), Cudnn.files(12)];
        let find = |names: &[String]| first_file(wheel_libraries(&packages), names);
        assert_eq!(
            wanted.map(|names| find(&names)),
            files.map(|file| Some(packages[0].join(file)))
        );
        assert_eq!(find(&CublasLt.files(11)), None);
    }

    #[test]
    fn it_takes_an_nvrtc_that_the_driver_can_follow_with_headers_of_its_version() {
        let folder = tempfile::tempdir().unwrap();
        let [toolkit, packages] = ["cuda", "packages"].map(|name| folder.path().join(name));
        let new = [
            "lib64/libnvrtc.so.13",
            "lib64/libnvrtc-builtins.so.13.2",
            "include/cuda_runtime_api.h",
            "include/crt/mma.h",
            "include/cccl/cuda/barrier",
        ];
        put(&toolkit, &new, "#define CUDART_VERSION  13020\n");
        let old = [
            "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.8",
            "nvidia/cuda_runtime/include/cuda_runtime_api.h",
            "triton/backends/nvidia/include/crt/mma.h",
        ];
        put(&packages, &old, "#define CUDART_VERSION  12080\n");
        let (roots, packages) = ([toolkit], [packages]);
        let find = |driver| Toolkit::among(&roots, &packages, driver, folder.path());

        let found = find([13, 2]).unwrap();
        assert_eq!((&found.root, found.is_complete), (&roots[0], true));
        let found = find([13, 0]).unwrap();
        assert_eq!(found.libraries[1], packages[0].join(old[0]));
        for header in ["cuda_runtime_api.h", "crt/mma.h"] {
            let text = fs::read_to_string(found.root.join("include").join(header));
            assert!(text.unwrap().contains("12080"));
        }
        assert!(!found.is_complete);
        assert!(find([12, 4]).is_none());
    }
}
