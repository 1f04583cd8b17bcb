//! What `.mdh` files mean, and how their mistakes are reported.

mod forms;

use frontend::kernel::{self, Input, Instance};
use frontend::{Diagnostics, Source};
use mdh::ScalarType::{F32, F64};
use mdh::{Cells, Scalar, reference};

const CONVOLUTION: &str = "Conv<T | P, R, S> :=
    out_view( O: (p,r) -> (p) ) o md_hom<P, R>( *, (++, +) ) o inp_view( I: (p,r) -> (S*p + r), F: (p,r) -> (r) )";

fn kernel(functions: &str, outputs: &str, homomorphism: &str, inputs: &str) -> String {
    format!("{functions}\nK<T | N> :=\n out_view( {outputs} ) o\n md_hom{homomorphism} o\n inp_view( {inputs} )")
}

/// `body` is a function of `a` and `b`, which are read from the same vector in both directions.
fn pointwise(body: &str) -> String {
    kernel(&format!("fn f(a, b) = {body};"), "O: (i) -> (i)", "<N>( f, (++) )", "I: (i) -> (i), (i) -> (N-1-i)")
}

fn instantiate(text: &str, pairs: &str, inputs: &[Input]) -> Result<Instance, Diagnostics> {
    let file = kernel::parse(&Source::new("k.mdh", text))?;
    let mut arguments = file.arguments(pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap()))?;
    file.infer(&mut arguments, inputs)?;
    file.instantiate(&arguments)
}

/// The outputs as text, or the failed check and its place. Every input holds 3, 0, 4, 1, 5, 2, 6, 3, ….
fn evaluate(text: &str, pairs: &str) -> String {
    let Instance { kernel, checks, .. } = instantiate(text, pairs, &[]).unwrap_or_else(|error| panic!("{error}"));
    let value = |index: usize| Scalar::Si64((3 + 4 * index as i64) % 7);
    let encode = |(_, buffer): (_, &mdh::Buffer)| {
        Cells::encode((0..buffer.cells(&[])).map(|index| value(index).cast(buffer.ty)))
    };
    let bytes: Vec<_> = kernel.inputs().map(encode).collect();
    let inputs: Vec<_> =
        kernel.inputs().zip(&bytes).map(|((_, buffer), bytes)| Cells { ty: buffer.ty, bytes }).collect();
    let expected = reference::run(&kernel, &[], &inputs);
    if let Some(check) = expected.failure {
        return format!("{} at {}", checks[check].message, &text[checks[check].span.range()]);
    }
    let show =
        |cell: &reference::Cell| if cell.is_exact() { cell.to_string() } else { format!("{:.3}", cell.high.to_f64()) };
    let output = |number| expected.cells(number).iter().map(show).collect::<Vec<_>>().join(" ");
    (0..kernel.outputs().count()).map(output).collect::<Vec<_>>().join(" | ")
}

/// Asserts the text that the mistake points at, and part of what is said about it.
#[track_caller]
fn assert_refused(text: &str, pairs: &str, inputs: &[Input], culprit: &str, message: &str) {
    let error = instantiate(text, pairs, inputs).err().unwrap_or_else(|| panic!("accepted: {text}"));
    assert!(text[error.list()[0].span.range()].starts_with(culprit) && error.to_string().contains(message), "{error}");
}

#[test]
fn expressions_take_the_types_that_they_meet() {
    for (body, ty, expected) in [
        ("(a + b) / 2", "f32", "2 2 2 2"),
        ("a / 2", "si32", "1 0 2 0"),
        ("a * (1 / 2)", "f64", "1.5 0 2 0.5"),
        ("a * 100", "ui8", "44 0 144 100"),
        ("(a > b) * 0.5 + (a == 0 || b == 0)", "f32", "0.5 1 1.5 0"),
        ("as.f32(a) * 0.75", "si32", "2 0 3 0"),
        ("a * 0.5f", "si32", "1 0 2 0"),
        ("a == N - 1 ? -1 : N", "si8", "-1 4 4 4"),
        ("b != 0 ? a / b : -1", "si64", "3 0 -1 0"),
        ("b != 0 && a % b == 0", "si32", "1 1 0 0"),
        ("a / b", "si32", "integer division by zero at a / b"),
        ("b > 0 ? 0 : mod(a, b)", "ui64", "integer division by zero at mod(a, b)"),
        ("isNan(sqrt(a - 1)) + sign(b - 1) * 10", "f64", "0 11 -10 10"),
        ("log(a + 4, 2) + exp(0 * b)", "f64", "3.807 3.000 4.000 3.322"),
        ("max(a, b) ^ 2 - floor(min(a, 2))", "si32", "7 16 14 8"),
    ] {
        assert_eq!(evaluate(&pointwise(body), &format!("T={ty} N=4")), expected, "{body}");
    }
}

#[test]
fn views_and_operators_compute_what_they_say() {
    let first_best = "fn best(v1, i1, v2, i2) = (max(v1, v2), v2 > v1 ? i2 : i1);";
    let helpers = "fn half(x) = x / 2; fn both(x) = (x, half(x)); fn f(x) = both(x + N);";
    let (vector, matrix) = ("I: (i) -> (i)", "I: (i,j) -> (i,j)");
    for (text, expected) in [
        (kernel("", "O: (i) -> ()", "<N>( *, (+) )", "X: (i) -> (i), Y<si8>: (i) -> (i)"), "25"),
        (kernel("", "O: (i) -> (N-1-i)", "<N>( id, (scan(+)) )", vector), "7 3 3"),
        (kernel("", "O: (i,j) -> (i)", "<2, N>( id, (scan(+), max) )", matrix), "4 9"),
        (kernel("", "O: (i,j) -> ()", "<2, N>( id, (min, +) )", matrix), "7"),
        (kernel("", "O: (i,j) -> (j,i)", "<2, 2>( id, (++, ++) )", "I[2, N]: (i,j) -> (i,j)"), "3 1 0 5"),
        (
            kernel("", "O: (i,j) -> (2*i + 3*j)", "<N, 2>( id, (++, ++) )", "(i,j) -> index(10*i + j)"),
            "0 10 1 20 11 21",
        ),
        (
            kernel(first_best, "_, At<si32>: (i) -> ()", "<2*N + 9>( id, (best) )", "I: (i) -> (i), (i) -> index(i)"),
            "6",
        ),
        (kernel("", "A: (i) -> (), B: (i) -> ()", "<N>( id, (max) )", "I: (i) -> (i), (i) -> (i + N)"), "4 | 5"),
        (kernel(helpers, "A<si32>: (i) -> (), B<si32>: (i) -> ()", "<N>( f, (+) )", vector), "16 | 7"),
        (
            kernel("", "O: (i,r) -> (i)", "<2, 3>( *, (++, +) )", "I: (i,r) -> (i+r), F = [1, 2, -1/2]: (i,r) -> (r)"),
            "1.000 7.500",
        ),
        (kernel("", "O: (i,j) -> (j)", "<2, 2>( id, (+, ++) )", "F<si8>= [[1, 2], [N, 4]]: (i,j) -> (i,j)"), "4 6"),
        (kernel("", "O: (i) -> (i)", "<2>( id, (++) )", "F[2, 2] = [1, 2, 3, 4]: (i) -> (i,i)"), "1 4"),
        (
            "/* c */ K<T|N> := out_view(N: (i) ↦ (i)) ∘ md_hom<N>(*, (++)) ∘ inp_view(s: (i) ↦ (), x: (i) ↦ (i)) # c"
                .into(),
            "9 0 12",
        ),
    ] {
        assert_eq!(evaluate(&text, "T=f32 N=3"), expected, "{text}");
    }
    assert_eq!(
        evaluate("K<N> := out_view(O<ui8>: (i) -> (i)) o md_hom<N>(id, (++)) o inp_view((i) -> index(i))", "N=2"),
        "0 1"
    );
}

#[test]
fn a_product_is_as_wide_as_its_output() {
    let product = |output, inputs| {
        evaluate(&kernel("", &format!("O<{output}>: (i) -> ()"), "<N>( *, (+) )", inputs), "T=si8 N=2")
    };
    assert_eq!(product("si32", "A = [100, -128]: (i) -> (i), (i) -> (i)"), "26384");
    assert_eq!(product("si32", "A = [-1, -2]: (i) -> (i), B<ui8> = [200, 255]: (i) -> (i)"), "-710");
    assert_eq!(product("si8", "A<f32> = [0.5, 1.5]: (i) -> (i), B = [4, 2]: (i) -> (i)"), "5");
}

#[test]
fn mistakes_in_functions_are_located() {
    let doubling: String = (1..40).map(|n| format!("fn f{n}(x) = f{0}(x) + f{0}(x + 1);\n", n - 1)).collect();
    let chain: String = (1..900).map(|n| format!("fn f{n}(x) = f{}(x);\n", n - 1)).collect();
    for (text, culprit, message) in [
        (pointwise("a * 0.5"), "0.5", "0.5 is not a whole number, but here it takes the type ui8"),
        (pointwise("a / 2.0"), "a / 2.0", "divides in ui8"),
        (pointwise("a < 256"), "256", "256 is out of range"),
        (pointwise("a * -1"), "-1", "-1 is out of range"),
        (pointwise("as.f32(a) + 1e39"), "1e39", "out of range"),
        (pointwise("a + bb"), "bb", "did you mean `b`?"),
        (pointwise("sqr(a)"), "sqr", "did you mean `sqrt`?"),
        (pointwise("f(a, b)"), "f", "only earlier ones"),
        (pointwise("min(a)"), "min(a)", "takes 2 arguments"),
        (pointwise("as.int(a)"), "int", "neither a type nor a type parameter"),
        (pointwise("(a, b)"), "f", "gives 2 values, but `out_view` lists 1"),
        (pointwise("a @ b"), "a @ b", "single numbers only"),
        (format!("fn f0(x) = x;\n{doubling}{}", pointwise("f39(a)")), "", "at most 16384 operations"),
        (format!("fn f0(x) = x;\n{chain}{}", pointwise("f899(a)")), "", "nested 256 deep"),
    ] {
        assert_refused(&text, "T=ui8 N=4", &[], culprit, message);
    }
}

#[test]
fn mistakes_in_views_are_located() {
    let reading = |inputs| kernel("", "O: (i,j) -> (i)", "<N, N>( id, (++, +) )", inputs);
    let writing = |outputs| kernel("", outputs, "<N, N, 2>( id, (++, ++, +) )", "I: (i,j,k) -> (i)");
    let combining = |homomorphism: &str| kernel("fn g(a) = a;", "O: (i) -> ()", homomorphism, "I: (i) -> (i)");
    for (text, culprit, message) in [
        (reading("I: (i,j) -> (i - j)"), "(i,j) -> (i - j)", "accessed at -3, below zero"),
        (reading("I[N]: (i,j) -> (i + 1)"), "(i,j) -> (i + 1)", "accessed at 4, but its size is 4"),
        (reading("I: (i,j) -> (i * j)"), "i * j", "not affine"),
        (reading("I: (i,j) -> (k)"), "k", "not an index or an integer parameter"),
        (reading("I: (i) -> (i)"), "(i) -> (i)", "takes 1 index, but `md_hom` has 2 dimensions"),
        (reading("I: (i,i) -> (i)"), "i", "already called `i`"),
        (reading("I: (i,j) -> (i), (i,j) -> (i,j)"), "(i,j) -> (i,j)", "`I` has 1 axis"),
        (reading("O: (i,j) -> (i)"), "O", "another buffer"),
        (reading("F = [1, 2]: (i,j) -> (j)"), "(i,j) -> (j)", "its size is 2"),
        (reading("F[N] = [1, 2]: (i,j) -> (j)"), "[1, 2]", "have the shape [2], but `F` has [4]"),
        (reading("F = [[1, 2], [3]]: (i,j) -> (0,0)"), "[3]", "shape of the first item"),
        (reading("I[2^40, 2^40]: (i,j) -> (i,j)"), "I", "too large"),
        (reading("I: (i,j) -> (2^64 * i)"), "2^64", "too large"),
        (writing("O: (i,j,k) -> (i + j)"), "(i,j,k) -> (i + j)", "write the same cell of `O`"),
        (writing("O: (i,j,k) -> (i)"), "(i,j,k) -> (i)", "the points (0, 0, 0) and (0, 1, 0)"),
        (writing("O: (i,j,k) -> (i, j, k)"), "k", "cannot use `k`, whose dimension is reduced by `+`"),
        (writing("_"), "out_view", "writes no buffer"),
        (combining("<N - 4>( id, (+) )"), "N - 4", "this is 0, but it must be at least 1"),
        (combining("<N>( id, (+, +) )"), "(+, +)", "2 combine operators for 1 dimension"),
        (combining("<N>( id, (g) )"), "g", "takes 1 argument"),
        (combining("<N>( id, (-) )"), "-", "expected a combine operator"),
        (combining(&format!("<{}>( id, (+) )", ["N"; 17].join(","))), "md_hom", "at most 16 dimensions"),
    ] {
        assert_refused(&text, "T=f32 N=4", &[], culprit, message);
    }
}

#[test]
fn parameters_follow_from_inputs_or_are_asked_for() {
    let input = |name, ty, shape| Input { name, ty, shape };
    let fitting = [input("I", F32, &[11]), input("F", F32, &[3])];
    let extents = |text, pairs| instantiate(text, pairs, &fitting).unwrap().kernel.stages[0].extents_at(&[]);
    assert_eq!(extents(CONVOLUTION, "S=2"), [5, 3]);
    assert_eq!(extents(CONVOLUTION, "P=3"), [3, 3]);
    let by_input_length = CONVOLUTION.replace("md_hom<P,", "md_hom<P - R + 1,");
    assert_eq!(extents(&by_input_length, "S=1"), [9, 3]);

    for (pairs, inputs, culprit, message) in [
        ("", &fitting[..], "P", "pass P=NUMBER S=NUMBER; known so far: R=3 T=f32"),
        ("S=3", &fitting, "I", "no value of `P` gives that"),
        ("S=1 P=4", &fitting, "I", "but it must be 6"),
        ("S=1 P=4", &fitting, "I", "R=3 follows from `F`"),
        ("S=1", &[fitting[0], input("F", F64, &[3])], "F", "`F` must be f32, but its array is f64"),
        ("S=1", &[input("I", F32, &[2, 2])], "I", "has 1 axis, but its array has the shape [2, 2]"),
        ("S=1", &[input("I", F32, &[0])], "I", "is empty"),
        ("S=1", &[input("f", F32, &[2])], "Conv", "has no input `f`"),
        ("T=f32 R=3 S=1 P=0", &[], "P", "this is 0, but it must be at least 1"),
        ("T=float", &[], "T", "must be a type, not `float`"),
        ("Q=1", &[], "Conv", "has no parameter `Q`"),
        ("S=1 S=2", &[], "S", "given twice"),
    ] {
        assert_refused(CONVOLUTION, pairs, inputs, culprit, message);
    }
}

#[test]
fn every_prefix_of_a_file_is_refused_without_a_panic() {
    let text = pointwise("a > 0 ? as.f32(b) : 1.5").replace("I:", "F<f32>[4] = [1, 2, 3, 4]:");
    instantiate(&text, "T=f32 N=4", &[]).unwrap();
    for length in 0..text.len() {
        assert!(instantiate(&text[..length], "T=f32 N=4", &[]).unwrap_err().to_string().contains("k.mdh:"));
    }
}
