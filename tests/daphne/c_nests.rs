//! Kernels that are written as C under `#pragma mdh`, against what the C compiler makes of the same file.

use crate::support::Sandbox;

/// Calls both on equal arrays of small whole numbers: `D(n)` of doubles, `F(n)` of floats and `I(n)` of ints.
const DRIVER: &str = r#"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#define CELLS 2000
static double doubles[2][4][CELLS], results[2];
static float floats[2][4][CELLS];
static int ints[2][4][CELLS], side;
#define D(n) (void *)doubles[side][n]
#define F(n) (void *)floats[side][n]
#define I(n) (void *)ints[side][n]
#include "libk.h"
static void emitted(void) { CALL; }
#define NAME written
#include "k.c"
int main(void) {
    for (int n = 0; n < 4; n++)
        for (int at = 0; at < CELLS; at++) {
            int value = rand() % 19 - 9;
            for (int own = 0; own < 2; own++) doubles[own][n][at] = floats[own][n][at] = ints[own][n][at] = value;
        }
    emitted();
    side = 1;
    CALL;
    int wrong = results[0] != results[1];
    for (int n = 0; n < 4; n++)
        for (int at = 0; at < CELLS; at++) {
            wrong += !(fabs(doubles[0][n][at] - doubles[1][n][at]) < 1e-9) + (ints[0][n][at] != ints[1][n][at]);
            wrong += !(fabs(floats[0][n][at] - floats[1][n][at]) < 1e-4);
        }
    printf("%d wrong", wrong);
}"#;

fn agrees(source: &str, sizes: &str, call: &str) {
    let (sandbox, name) = (Sandbox::new(), call.split('(').next().unwrap().rsplit(' ').next().unwrap());
    sandbox.write("k.c", source);
    sandbox.write("main.c", &DRIVER.replace("CALL", call).replace("NAME", name));
    let script = format!(
        "daphne emit k.c {sizes} --format so -o libk.so; cc -w main.c -L. -lk -lm -o main; LD_LIBRARY_PATH=. ./main"
    );
    let finished = sandbox.shell(&[], &script);
    assert_eq!(finished.stdout, "0 wrong", "{source}\n{}", finished.stderr);
}

#[test]
fn the_nests_of_the_benchmark_give_the_answers_of_c() {
    for (name, sizes, arguments) in [
        ("gemm", "m=13 n=17 depth=9", "13, 17, 9, 1.5, 0.5, D(0), D(1), D(2)"),
        ("atax", "m=19 n=23", "19, 23, D(0), D(1), D(2)"),
        ("syrk", "n=21 depth=10", "21, 10, D(0), D(1)"),
        ("doitgen", "m=3 n=5 p=11", "3, 5, 11, D(0), D(1)"),
        ("jacobi", "steps=3 n=18", "3, 18, D(0), D(1)"),
    ] {
        let source = std::fs::read_to_string(format!("{}/benches/nests/{name}.c", env!("CARGO_MANIFEST_DIR"))).unwrap();
        agrees(&source, sizes, &format!("{name}({arguments})"));
    }
}

#[test]
fn pointers_macros_branches_and_extremes_mean_what_they_do_in_c() {
    for (source, sizes, call) in [
        (
            "#ifndef K\n#define K (2 * 3) // the depth\n#endif\n#define REAL float\ntypedef REAL real;\nstatic const int half = 2;
            void f(size_t m, long n, const real *restrict A, real *B, real *C) {
                size_t i; int j, k; real sum;
                #pragma mdh (++, ++, +:sum) /* a product */
                for (i = 0; i != m; ++i) for (j = n - 1; j >= 0; j -= 1) {
                    sum = 1;
                    for (k = 0; k <= K - 1; k++) sum = sum - A[i * K + k] * B[k * n + j] + k / half;
                    C[i * n + j] = (real)(sum) / 2;
                }
            }",
            "m=7 n=9",
            "f(7, 9, F(0), F(1), F(2))",
        ),
        (
            "#include <math.h>\ndouble f(int n, int bias, double *x, int *counts, float *peaks) {
                double best = -INFINITY, product = 1; int found = 0;
                #pragma mdh (min, ++)
                for (int i = 0; i < n; i++) {
                    double own = x[i] < 3 ? sqrt(x[i]) : x[i] - 20;
                    if (own > best) best = own;
                    if (x[i] != 0 && 7 / (int)x[i] > 1) found++; else if (i % 16 == 0) product *= 2;
                    counts[n - 1 - i] = (counts[n - 1 - i] << 2 ^ bias) % 5 + (i > 0 ? x[i - 1] : -1);
                    for (int j = i; j < n; j++) peaks[j] = fminf(peaks[j], x[i] + 1u);
                }
                return best + found * product;
            }",
            "n=41",
            "results[side] = f(41, 3, D(0), I(0), F(0))",
        ),
        (
            "void f(int n, int t, double A[n][n], double v[30], double *out) {
                double old = v[2], w[n];
                for (int s = 0; s < t; s++)
                #pragma mdh (++)
                    for (int i = 2; i < n; i++) { w[i] = v[i] + old; v[i] = A[i][i]; A[i][i] = w[i]; }
                for (int i = 0; i < n; i++) A[0][i] = -0x10;
                *out = w[3];
            }",
            "n=12 t=4",
            "f(12, 4, D(0), D(1), D(2))",
        ),
        (
            "#include <math.h>\n#ifndef M_PI\n#define M_PI 3.14\n#endif\n#define FAST\n# undef FAST // it is not\n#ifdef FAST
            #define abs(v) 0\n#else\n#define abs(v) ((v) < 0 ? -(v) : (v))\n#endif\n#define SINGLE(x) x##f\n#define LESS(a, b) (a-b)
            #ifdef _OPENMP\n#include <omp.h>\n#endif
            void f(int n, double *x) {
                #pragma mdh (++)
                for (int i = 0; i < n; i++) x[i] = abs(x[i] / 4) * M_PI + SINGLE(0.1) + LESS(1, -i + 2);
            }",
            "n=9",
            "f(9, D(0))",
        ),
        ("void f(int n, float *x) {\n#pragma mdh (++)\nfor (int i = 0; i < n; i++) x[i] += i; }", "n=1..50", "f(37, F(0))"),
    ] {
        agrees(&format!("#include <stddef.h>\n{source}"), sizes, call);
    }
}

#[test]
fn the_function_as_written_serves_other_sizes_and_arrays_that_overlap() {
    let sandbox = Sandbox::new();
    let nest = "#pragma mdh (++)\nfor (int i = 0; i < n; i++) y[i] = cbrt(x[i]);";
    sandbox.write(
        "k.c",
        &format!("#include <math.h>\nstatic inline void roots(int n, double *x, double *y) {{\n{nest} }}"),
    );
    let main = r#"#include <stdio.h>
        #include "k.h"
        int calls;
        double cbrt(double x) { return ++calls; }
        int main(void) {
            double x[9] = {8}, y[9];
            roots(8, x, y); printf("%g %d", y[0], calls);
            roots(7, x, y); printf(" %d", calls);
            roots(8, x, x + 1); printf(" %d", calls);
        }"#;
    sandbox.write("main.c", main);
    let finished =
        sandbox.shell(&[], "daphne emit k.c n=8 --format obj -o k.o; cc main.c k.o -pthread -lm -o main; ./main");
    assert_eq!(finished.stdout, "2 0 7 15", "{}", finished.stderr);
}

#[test]
fn no_cell_past_the_last_that_c_would_reach_is_touched() {
    let main = r#"#include <stdio.h>
        #include <sys/mman.h>
        #include "libk.h"
        int calls;
        double cbrt(double x) { calls++; return 2; }
        static double *before_a_guard(int cells) {
            char *pages = mmap(0, 2 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(pages + (1 << 16), 1 << 16, PROT_NONE);
            return (double *)(pages + (1 << 16)) - cells;
        }
        int main(void) {
            double *x = before_a_guard(CELLS), *y = before_a_guard(CELLS), total = 0;
            for (int at = 0; at < CELLS; at++) x[at] = 8;
            f(8, 4, x, y);
            for (int at = 0; at < CELLS; at++) total += y[at];
            printf("%g %d", total, calls);
        }"#;
    for (inner, cells, expected) in [("j = 0; j < m - 1", 31, "48 0"), ("j = i; j < m", 16, "20 10")] {
        let (sandbox, nest) = (
            Sandbox::new(),
            format!("for (int i = 0; i < n; i++) for (int {inner}; j++) y[i * m + j] = cbrt(x[i * m + j]);"),
        );
        sandbox.write(
            "k.c",
            &format!(
                "#include <math.h>\nvoid f(int n, int m, double *x, double *y) {{\n#pragma mdh (++, ++)\n{nest} }}"
            ),
        );
        sandbox.write("main.c", main);
        let script = format!(
            "daphne emit k.c n=8 m=4 --format so -o libk.so; cc -DCELLS={cells} main.c -L. -lk -o main; LD_LIBRARY_PATH=. ./main"
        );
        let finished = sandbox.shell(&[], &script);
        assert_eq!(finished.stdout, expected, "{}", finished.stderr);
    }
}

#[test]
fn a_name_that_the_c_compiler_may_read_otherwise_is_refused() {
    let sandbox = Sandbox::new();
    for (before, statement, cause) in [
        ("#define sin cos", "y[i] = sin(i);", "`sin` is the file's own"),
        ("static double sin(double x) { return x; }", "y[i] = sin(i);", "`sin` is the file's own"),
        ("#ifdef __linux__\n#define K 1\n#endif", "y[i] = 1;", "daphne cannot tell"),
        ("#include <stdio.h>\n#ifndef EOF\n#define EOF 1\n#endif", "y[i] = EOF;", "a header defines EOF"),
        ("#define K 1\nvoid g(void) {\n#undef K\n#define K 2\n}", "y[i] = K;", "this changes a macro"),
        ("#define K 1 + 1", "y[i] = 2 * K;", "in parentheses"),
        ("#define K(x) K(x x)", "y[i] = K(1);", "no single value"),
        ("", "if ((unsigned)i > (unsigned)y[0]) y[0] = i;", "does not combine them"),
    ] {
        sandbox.write(
            "k.c",
            &format!(
                "{before}\nvoid f(int n, int y[n]) {{\n#pragma mdh (++)\nfor (int i = 0; i < n; i++) {statement} }}"
            ),
        );
        sandbox.refuse("emit k.c n=9 --format so -o k.so", cause);
    }
}

#[test]
fn a_c_file_is_tuned_run_and_imported_as_any_kernel() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "k.c",
        "void add(int n, double x[n], double y[n]) {\n#pragma mdh (++)\nfor (int i = 0; i < n; i++) y[i] += x[i]; }",
    );
    assert_eq!(sandbox.json("tune k.c n=100 --trials 2")["kernels"][0]["name"], "add");
    sandbox.write(
        "a.daph",
        r#"import "k.c"; print(sum(add(y=[1.0, 2.0], x=[10.0, 20.0]))); write(as.tensor([1.0, 2.0])[, 0], "v.npz:v");"#,
    );
    assert_eq!(sandbox.succeed("run a.daph").stdout, "33\n");
    assert_eq!(sandbox.succeed("run k.c --in x=v.npz --in y=v.npz:v").stdout, "y: f64[2]\n2 4\n");
}

#[test]
fn what_is_no_homomorphism_is_refused_at_its_place() {
    let sandbox = Sandbox::new();
    for (operators, nest, cause, column) in [
        ("++", "for (int i = 0; i < n; i++) y[i] = x[i * i];", "this is not affine", 38),
        ("++", "for (int i = 0; i < n; i++) y[i] = x[(int)x[i]];", "this is not affine", 43),
        ("++", "for (int i = 0; i < n; i += 2) y[i] = 1;", "this loop is not affine", 1),
        ("++", "for (int i = 0; i < n; i++) y[i] = 1, i++;", "this is no assignment", 29),
        ("++", "for (int i = 1; i < n; i++) y[i] = y[i - 1];", "`y` may carry a value", 36),
        ("++", "for (int i = 1; i < n; i++) { y[i] = x[i - 1]; x[i] = 1; }", "`x` may carry a value", 38),
        ("+", "for (int i = 0; i < n; i++) { s += x[i]; y[i] = s; }", "`s` may carry a value", 49),
        ("+", "for (int i = 0; i < n; i++) { s += x[i]; s *= 2; }", "`s` may carry a value", 42),
        ("++", "for (int i = 0; i < n; i++) s = x[i]; y[0] = s;", "an earlier iteration has left", 46),
        ("+", "for (int i = 0; i < n; i++) y[0] = x[i];", "does not combine them", 29),
        ("++", "for (int i = 0; i < n; i++) { if (x[i]) break; }", "loops that run to their end", 41),
        ("++", "for (int i = 0; i < n; i++) y[i] = g(x[i]);", "`g` is not among the functions", 36),
        ("++", "for (int i = 0; i < n; i++) y[i] = x[i + 1];", "x", 29),
        ("++", "for (int i = 0; i < n; i++) y[i] = x[i] }", "this is not C", 1),
    ] {
        sandbox.write(
            "k.c",
            &format!("void f(int n, double x[n], double y[n]) {{ double s = 0;\n#pragma mdh ({operators})\n{nest}\n}}"),
        );
        sandbox.refuse("emit k.c n=9 --format llvm -o k.ll", cause);
        sandbox.refuse("emit k.c n=9 --format llvm -o k.ll", &format!("k.c:3:{column}"));
    }
    for (body, cause) in [
        ("#pragma mdh (++)\nfor (int i = 0; i < n; i++) y[0] += i;", "combines with (+)"),
        ("#pragma mdh (-)\nfor (int i = 0; i < n; i++) y[0] -= i;", "must name one of"),
        ("#pragma mdh (++)\ny[0] = 1;", "a `for` loop must follow this"),
        ("/*\n#pragma mdh (++)\n*/ for (int i = 0; i < n; i++) y[i] = 1;", "no function here has a `#pragma mdh`"),
        ("#pragma mdh (++)\nfor (int i = 0; i < n; i++) if (i + 1 < n) y[i + 1] = 1;", "do not tell its extent"),
        (
            &format!("#pragma mdh (++)\nfor (int i = 0; i < n; i++) y[i] = {}1;", "- ".repeat(100_000)),
            "nested 100 deep",
        ),
    ] {
        sandbox.write("k.c", &format!("void f(int n, double *y) {{\n{body}\n}}"));
        sandbox.refuse("emit k.c n=9 --format llvm -o k.ll", cause);
    }
}
