//! Hashes the sources that decide what code is generated, so that stored code can never be stale unnoticed.
//! Also compiles the two C++ files, and the thread pool of exported kernels.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in ["../mdh/src", "../machine/src", "../lowering/src", "src", "support"] {
        println!("cargo::rerun-if-changed={folder}");
        hash_folder(Path::new(folder), &mut hasher)?;
    }
    println!("cargo::rustc-env=GENERATOR_HASH={:016x}", hasher.finish());
    pool_for("x86_64", &[])?;
    pool_for("aarch64", &["-mno-outline-atomics"])?;
    compile("subtarget", "src/llvm/subtarget.cpp")?;
    compile("parts", "src/mlir/parts.cpp")
}

fn llvm_config(option: &str) -> io::Result<String> {
    output(Command::new(env::var_os("LLVM_CONFIG_PATH").unwrap_or("../tools/llvm/bin/llvm-config".into())).arg(option))
}

fn output(command: &mut Command) -> io::Result<String> {
    let answer = command.output().map_err(|error| io::Error::other(format!("cannot run {command:?}: {error}")))?;
    if !answer.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&answer.stderr)));
    }
    Ok(String::from_utf8_lossy(&answer.stdout).into())
}

/// As bitcode, so that exporting needs no C compiler. Only the `clang` of the same LLVM is sure to write what that reads.
fn pool_for(architecture: &str, flags: &[&str]) -> io::Result<()> {
    let mut clang = Command::new(Path::new(llvm_config("--bindir")?.trim()).join("clang"));
    clang.arg(format!("--target={architecture}-linux-gnu")).args(flags);
    clang.args(
        "-DEXPORTED -ffreestanding -nostdlibinc -fno-stack-protector -fno-ident -fPIC -O2 -emit-llvm -c".split(' '),
    );
    let bitcode = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join(format!("pool-{architecture}.bc"));
    output(clang.arg("support/pool.c").arg("-o").arg(bitcode)).map(drop)
}

/// LLVM's headers take seconds, and this script runs after every change to the lowering, so the result is kept.
fn compile(name: &str, source: &str) -> io::Result<()> {
    let flags = llvm_config("--cxxflags")?;
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let (stamp, inputs) = (folder.join(format!("{name}.stamp")), fs::read_to_string(source)? + &flags);
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&inputs) {
        let mut build = cc::Build::new();
        build.cpp(true).warnings(false).cargo_metadata(false).file(source).flags(flags.split_whitespace());
        build.compile(name);
        fs::write(stamp, inputs)?;
    }
    println!("cargo::rustc-link-search=native={}\ncargo::rustc-link-lib=static={name}", folder.display());
    Ok(())
}

fn hash_folder(folder: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() { hash_folder(&path, hasher)? } else { fs::read(path)?.hash(hasher) }
    }
    Ok(())
}
