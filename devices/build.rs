//! Compiles the thread pool.
//!
//! The `ocl` crate links `-lOpenCL`. An empty archive answers that, so that daphne builds and starts without an
//! OpenCL loader; `src/gpu/opencl/loader.rs` supplies the functions.

use std::path::PathBuf;
use std::{env, fs, io};

const POOL: &str = "../codegen/support/pool.c";

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(folder.join("libOpenCL.a"), "!<arch>\n")?;
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={POOL}");
    cc::Build::new().file(POOL).opt_level(2).compile("pool");
    Ok(())
}
