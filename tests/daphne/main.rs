//! The one integration-test binary: each would link LLVM again.

mod cli;
mod cli_bench;
mod cli_cuda;
mod cli_database;
mod cli_emit_gpu;
mod cli_faults;
mod cli_mishaps;
mod cli_opencl;
mod cli_report;
mod cli_scripts;
mod cli_strategies;
mod cli_tune;
mod devices;
mod exports;
mod extensions;
mod generator;
mod hints;
mod imported_kernels;
mod ir_text;
mod kernel_files;
mod manual;
mod properties;
mod reference;
mod scripts;
mod sql;
mod support;
