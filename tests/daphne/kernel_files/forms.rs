//! Several stages, calls, borders, gathers, scatters, triangles and compactions.

use super::{assert_refused, evaluate, instantiate, kernel, pointwise};

const DOUBLE: &str = "fn twice(x) = 2 * x; fn sum(a, b) = a + b;
    Double<T | N> := out_view( Y: (i) -> (i) ) o md_hom<N>( twice, (++) ) o inp_view( X: (i) -> (i) );
    Add<T | N> := out_view( S: (i) -> (i) ) o md_hom<N>( sum, (++) ) o inp_view( A: (i) -> (i), B: (i) -> (i) );";

fn copy(extent: &str, input: &str) -> String {
    kernel("", "O: (i) -> (i)", &format!("<{extent}>( id, (++) )"), input)
}

#[test]
fn later_stages_read_earlier_ones_and_the_rest_are_outputs() {
    let stages = "out_view( S: (i) -> () ) o md_hom<N>( id, (+) ) o inp_view( X: (i) -> (i) );
        out_view( D: (i) -> (i) ) o md_hom<N>( less, (++) ) o inp_view( X: (i) -> (i), S: (i) -> () );
        out_view( M: (i) -> () ) o md_hom<N>( id, (max) ) o inp_view( X: (i) -> (i) )";
    let with = |outputs| evaluate(&format!("fn less(a, b) = a - b; K<T | N> {outputs} := {stages}"), "T=si32 N=3");
    assert_eq!(with(""), "-4 -7 -3 | 4");
    assert_eq!(with("-> (M, S)"), "4 | 7");
    let restating = |view| {
        format!("fn less(a, b) = a - b; K<T | N> := {}", stages.replacen(" ) o inp_view( X: (i) -> (i), S", view, 1))
    };
    assert_eq!(evaluate(&restating(" ) o inp_view( X<T>[N] clamp: (i) -> (i + 1), S"), "T=si32 N=3"), "-7 -3 -3 | 4");
    assert_refused(
        &restating(" ) o inp_view( X: (i) -> (i), S<f64>"),
        "T=si32 N=3",
        &[],
        "S",
        "already known, as si32[]",
    );
}

#[test]
fn calls_infer_their_parameters_and_repeat() {
    let with = |body: &str, pairs: &str| evaluate(&format!("{DOUBLE} K<T | N, R>( X[N] ) := {body}"), pairs);
    assert_eq!(with("Y = Double(X); Z = Add(X, Y)", "T=f32 N=3 R=0"), "9 0 12");
    assert_eq!(
        ["0", "1", "5"].map(|rounds| with("Y = Double^R(X)", &format!("T=si32 N=2 R={rounds}"))),
        ["3 0", "6 0", "96 0"]
    );
    assert_eq!(with("Y = Add^(R + 1)(X, X)", "T=si32 N=3 R=3"), "15 0 20");
    let text = format!("{DOUBLE} K<T | N>( X[N, 2] ) := Y = Double(X)");
    let open = instantiate(&text.replace(", 2]", " + 1]"), "T=f32 N=1..9", &[]).unwrap().kernel;
    assert_eq!(open.stages[0].extents_at(&[4]), [5]);
    for (body, culprit, message) in [
        ("Y = Double(X)", "Double", "has 1 axis"),
        ("Y = Dubble(X)", "Dubble", "did you mean `Double`"),
        ("Y = Add(X)", "Add", "takes 2 inputs, but this call passes 1"),
        ("Y = Double(Z)", "Z", "is no input"),
        ("X = Double(X)", "X", "already called `X`"),
    ] {
        assert_refused(&text.replace("Y = Double(X)", body), "T=f32 N=3", &[], culprit, message);
    }
    let many = format!("{DOUBLE} K<T | N, R>( X[N] ) := Y = Double^R(X)");
    assert_refused(&many, "T=f32 N=1 R=9999", &[], "R", "from 0 to 4096");
}

#[test]
fn borders_say_what_lies_outside() {
    for (border, expected) in [
        ("fill(-1)", "-1 -1 -1 -1 3 0 4 -1 -1 -1"),
        ("clamp", "3 3 3 3 3 0 4 4 4 4"),
        ("mirror", "3 0 4 0 3 0 4 0 3 0"),
        ("wrap", "4 3 0 4 3 0 4 3 0 4"),
    ] {
        assert_eq!(evaluate(&copy("10", &format!("I[N] {border}: (i) -> (i - 4)")), "T=si32 N=3"), expected);
    }
    assert_refused(&copy("N", "I clamp: (i) -> (i - 1)"), "T=f32 N=3", &[], "I", "needs a stated shape");
    assert_refused(&copy("N", "I[N] clip: (i) -> (i)"), "T=f32 N=3", &[], "clip", "or a border");
}

#[test]
fn positions_are_divided_bounded_and_read_from_lists() {
    for (extent, input, expected) in [
        ("6", "I: (i) -> (i / 2)", "3 3 0 0 4 4"),
        ("5", "I: (i) -> (i % 2, i / 2)", "3 1 0 5 4"),
        ("8", "I: (i) -> ((i / 2) % 2)", "3 3 0 0 3 3 0 0"),
        ("4", "I: (i) -> ((i - 1) % 4)", "1 3 0 4"),
        ("4", "I: (i) -> (min(i, 2))", "3 0 4 4"),
        ("4", "I[5]: (i) -> (P(i))", "1 3 5 0"),
        ("3", "I[6]: (i) -> (P(i) + 1)", "5 0 2"),
        ("4", "I[4] fill(9): (i) -> (P(i))", "1 3 9 0"),
        ("4", "I[4]: (i) -> (P(i))", "this position lies outside `I`, whose shape is [4] at P(i)"),
    ] {
        assert_eq!(evaluate(&copy(extent, input), "T=si32 N=1"), expected, "{input}");
    }
    let split = instantiate(&copy("6", "I: (i) -> (i / 2)"), "T=f32 N=1", &[]).unwrap().kernel;
    assert_eq!((split.stages.len(), split.stages[0].extents_at(&[])), (1, vec![3, 2]));
    assert_refused(&copy("4", "I: (i) -> (P(i))"), "T=f32 N=1", &[], "P(i)", "state its shape");
    assert_refused(&copy("5", "I[2]: (i) -> (i / 2)"), "T=f32 N=1", &[], "i / 2", "at 2, but its size is 2");
}

#[test]
fn a_scatter_combines_the_points_of_each_cell() {
    for (output, homomorphism, input, expected) in [
        ("O[7]: (i) -> (P(i))", "<9>( id, (+) )", "(i) -> index(i)", "9 3 5 7 2 4 6"),
        ("O: (i) -> (i % 2)", "<5>( id, (max) )", "X: (i) -> (i)", "5 1"),
        ("O[2, 7]: (r,i) -> (r, P(r,i))", "<2, 3>( *, (++, +) )", "", "1 0 0 1 1 0 0 0 1 1 0 0 1 0"),
        ("O[5, 2]: (i,c) -> (P(i), c)", "<2, 2>( id, (+, ++) )", "X: (i,c) -> (i,c)", "4 1 0 0 0 0 3 0 0 0"),
        ("O[4]: (i) -> (P(i))", "<3>( *, (+) )", "", "this position lies outside `O`, whose shape is [4] at P(i)"),
    ] {
        assert_eq!(evaluate(&kernel("", output, homomorphism, input), "T=si32 N=1"), expected, "{output}");
    }
    assert_eq!(
        evaluate(&kernel("", "O: (i) -> (i % 2, i / 2)", "<4>( id, (++) )", "X: (i) -> (i)"), "T=si32 N=1"),
        "3 4 0 1"
    );
    let permutation = kernel("", "O[7]: (i) -> (P(i))", "<7>( *, (++) )", "");
    assert_refused(&permutation, "T=f32 N=1", &[], "(i) ->", "must combine by one of");
}

#[test]
fn an_extent_may_depend_on_earlier_indices() {
    for (output, homomorphism, input, expected) in [
        ("O: (i,j) -> (i)", "<i: N, i + 1>( id, (++, +) )", "X: (i,j) -> (i - j)", "3 3 7"),
        ("O: (i,j) -> (i,j)", "<i: N, i + 1>( id, (++, ++) )", "X: (i,j) -> (j)", "3 0 0 3 0 0 3 0 4"),
        ("O: (i,j) -> (i)", "<i: N, N - i>( id, (++, min) )", "X: (i,j) -> (i + j)", "0 0 4"),
        ("O: (i,j,r) -> (i,j)", "<i: N, i + 1, 2>( id, (++, ++, max) )", "X: (i,j,r) -> (j + r)", "3 0 0 3 4 0 3 4 4"),
        // `P` is 3 0 / 4 1, and no point of the triangle has the 4.
        ("O: (i,j) -> (i)", "<i: 2, i + 1>( id, (++, +) )", "X[4]: (i,j) -> (P(j,i))", "1 3"),
        ("O[4]: (i,j) -> (P(j,i))", "<i: 2, i + 1>( *, (+, +) )", "", "1 1 0 1"),
        (
            "O: (i,j) -> (i)",
            "<i: 2, i + 1>( id, (++, +) )",
            "X[4]: (i,j) -> (P(i,j))",
            "this position lies outside `X`, whose shape is [4] at P(i,j)",
        ),
    ] {
        assert_eq!(evaluate(&kernel("", output, homomorphism, input), "T=si32 N=3"), expected, "{homomorphism}");
    }
    let mixed = kernel("", "O: (i,j) -> ()", "<i: N, i + 1>( id, (max, +) )", "X: (i,j) -> (j)");
    assert_refused(&mixed, "T=f32 N=3", &[], "i + 1", "combines by one of");
}

#[test]
fn a_compaction_keeps_its_order_and_counts() {
    let outputs = "Kept: (i) -> (i), Where: (i) -> (i), Count: (i) -> ()";
    let text = kernel("fn f(x, i) = (x, i, x > 3);", outputs, "<N>( f, (compact) )", "X: (i) -> (i), (i) -> index(i)");
    assert_eq!(evaluate(&text, "T=si32 N=7"), "4 5 6 0 0 0 0 | 2 4 6 0 0 0 0 | 3");
    let fractions = text.replace("x > 3", "as.f32(x) / 8 - 0.5");
    assert_eq!(evaluate(&fractions, "T=si32 N=4"), "3 0 1 0 | 0 1 3 0 | 3");
    assert_refused(
        &text.replace("Count: (i) -> ()", "Count: (i) -> (i)"),
        "T=si32 N=7",
        &[],
        "compact",
        "last a count",
    );
}

#[test]
fn functions_name_values_and_cast_bits() {
    for (body, pairs, expected) in [
        ("let s = a + b, a = s * s in a - s", "T=si32", "12 12 12 12"),
        ("!a + relu(b - 2)", "T=f32", "0 3 0 1"),
        ("saturate.ui8(100 * a - 50)", "T=si32", "250 0 255 50"),
        ("shiftRight(bits.ui32(as.f32(a)), 23)", "T=si32", "128 0 129 127"),
        ("bits.f32(as.si32(1065353216)) + sigmoid(0 * a) + erf(b - b)", "T=f32", "1.500 1.500 1.500 1.500"),
        ("a * 257 + 0.25", "T=bf16", "772 0.25 1032 258"),
    ] {
        assert_eq!(evaluate(&pointwise(body), &format!("{pairs} N=4")), expected, "{body}");
    }
    let scaled = pointwise("a * S + Z").replace("| N>", "| N, S, Z>");
    assert_eq!(evaluate(&scaled, "T=f32 N=2 S=0.5 Z=0"), "1.5 0");
    assert_refused(&pointwise("bits.si64(a)"), "T=f32 N=2", &[], "bits", "needs a value of 64 bits");
    // In f16 itself, the sum would stop at 2048.
    assert_eq!(evaluate(&kernel("", "O: (i) -> ()", "<N>( *, (+) )", ""), "T=f16 N=5000"), "5000");
}
