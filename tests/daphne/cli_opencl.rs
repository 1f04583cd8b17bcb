//! `--target opencl` through the real binary, and what it says when a part of OpenCL is missing.

use std::process::Command;

use crate::support::{self, DAPHNE, Finished, Sandbox};

const HILBERT: &str = "hilbert.mdh T=f64 I=1 J=2";
const HILBERT_PRINTED: &str = "H: f64[1, 2]\n1 0.5\n";

#[test]
fn a_winner_belongs_to_its_device_whatever_the_threads() {
    let Some(_) = support::opencl() else { return };
    let sandbox = Sandbox::new();
    sandbox.write(
        "sums.mdh",
        "Sums<T | I, K> := out_view(S: (i,k) -> (2*i)) o md_hom<I, K>(id, (++, +)) o inp_view((i,k) -> index(k))",
    );
    let sums = "sums.mdh T=si64 I=2 K=1001";
    let report = sandbox.json(&format!("tune {sums} --target opencl --trials 3 --threads 1"));
    let kernel = &report["kernels"][0];
    assert_eq!((&report["target"], &kernel["trials"], &kernel["rejected"]), (&"opencl:0".into(), &3.into(), &0.into()));
    assert!(kernel["best_s"].as_f64() > Some(0.0), "{report}");

    let Finished { stdout, stderr, .. } = sandbox.succeed(&format!("run {sums} --target opencl:0 --threads 2 -v"));
    assert_eq!(stdout, "S: si64[3]\n500500 0 500500\n");
    assert!(stderr.starts_with("hit") && stderr.contains("on opencl:0 (stored code)"), "{stderr}");
    assert!(sandbox.succeed(&format!("run {sums} -v")).stderr.contains("another CPU or device"));
    assert!(sandbox.succeed(&format!("emit {sums} --format opencl -o k.cl -v")).stderr.starts_with("hit"));
    assert!(sandbox.succeed("db list").stdout.contains("  opencl  -  "));
    assert!(sandbox.succeed("db show Sums").stdout.contains("threads("));

    let replay = format!("run {sums} --time --replay {}", kernel["config"]);
    let timed = sandbox.succeed(&format!("{replay} --target opencl"));
    let seconds: f64 = timed.stderr.strip_suffix(" s a call\n").unwrap().parse().unwrap();
    assert!(seconds > 0.0 && timed.stdout == stdout, "{timed:?}");
    sandbox.refuse(&replay, "--replay is no configuration");
}

#[test]
fn a_script_keeps_its_data_on_the_device_and_frees_it() {
    let Some(_) = support::opencl() else { return };
    let sandbox = Sandbox::new();
    sandbox.write(
        "loop.daph",
        "X = rand(256, 256, 1, 9, 1, 7); Y = X; small = [1, 2];
         for (i in 1:$n) { Y = t(Y) + X; small = small * 2; }
         print(sum(Y)); print(sum(small));
         if ($keep) writeMatrix(Y, $file);",
    );
    let run = |iterations: u32, keep: bool| {
        let line = |file: &str| format!("run loop.daph n={iterations} keep={keep} file=\"{file}.csv\"");
        let Finished { stdout, stderr, .. } = sandbox.succeed(&format!("{} --target opencl -v", line("device")));
        assert_eq!(stdout, sandbox.succeed(&line("host")).stdout);
        let said =
            |start: &str, place: &str| stderr.lines().any(|line| line.starts_with(start) && line.contains(place));
        assert!(said("default   add", "on opencl:0") && said("evaluator multiply", "on the host"), "{stderr}");
        let summary = stderr.lines().last().unwrap().split(' ');
        <[usize; 5]>::try_from(Vec::from_iter(summary.filter_map(|word| word.parse().ok()))).unwrap()
    };
    let matrix = 256 * 256 * 8;
    let [calls, uploaded, downloaded, peak, launches] = run(40, false);
    assert_eq!([calls, uploaded, downloaded, launches], [41, matrix, 8, 42]);
    assert!(peak < 4 * matrix, "{peak}");

    assert_eq!(run(3, true)[..3], [4, matrix, matrix + 8]);
    let [device, host] = ["device.csv", "host.csv"].map(|file| std::fs::read(sandbox.path(file)).unwrap());
    assert!(device == host);
}

#[test]
fn a_script_is_tuned_on_the_device_and_fails_there_at_its_line() {
    let Some(_) = support::opencl() else { return };
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", "X = rand(300, 300, 1, 9, 1, 7);\nprint(sum(90 / (X - $k)) > 0);");
    let report = sandbox.json("tune s.daph k=0 --target opencl --trials 2");
    assert_eq!((&report["kernels"][0]["trials"], &report["kernels"][0]["rejected"]), (&2.into(), &0.into()));
    assert!(sandbox.succeed("run s.daph k=0 --target opencl -v").stderr.starts_with("hit"));
    sandbox.refuse("run s.daph k=5 --target opencl", "s.daph:2");
}

#[test]
fn oclgrind_takes_the_place_of_the_loader_and_its_binaries_are_stored() {
    let Some(oclgrind) = support::program("oclgrind") else { return };
    let sandbox = Sandbox::new();
    let under_oclgrind = |line: &str| {
        let mut command = Command::new(&oclgrind);
        command.arg(DAPHNE).args(line.split(' ')).current_dir(sandbox.path("")).env("DAPHNE_DB", "tuning.db");
        Finished::from(command.output().unwrap())
    };
    assert!(under_oclgrind("devices").stdout.contains("Oclgrind"));
    for how in ["compiled)\n", "stored code)\n"] {
        let finished = under_oclgrind(&format!("run {HILBERT} --target opencl -v"));
        assert!(finished.stdout == HILBERT_PRINTED && finished.stderr.ends_with(how), "{finished:?}");
    }
}

#[test]
fn a_missing_loader_or_platform_is_named_and_leaves_the_cpu_alone() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CUDA_VISIBLE_DEVICES", "");
    sandbox.set("OCL_ICD_VENDORS", sandbox.path(""));
    sandbox.refuse(&format!("tune {HILBERT} --target opencl"), "pocl-opencl-icd");
    assert!(!sandbox.path("tuning.db").exists());

    sandbox.set("LD_LIBRARY_PATH", sandbox.path(""));
    sandbox.write("libOpenCL.so.1", "");
    sandbox.refuse(&format!("run {HILBERT} --target opencl"), "install ocl-icd-libopencl1");
    sandbox.build_mock("cuda.c", "libOpenCL.so.1");
    sandbox.refuse(&format!("run {HILBERT} --target opencl"), "lacks clGetPlatformIDs");
    let devices = sandbox.json("devices");
    let states =
        devices["devices"].as_array().unwrap().iter().map(|one| format!("{} {}", one["target"], one["available"]));
    assert_eq!(Vec::from_iter(states)[..3], [r#""cpu" true"#, r#""opencl" false"#, r#""cuda" false"#]);

    sandbox.set("LD_DEBUG", "files");
    let Finished { stdout, stderr, .. } = sandbox.succeed(&format!("run {HILBERT}"));
    assert!(stdout == HILBERT_PRINTED && stderr.contains("libc.so"), "{stderr}");
    assert!(!["libOpenCL", "libcuda", "libnvrtc"].iter().any(|library| stderr.contains(library)), "{stderr}");
}

#[test]
fn what_a_device_lacks_is_named() {
    let Some(_) = support::opencl() else { return };
    let mut sandbox = Sandbox::new();
    sandbox.write("s.daph", "print(1);\nprint(sum(rand(300, 300, 0.0, 1.0, 1, 7)));");
    sandbox.refuse("run s.daph --target opencl:99", "there is no device opencl:99, only opencl:0");
    sandbox.refuse("run hilbert.mdh T=f32 I=1000000 J=1000000 --target opencl", "the device is out of memory");

    sandbox.set("LD_PRELOAD", sandbox.build_mock("opencl.c", "mock.so"));
    sandbox.set("MOCK_NO_F64", "1");
    assert!(sandbox.succeed("devices").stdout.contains("no f64"));
    for command in ["run", "tune"] {
        sandbox.refuse(&format!("{command} {HILBERT} --target opencl"), "has no f64: compute in f32");
    }
    sandbox.refuse("tune s.daph --target opencl", "has no f64: compute in f32");
    sandbox.succeed("run hilbert.mdh T=f32 I=1 J=1 --out H=a.npy");
    let in_f32 = "run matmul.mdh --in A=a.npy --in B=a.npy --target opencl";
    assert_eq!(sandbox.succeed(in_f32).stdout, "C: f32[1, 1]\n1\n");
    let [floats, constant_bytes, argument_bytes] = ["0x101B", "0x1020", "0x1017"];
    sandbox.set("MOCK_ZERO", floats);
    assert!(sandbox.succeed("devices").stdout.contains("inexact f32"));
    sandbox.set("MOCK_ZERO", argument_bytes);
    sandbox.refuse(in_f32, "the kernel's arguments take 40 bytes, and opencl:0 allows 0");
    sandbox.set("MOCK_ZERO", constant_bytes);
    sandbox.refuse("tune blur.mdh T=f32 H=9 W=9 --target opencl", "the kernel's constants take");
    sandbox.set("MOCK_NO_REGISTERS", "1");
    sandbox.refuse(in_f32, "cannot run blocks of");
    sandbox.set("MOCK_FAULT", "1");
    sandbox.refuse(in_f32, "the device failed");
}
