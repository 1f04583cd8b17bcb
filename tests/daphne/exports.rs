//! Exported kernels, called from C.

use std::fs;
use std::process::Command;

use crate::support::{Finished, Sandbox};

const QUOTIENTS: &str = "fn divide(a, b) = a / b;
    Quotients<T | N> :=
      out_view( Sum: (i) -> () ) o md_hom<N>( divide, (+) ) o inp_view( A: (i) -> (i), B: (i) -> (i) )";

/// What the program prints that `cc` makes of `arguments`.
#[track_caller]
fn build_and_run(sandbox: &Sandbox, arguments: &str) -> String {
    let run = |command: &mut Command| {
        let finished = Finished::from(command.current_dir(sandbox.path("")).output().unwrap());
        assert_eq!(finished.code, Some(0), "{command:?}\n{}", finished.stderr);
        finished.stdout
    };
    run(Command::new("cc").args(arguments.split(' ')).args(["-O1", "-Wall", "-Werror", "-pthread", "-lm", "-omain"]));
    run(Command::new(sandbox.path("main")).env("LD_LIBRARY_PATH", "."))
}

#[test]
fn threads_and_forked_children_get_right_results_in_misaligned_buffers() {
    let sandbox = Sandbox::new();
    sandbox.write("quotients.mdh", QUOTIENTS);
    sandbox.write("callers.c", include_str!("exports/callers.c"));
    sandbox.succeed("emit matmul.mdh T=f32 I=131 J=257 K=127 --threads 3 --format so -o libmatmul.so");
    sandbox.succeed("emit quotients.mdh T=si32 N=300007 --threads 3 --format obj -o quotients.o");
    let printed = build_and_run(&sandbox, "-DI=131 -DJ=257 -DK=127 -DN=300007 callers.c quotients.o -L. -lmatmul");
    assert_eq!(printed, "threads 80, children 20 and 20\n");
}

#[test]
fn a_cpu_that_lacks_an_instruction_set_is_refused() {
    let sandbox = Sandbox::new();
    let inputs: Vec<_> = (0..8).map(|number| format!("X{number}: (i) -> (i)")).collect();
    let views = format!("out_view( P: (i) -> (i) ) o md_hom<1>( *, (++) ) o inp_view( {} )", inputs.join(", "));
    // Some of its nine arguments are passed on the stack.
    sandbox.write("product.mdh", &format!("Product<T |> := {views}"));
    sandbox.write(
        "main.c",
        r#"#include <stdio.h>
        int Product(int *, int *, int *, int *, int *, int *, int *, int *, int *);
        int main(void) {
            int x[] = {1, 2, 3, 4, 5, 6, 7, 8}, p = 0;
            for (int call = 0; call < 2; call++)
                printf("%d ", Product(x, x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7, &p));
            printf("%d", p);
        }"#,
    );
    sandbox.succeed("emit product.mdh T=si32 --format asm -o product.s");
    assert_eq!(build_and_run(&sandbox, "main.c product.s"), "0 0 40320");

    let assembly = fs::read_to_string(sandbox.path("product.s")).unwrap();
    sandbox.write("product.s", &assembly.replace("\tcpuid", "\txorl %ecx, %ecx"));
    assert_eq!(build_and_run(&sandbox, "main.c product.s"), "-2 -2 0");
}

#[test]
fn an_export_neither_uses_nor_asks_for_what_only_amd_has() {
    let sandbox = Sandbox::new();
    sandbox.succeed("emit matmul.mdh T=f32 I=8 J=8 K=8 --format llvm -o k.ll");
    let text = fs::read_to_string(sandbox.path("k.ll")).unwrap();
    let lists: Vec<_> =
        text.split(r#""target-features"=""#).skip(1).filter_map(|rest| rest.split('"').next()).collect();
    // The last mention of a feature decides. The C library's functions are declared for the plainest CPU.
    let lacks_it = |list: &&str| list.ends_with(",-sse4a") || !list.contains("sse3");
    assert!(!lists.is_empty() && lists.iter().all(lacks_it), "{lists:?}");

    let (_, extended_leaf) = text.split_once("0x80000001").unwrap();
    let mask = extended_leaf.split("andl $$0x").nth(1).and_then(|rest| rest.split(',').next()).unwrap();
    const SSE4A: u32 = 1 << 6;
    assert_eq!(u32::from_str_radix(mask, 16).unwrap() & SSE4A, 0);
}

#[test]
fn the_header_tells_the_two_refusals_apart() {
    let sandbox = Sandbox::new();
    sandbox.succeed("emit matmul.mdh T=f32 I=8 J=8 K=8 --format obj -o k.o");
    let header = fs::read_to_string(sandbox.path("k.h")).unwrap();
    assert!(header.contains("-1 if there is too little memory") && header.contains("-2 if this CPU"), "{header}");
}

#[test]
fn a_named_cpu_decides_the_vectors_and_the_header() {
    let sandbox = Sandbox::new();
    for (name, machine, instruction) in [
        ("x86-64-v2", "16 vector registers of 128 bits, L1 32 KiB, L2 256 KiB", "\tmulps"),
        ("haswell", "16 vector registers of 256 bits, L1 32 KiB, L2 256 KiB", "\tvfmadd"),
        ("znver4", "32 vector registers of 512 bits, L1 32 KiB, L2 1024 KiB", "%zmm"),
        ("apple-m1", "32 vector registers of 128 bits, L1 128 KiB", "\tfmla"),
    ] {
        let emit = format!("emit matmul.mdh T=f32 I=64 J=64 K=64 --cpu {name}");
        let said = sandbox.succeed(&format!("{emit} --format asm -o k.s -v")).stderr;
        assert!(said.contains(machine) && said.lines().count() == 1, "{said}");
        assert!(fs::read_to_string(sandbox.path("k.s")).unwrap().contains(instruction), "{name}");
        sandbox.succeed(&format!("{emit} --format obj -o k.o"));
        assert!(fs::read_to_string(sandbox.path("k.h")).unwrap().contains(&format!("on: {name} */")));
    }
}

#[test]
fn a_cpu_that_cannot_be_emitted_for_is_refused() {
    let mut sandbox = Sandbox::new();
    sandbox.set("PATH", "");
    let emit = "emit matmul.mdh T=f32 I=8 J=8 K=8 -o k.out";
    sandbox.refuse(&format!("{emit} --format obj --cpu hasswell"), "did you mean haswell");
    sandbox.refuse(&format!("{emit} --format obj --cpu 6502"), "such as x86-64-v3");
    sandbox.refuse(&format!("{emit} --format obj --cpu pentium3"), "32-bit");
    sandbox.refuse(&format!("{emit} --format cuda --cpu haswell"), "--cpu is for the formats of a CPU");
    sandbox.refuse(&format!("{emit} --format so --cpu neoverse-n1"), "or use --format obj");
    assert!(!sandbox.path("k.out").exists());
}

#[test]
fn a_library_takes_constants_once_and_sizes_in_each_call() {
    let sandbox = Sandbox::new();
    sandbox.write("callers.c", include_str!("exports/batches.c"));
    sandbox.succeed("emit matmul.mdh T=f32 I=1..100 J=70 K=33 --bind B --threads 2 --format so -o libmatmul.so");
    assert!(sandbox.read("libmatmul.h").contains("int MatMul(void *constants, const float *A, float *C, int64_t I);"));
    assert_eq!(build_and_run(&sandbox, "callers.c -L. -lmatmul"), "0 wrong, refused with -3 -3 -3\n");
    sandbox.refuse("emit matmul.mdh T=f32 I=1..9 J=7 K=3 --bind A --format so -o k.so", "its shape is left open");
}
