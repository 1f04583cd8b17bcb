//! Where NVIDIA's tools may be: in a CUDA toolkit, or in its pip packages.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Names NVRTC's library or its folder. If it is set, nothing else is tried.
pub(super) const OVERRIDE: &str = "DAPHNE_NVRTC";
const NVRTC_NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];

/// The prefix of the Python that this process is, and the folder that it has our package in.
static PYTHON: OnceLock<[PathBuf; 2]> = OnceLock::new();

/// Has the packages of the running Python searched, whether or not its environment is activated.
pub fn search_python(prefix: PathBuf, site: PathBuf) {
    _ = PYTHON.set([prefix, site]);
}

pub(super) fn overridden() -> Option<PathBuf> {
    variable(OVERRIDE)
}

/// In order of preference. A bare name is for the loader to find.
pub(super) fn nvrtc_paths() -> Vec<PathBuf> {
    let within = |folder: PathBuf| NVRTC_NAMES.map(|name| folder.join(name)).into_iter().filter(|path| path.is_file());
    match overridden() {
        Some(folder) if folder.is_dir() => within(folder).collect(),
        Some(file) => std::path::absolute(file).into_iter().collect(),
        None => {
            let folders = roots("cuda_nvrtc").into_iter().flat_map(|root| [root.join("lib64"), root.join("lib")]);
            folders.flat_map(within).chain(NVRTC_NAMES.map(PathBuf::from)).collect()
        }
    }
}

/// NVIDIA's assembler, which daphne does not need but which can check the PTX that it emits.
pub fn find_ptxas() -> Option<PathBuf> {
    let folders = roots("cuda_nvcc").into_iter().map(|root| root.join("bin")).chain(list("PATH"));
    folders.map(|folder| folder.join("ptxas")).find(|path| path.is_file())
}

/// Folders with a `lib` or a `bin`: first those that the environment names. CUDA 12's pip packages each have
/// a folder of their own, called `package`, and CUDA 13's share one.
fn roots(package: &str) -> Vec<PathBuf> {
    let in_site = |site: PathBuf| [site.join("nvidia/cu13"), site.join("nvidia").join(package)];
    let in_python = |prefix: PathBuf| site_packages(&prefix).into_iter().flat_map(in_site);
    let mut roots: Vec<_> = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable).collect();
    if let Some([prefix, site]) = PYTHON.get().cloned() {
        roots.extend(in_python(prefix).chain(in_site(site)));
    }
    roots.extend(list("PYTHONPATH").into_iter().flat_map(in_site));
    roots.extend(["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).flat_map(in_python));
    roots.extend(variable("CONDA_PREFIX"));
    roots.push("/usr/local/cuda".into());
    roots.extend(children(Path::new("/usr/local"), "cuda-"));
    roots.push("/opt/cuda".into());

    // The environment that `tools/setup` makes, the user's packages, and those of each Python that may be in use.
    let mut prefixes = Vec::from_iter(dirs::cache_dir().map(|cache| cache.join("daphne/cuda")));
    prefixes.extend(dirs::home_dir().map(|home| home.join(".local")));
    for prefix in list("PATH").iter().filter_map(|bin| bin.parent()) {
        prefixes.push(prefix.to_owned());
        // As pyenv has them beside its shims.
        prefixes.extend(children(&prefix.join("versions"), "3"));
    }
    prefixes.extend(["/usr/local", "/usr"].map(PathBuf::from));
    roots.extend(prefixes.into_iter().flat_map(in_python));
    roots
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let versions = ["lib", "lib64"].into_iter().flat_map(|lib| children(&prefix.join(lib), "python3"));
    versions.flat_map(|version| [version.join("site-packages"), version.join("dist-packages")]).collect()
}

/// Those whose names begin with `start`, in descending order.
fn children(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Without relative entries: code is never loaded from a folder for being the current one.
fn list(name: &str) -> Vec<PathBuf> {
    env::var_os(name).iter().flat_map(env::split_paths).filter(|path| path.is_absolute()).collect()
}
