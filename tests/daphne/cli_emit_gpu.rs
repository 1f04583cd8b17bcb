//! `emit` of code for GPUs, on a machine that seems to have none.

use std::fs;

use serde_json::{Value, json};

use crate::support::{self, Sandbox};

const MATMUL: &str = "emit matmul.mdh T=f32 I=70 J=50 K=30";

fn without_devices() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("CUDA_VISIBLE_DEVICES", "");
    sandbox.set("OCL_ICD_VENDORS", sandbox.path(""));
    sandbox
}

fn code_and_launches(sandbox: &Sandbox, name: &str) -> (String, Value) {
    let launches = fs::read(sandbox.path(name).with_extension("json")).unwrap();
    (fs::read_to_string(sandbox.path(name)).unwrap(), serde_json::from_slice(&launches).unwrap())
}

#[test]
fn source_comes_with_its_launches_and_needs_neither_a_device_nor_nvrtc() {
    let mut sandbox = without_devices();
    sandbox.set("DAPHNE_NVRTC", sandbox.path(""));
    for (format, word, option) in [("opencl", "kernel ", "-cl-std=CL1.2"), ("cuda", "__global__", "--fmad=false")] {
        sandbox.succeed(&format!("{MATMUL} --format {format} -o k.txt"));
        let (code, description) = code_and_launches(&sandbox, "k.txt");
        let (arguments, launch) = (&description["arguments"], &description["launches"][0]);
        assert!(code.contains(word) && code.contains(launch["entry"].as_str().unwrap()), "{code}");
        assert_eq!(description["compile_options"][0], option);
        assert_eq!(
            arguments[1],
            json!({"role": "input", "name": "B", "type": "f32", "shape": [30, 50], "strides": [50, 1], "bytes": 6000})
        );
        let roles = Vec::from_iter(arguments.as_array().unwrap().iter().map(|argument| &argument["role"]));
        assert_eq!(roles, ["input", "input", "output", "scratch", "status"]);
        assert!(launch["blocks"].as_u64() > Some(0) && launch["threads"].as_u64() > Some(0), "{launch}");
    }
    sandbox.refuse(&format!("{MATMUL} --format ptx --arch sm_80 -o k.ptx"), "pip install");

    sandbox.write("s.daph", "X = rand(64, 64, 0.0, 1.0, 1, 7);\nprint(aggMax(X @ X));");
    sandbox.succeed("emit s.daph --format cuda -o kernels");
    assert_eq!(code_and_launches(&sandbox, "kernels/kernel1.cu").1["needs_f64"], true);
}

#[test]
fn ptx_is_for_the_architecture_that_is_asked_for() {
    let Some(_) = support::nvrtc() else { return };
    let sandbox = without_devices();
    for arch in ["sm_80", "sm_90"] {
        sandbox.succeed(&format!("{MATMUL} --format ptx --target cuda --arch {arch} -o k.ptx"));
        let (ptx, description) = code_and_launches(&sandbox, "k.ptx");
        assert!(ptx.contains(&format!(".target {arch}\n")) && ptx.contains(".entry launch0"), "{ptx}");
        assert_eq!(description["arch"], arch);
    }
    sandbox.refuse(&format!("{MATMUL} --format ptx --arch sm_11 -o old.ptx"), "does not know sm_11, only");
    assert!(!sandbox.path("old.ptx").exists() && !sandbox.path("old.json").exists());
}

#[test]
fn senseless_combinations_are_refused() {
    let sandbox = without_devices();
    for (options, expected) in [
        ("--format ptx -o k", "needs an --arch"),
        ("--format so --target cuda -o k", "needs an --arch"),
        ("--format ptx --arch ampere -o k", "such as sm_80"),
        ("--format opencl --arch sm_80 -o k", "--arch is for --format cuda, ptx and so"),
        ("--format asm --arch sm_80 -o k", "--arch is for --format cuda, ptx and so"),
        ("--format so --target opencl -o k", "--format so is for --target cpu"),
        ("--format cuda --target opencl -o k", "--format cuda is for --target cuda"),
        ("--format opencl --target cpu -o k", "--format opencl is for --target opencl"),
        ("--format cuda --target cuda:1 --arch sm_80 -o k", "not both"),
        ("--format opencl --target opencl:1 -o k", "OpenCL"),
        ("--format cuda -o k.json", "where the launch description goes"),
        (r#"--format cuda --replay {"stages":[{}]} -o k"#, "--replay is no configuration"),
    ] {
        sandbox.refuse(&format!("{MATMUL} {options}"), expected);
        assert!(!sandbox.path("k").exists() && !sandbox.path("k.json").exists(), "{options}");
    }
}
