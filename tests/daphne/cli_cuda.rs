//! `--target cuda`, with the real NVRTC and the driver of `tests/mocks/cuda.c`.

use std::fs;

use crate::support::{self, Sandbox};

const COPY: &str = "copy.mdh --in X=x.npy --target cuda";
const COPIED: &str = "Y: f64[1, 2]\n1 0.5\n";

fn with_mock_driver() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.succeed("run hilbert.mdh T=f64 I=1 J=2 --out H=x.npy");
    sandbox.write(
        "copy.mdh",
        "Copy<T | I, J> := out_view(Y: (i,j) -> (i,j)) o md_hom<I, J>(id, (++, ++)) o inp_view(X: (i,j) -> (i,j))",
    );
    // Tried first, so a real driver is not reached. Under `libcuda.so.1`, NVRTC would expect private functions of it.
    sandbox.build_mock("cuda.c", "libcuda.so");
    sandbox.set("LD_LIBRARY_PATH", sandbox.path(""));
    sandbox.set("MOCK_LOG", sandbox.path("log"));
    sandbox.set("MOCK_BYTES", "16");
    // Whichever NVRTC is installed, this driver takes its code.
    sandbox.set("MOCK_VERSION", "13000");
    sandbox
}

fn take_log(sandbox: &Sandbox) -> String {
    let log = fs::read_to_string(sandbox.path("log")).unwrap();
    fs::remove_file(sandbox.path("log")).unwrap();
    log
}

#[test]
fn a_kernel_runs_as_a_cubin_is_timed_by_events_and_leaks_nothing() {
    let Some(_) = support::nvrtc() else { return };
    let sandbox = with_mock_driver();
    let finished = sandbox.succeed(&format!("run {COPY} --time"));
    assert_eq!((&*finished.stdout, &*finished.stderr), (COPIED, "0.000250000 s a call\n"));
    assert_eq!(take_log(&sandbox), "cubin 0\nalive 0\n");

    let devices = sandbox.succeed("devices").stdout;
    assert!(devices.contains("Mock (sm_90, CUDA 13.0): 7 compute units, blocks of up to 1024 threads"), "{devices}");
}

#[test]
fn a_device_that_nvrtc_does_not_know_gets_ptx_and_one_that_is_too_old_a_message() {
    let Some(_) = support::nvrtc() else { return };
    let mut sandbox = with_mock_driver();
    sandbox.set("MOCK_CAPABILITY", "99");
    assert_eq!(sandbox.succeed(&format!("run {COPY}")).stdout, COPIED);
    assert_eq!(take_log(&sandbox), "ptx 90\nalive 0\n");
    sandbox.set("MOCK_CAPABILITY", "35");
    sandbox.refuse(&format!("run {COPY}"), "no NVRTC here compiles for Mock (sm_35)");
}

#[test]
fn a_winner_is_stored_for_its_device_and_runs_without_nvrtc() {
    let Some(_) = support::nvrtc() else { return };
    let mut sandbox = with_mock_driver();
    let report = &sandbox.json(&format!("tune {COPY} --trials 3"))["kernels"][0];
    assert!(report["rejected"] == 0 && (report["best_s"].as_f64().unwrap() - 0.00025).abs() < 1e-9, "{report}");
    let emitted = sandbox.succeed("emit copy.mdh T=f64 I=1 J=2 --format ptx -o k.ptx -v").stderr;
    assert!(emitted.starts_with("hit") && fs::read_to_string(sandbox.path("k.ptx")).unwrap().contains("sm_90"));

    sandbox.set("DAPHNE_NVRTC", sandbox.path(""));
    let finished = sandbox.succeed(&format!("run {COPY} -v --threads 7"));
    assert!(finished.stderr.starts_with("hit") && finished.stderr.contains("on cuda:0 (stored code)"), "{finished:?}");
    assert_eq!(finished.stdout, COPIED);
    sandbox.refuse(&format!("tune {COPY}"), "pip install nvidia-cuda-nvrtc-cu12");
    sandbox.set("MOCK_CAPABILITY", "80");
    sandbox.refuse(&format!("run {COPY}"), "pip install nvidia-cuda-nvrtc-cu12");
    let devices = sandbox.json("devices");
    let cuda = devices["devices"].as_array().unwrap().iter().find(|device| device["target"] == "cuda:0");
    assert_eq!(cuda.unwrap()["available"], false);
}

#[test]
fn what_the_driver_refuses_is_said_plainly() {
    let Some(_) = support::nvrtc() else { return };
    let mut sandbox = with_mock_driver();
    for (failure, expected) in [
        ("cuInit:100:1", "sees no GPU"),
        ("cuInit:34:1", "stub"),
        ("cuInit:803:1", "does not start"),
        ("cuDevicePrimaryCtxRetain:2:1", "out of memory"),
        ("cuMemAlloc_v2:2:2", "out of memory"),
        ("cuModuleLoadData:222:1", "the device failed"),
        ("cuLaunchKernel:701:1", "cannot run blocks of"),
        ("cuEventSynchronize:700:1", "CUDA_ERROR_ILLEGAL_ADDRESS"),
    ] {
        sandbox.set("MOCK_FAIL", failure);
        sandbox.refuse(&format!("run {COPY} --out Y=y.npy"), expected);
        assert!(!sandbox.path("y.npy").exists());
    }
    assert!(take_log(&sandbox).lines().all(|line| !line.starts_with("alive") || line == "alive 0"));
    sandbox.set("MOCK_FAIL", "cuLaunchKernel:701:1");
    sandbox.refuse(&format!("tune {COPY}"), "cannot run blocks of");
    sandbox.set("MOCK_FAIL", "");
    sandbox.refuse("tune copy.mdh T=f64 I=4096 J=1024 --target cuda", "out of memory");
}

#[test]
fn a_loop_waits_for_no_kernel_and_is_replayed_as_a_graph() {
    let Some(_) = support::nvrtc() else { return };
    let mut sandbox = with_mock_driver();
    sandbox.set("MOCK_TRACE", "1");
    sandbox.set("MOCK_BYTES", "8");
    let run = |script: &str| {
        // Each kernel of the mock copies its first cell.
        sandbox.write("s.daph", &format!("X = rand(300, 300, 3.0, 3.0, 1, 1); {script} print(as.scalar(X[0, 0]));"));
        assert_eq!(sandbox.succeed("run s.daph --target cuda").stdout, "3\n");
        let log = take_log(&sandbox);
        assert!(log.ends_with("alive 0\n"), "{log}");
        ["launch", "replay", "wait"].map(|word| log.matches(word).count())
    };
    let [launches, replays, waits] = run("for (i in 1:2000) X = exp(X);");
    assert!(launches < 600 && replays > 20 && waits < 20, "{launches} launches, {replays} replays, {waits} waits");
    assert!(run("t = 0; for (i in 1:50) { X = exp(X); t = t + now(); } if (t == 1) print(t);")[2] >= 50);
}

#[test]
fn a_launch_that_fails_while_memory_is_freed_is_not_forgotten() {
    let Some(_) = support::nvrtc() else { return };
    let mut sandbox = with_mock_driver();
    sandbox.set("MOCK_BYTES", "8");
    sandbox.set("MOCK_ONCE", "1");
    sandbox.set("MOCK_FAIL", "cuLaunchKernel:2:5");
    // The mock has too little memory to keep such a matrix as a spare.
    sandbox
        .write("s.daph", "X = rand(1100, 1000, 3.0, 3.0, 1, 1); for (i in 1:8) X = exp(X); print(as.scalar(X[0, 0]));");
    let finished = sandbox.run("run s.daph --target cuda");
    assert!(finished.stderr.contains("out of memory") && finished.stdout.is_empty(), "{}", finished.stderr);
}

#[test]
fn a_library_launches_itself_with_only_the_driver() {
    let Some(_) = support::nvrtc() else { return };
    let mut sandbox = with_mock_driver();
    sandbox.write(
        "main.c",
        r#"#include <stdio.h>
        #include "copy.h"
        int main(void) {
            _Alignas(16) double x[3] = {1, 0.5}, y[2] = {0};
            int outcome = Copy(x, y);
            printf("%d %g %g %d\n", outcome, y[0], y[1], Copy_on_device(x + 1, y, 0));
        }"#,
    );
    let build = "daphne emit copy.mdh T=f64 I=1 J=2 --format so --arch sm_80 -o copy.so && cc main.c ./copy.so -o main";
    assert_eq!(sandbox.shell(&[], build).code, Some(0));
    sandbox.build_mock("cuda.c", "libcuda.so.1");
    sandbox.set("DAPHNE_NVRTC", sandbox.path(""));
    // It keeps the context and its code.
    for (capability, printed, log) in [
        ("86", "0 1 0.5 -3\n", "cubin 0\nalive 2\n"),
        ("90", "0 1 0.5 -3\n", "ptx 80\nalive 2\n"),
        ("75", "-2 0 0 -3\n", "alive 1\n"),
    ] {
        sandbox.set("MOCK_CAPABILITY", capability);
        assert_eq!((&*sandbox.shell(&[], "./main").stdout, &*take_log(&sandbox)), (printed, log));
    }
    sandbox.set("MOCK_CAPABILITY", "80");
    for (failure, code) in [("cuMemAlloc_v2:2:2", "-1 "), ("cuInit:100:1", "-2 "), ("cuStreamSynchronize:700:1", "-4 ")]
    {
        sandbox.set("MOCK_FAIL", failure);
        assert!(sandbox.shell(&[], "./main").stdout.starts_with(code), "{failure}");
    }
}

#[test]
fn a_missing_or_old_driver_is_named() {
    let mut sandbox = with_mock_driver();
    sandbox.refuse(&format!("run {COPY}:1"), "there is no device cuda:1, only cuda:0 (Mock)");
    sandbox.set("MOCK_VERSION", "11080");
    sandbox.refuse(&format!("run {COPY}"), "the driver is for CUDA 11.8");
    sandbox.build_mock("opencl.c", "libcuda.so");
    sandbox.refuse(&format!("tune {COPY}"), "lacks cuInit");

    // What this machine has decides between "there is no CUDA driver" and "sees no GPU".
    let mut bare = Sandbox::new();
    bare.set("CUDA_VISIBLE_DEVICES", "");
    bare.refuse("run hilbert.mdh T=f32 I=1 J=1 --target cuda", "CUDA driver");
}
