//! Kernel files with all their forms, at random sizes, under random configurations, and with random inputs bound.

use frontend::Source;
use lowering::rules::strategy_of;
use mdh::{Cells, Kernel, Scalar, ScalarType};

use super::harness::{Dice, Space, Target, check};
use super::{seeds, strategies};
use crate::generator::Call;

/// `#` stands for a size, `$` for a border and `~` for a narrow integer type. Lists of positions have names that start with `P`.
const FORMS: [(&str, &str); 25] = [
    (include_str!("../../../examples/operators/attention.mdh"), "T=f32 H=1 N=64 D=#"),
    (include_str!("../../../examples/operators/attention.mdh"), "T=f32 H=2 N=# D=#"),
    (include_str!("../../../examples/operators/layer_norm.mdh"), "T=f32 R=# W=#"),
    (include_str!("../../../examples/operators/gelu_mlp.mdh"), "T=f32 M=# D=# H=#"),
    (include_str!("../../../examples/operators/decode_4bit.mdh"), "T=f32 N=# G=2"),
    (include_str!("../../../examples/operators/product_bf16.mdh"), "M=# N=# K=#"),
    (include_str!("../../../examples/operators/product_int8.mdh"), "M=# N=# K=#"),
    (include_str!("../../../examples/operators/convolution.mdh"), "T=f32 N=2 K=9 C=8 H=5 L=#"),
    (include_str!("../../../examples/operators/depthwise.mdh"), "T=f32 N=2 H=4 L=# C=#"),
    (include_str!("../../../examples/operators/harris.mdh"), "H=# W=#"),
    (include_str!("../../../examples/operators/unsharp.mdh"), "H=# W=#"),
    (include_str!("../../../examples/operators/heat.mdh"), "T=f32 H=# W=# STEPS=7"),
    (include_str!("../../../examples/operators/embedding_bag.mdh"), "T=f32 R=5 W=# B=# L=3"),
    (include_str!("../../../examples/operators/histogram.mdh"), "T=si32 N=2000 BINS=130"),
    (
        "fn f(sum, bias) = saturate.si8(shiftRight(sum + bias, 9));
        K<A, B | M, N, K> := out_view( S<si32>: (m,n,k) -> (m,n) ) o md_hom<M, N, K>( *, (++, ++, +) ) o
            inp_view( X<A>: (m,n,k) -> (m,k), Y<B>: (m,n,k) -> (n,k) );
        out_view( O<si8>: (n,m) -> (n,m) ) o md_hom<N, M>( f, (++, ++) ) o inp_view( S: (n,m) -> (m,n), Z<si32>: (n,m) -> (n) )",
        "A=~ B=~ M=1..40 N=# K=#",
    ),
    (
        "K<H, C> := out_view( O<si32>: (k,y,c,r) -> (k,y) ) o md_hom<5, H, C, 3>( *, (++, ++, +, +) ) o
            inp_view( X<ui8>[H, C] $: (k,y,c,r) -> (y+r-1, c), W<si8>: (k,y,c,r) -> (r,c,k) )",
        "H=# C=#",
    ),
    (
        "fn d(a, b) = a - 2 * b; fn e(a, b, c) = a * b + c;
        K<T | H, W> := out_view( A: (y,x) -> (y,x) ) o md_hom<H, W>( d, (++, ++) ) o inp_view( I[H, W] $: (y,x) -> (y,x+1), (y,x) -> (y-2,x) );
        out_view( B: (y,x) -> (y,x) ) o md_hom<H, W>( d, (++, ++) ) o inp_view( A $: (y,x) -> (y-1,x), (y,x) -> (y+1,x-3) );
        out_view( C: (y,x,s) -> (y,x) ) o md_hom<H, W, 3>( id, (++, ++, max) ) o inp_view( A $: (y,x,s) -> (y, x+2-s) );
        out_view( O: (y,x) -> (y,x) ) o md_hom<H, W>( e, (++, ++) ) o
            inp_view( B $: (y,x) -> (y+1,x), C $: (y,x) -> (y,x-1), A $: (y,x) -> (y+4,x) )",
        "T=~ H=# W=#",
    ),
    (
        "fn f(a, b, c, k) = (b + a * k, a - c); fn g(x) = x + 1;
        Step<T | N> := out_view( C: (i) -> (i) ) o md_hom<N>( g, (++) ) o inp_view( U: (i) -> (i) );
            out_view( V: (i) -> (i), W: (i) -> (i) ) o md_hom<N>( f, (++) ) o
            inp_view( C $: (i) -> (i+1), Z[N] $: (i) -> (i-1), (i) -> (i), F: (i) -> (i) );
        K<T | N, R>( X[N], Y[N] ) := (A, B) = Step^R(X, Y, X)",
        "T=si32 N=# R=#",
    ),
    (
        "K<T | N, M> := out_view( O: (i,c,j) -> (i,c) ) o md_hom<i: N, M, i + 1>( *, (++, ++, +) ) o
            inp_view( L: (i,c,j) -> (i,j), X: (i,c,j) -> (i-j,c) )",
        "T=f32 N=1..40 M=#",
    ),
    (
        "K<T | N, M> := out_view( O[5, M]: (b,i,c) -> (P(b,i), c) ) o md_hom<3, N, M>( id, (+, +, ++) ) o inp_view( X: (b,i,c) -> (b,c) )",
        "T=f32 N=# M=#",
    ),
    (
        "fn f(x) = (x, x > 1); K<T | N> := out_view( O: (i) -> (i), C<si64>: (i) -> () ) o md_hom<9 * N>( f, (compact) ) o inp_view( X: (i) -> (i) )",
        "T=f64 N=#",
    ),
    (
        "K<T | H, W> := out_view( O: (y,x) -> (y,x) ) o md_hom<H, W>( *, (++, ++) ) o inp_view( A: (y,x) -> (y / 2, x % 3), B: (y,x) -> (x / 3) )",
        "T=~ H=# W=#",
    ),
    (
        "K<T | M, N, K> := out_view( C: (m,n,k) -> (m,n) ) o md_hom<M, N, K>( *, (++, ++, +) ) o inp_view( A: (m,n,k) -> (m,k), B: (m,n,k) -> (k,n) )",
        "T=f16 M=1..40 N=# K=#",
    ),
    (
        "fn f(a, b) = abs(as.si64(a) - as.si64(b)) * 3 + shiftLeft(as.si64(a), 2) / 5; fn g(s, a) = s > 900 ? s - 40000 : -as.si32(a);
        K<T | H, W> := out_view( S<si32>: (y,x,r) -> (y,x) ) o md_hom<H, W, 4>( f, (++, ++, +) ) o inp_view( I: (y,x,r) -> (y+r,x), (y,x,r) -> (y,x+r) );
        out_view( O<si32>: (y,x) -> (y,x) ) o md_hom<H, W>( g, (++, ++) ) o inp_view( S $: (y,x) -> (y,x+1), I: (y,x) -> (y,x) )",
        "T=~ H=# W=#",
    ),
    (
        "fn f(x) = 2 * x + 1; fn g(s, w) = s / N - w;
        K<T | N, M> := out_view( V: (j) -> (j) ) o md_hom<M>( f, (++) ) o inp_view( W: (j) -> (j) );
        out_view( S: (j,i) -> (j) ) o md_hom<M, N>( *, (++, +) ) o inp_view( X: (j,i) -> (i,j), V: (j,i) -> (j) );
        out_view( O: (j) -> (j) ) o md_hom<M>( g, (++) ) o inp_view( S: (j) -> (j), V: (j) -> (j) )",
        "T=f64 N=1..40 M=#",
    ),
];

fn filled(text: &str, dice: &mut Dice) -> String {
    let mut fill = |symbol| match symbol {
        '#' => dice.one_of(&["1", "2", "5", "8", "12", "17", "33", "40"]).to_owned(),
        '$' => dice.one_of(&["clamp", "clamp", "fill(0)", "fill(3)", "mirror", "wrap"]).to_owned(),
        '~' => dice.one_of(&["ui8", "si8", "si16"]).to_owned(),
        other => other.into(),
    };
    text.chars().map(&mut fill).collect()
}

pub(super) fn instantiated(text: &str, pairs: &str) -> Kernel {
    let file = frontend::kernel::parse(&Source::new("form.mdh", text)).unwrap_or_else(|error| panic!("{error}"));
    let arguments = file.arguments(pairs.split(' ').map(|pair| pair.split_once('=').unwrap())).unwrap();
    file.instantiate(&arguments).unwrap_or_else(|error| panic!("{error}")).kernel
}

pub(super) fn draw(seed: u64) -> (Kernel, Vec<Call>) {
    let ((text, pairs), dice) = (FORMS[seed as usize % FORMS.len()], &mut Dice::new(seed));
    let (text, pairs) = (filled(text, dice), filled(pairs, dice));
    eprintln!("{text}\n{pairs}");
    let mut kernel = instantiated(&text, &pairs);
    let fixed = kernel.inputs().filter(|(_, input)| input.span().constant().is_some());
    kernel.bound = fixed.filter(|_| dice.one_of(&[false, true])).map(|(id, _)| id).collect();
    let call = |size: i64| {
        // Each call draws the same numbers, as bound inputs must.
        let sizes = vec![size; kernel.size_arguments];
        let input = |(number, (_, buffer)): (u64, (_, &mdh::Buffer))| {
            let dice = &mut Dice::new(seed + number);
            let values = match buffer.ty {
                _ if buffer.name.starts_with('P') || kernel.name == "Histogram" => &[0, 1, 2, 3, 4][..],
                ty if ty.is_float() => &[-3, -2, -1, 0, 1, 2, 3, 5],
                _ => &[0, 1, -1, 77, 127, -128, 32767, -32768],
            };
            Cells::encode((0..buffer.cells(&sizes)).map(|_| buffer.ty.of(dice.one_of(values))))
        };
        Call { inputs: (0..).zip(kernel.inputs()).map(input).collect(), sizes }
    };
    let calls = [23, 1, 6].into_iter().take(1 + 2 * kernel.size_arguments).map(call).collect();
    (kernel, calls)
}

fn agrees(seed: u64, target: Target) {
    let (kernel, calls) = draw(seed);
    let spaces = [Space::Arbitrary, Space::Searched, Space::Default];
    check(
        &kernel,
        &calls,
        if target == Target::Cpu { &spaces } else { &spaces[seed as usize / FORMS.len() % 3..][..1] },
        seed,
        target,
    );

    let dice = &mut Dice::new(seed);
    let (machine, sizes) = (target.random_machine(dice), &calls[0].sizes);
    let config = Space::Searched.draw(&kernel, sizes, &machine, dice);
    let (again, _) = strategies::configure(&strategy_of(&kernel, &config).unwrap(), &kernel, sizes, &machine).unwrap();
    let [own, again] = [config, again].map(|config| lowering::schedule(&kernel, &config).unwrap().to_string());
    assert_eq!(own, again);
}

#[test]
fn forms_on_the_cpu() {
    seeds::for_each(0..4 * FORMS.len() as u64, Target::Cpu, agrees);
}

#[test]
fn forms_on_opencl() {
    seeds::for_each(0..FORMS.len() as u64, Target::OpenCl, agrees);
}

#[test]
fn forms_as_cuda() {
    seeds::for_each(FORMS.len() as u64..2 * FORMS.len() as u64, Target::CudaShim, agrees);
}

#[test]
fn every_half_widens_and_every_tie_rounds_as_the_reference_does() {
    // Beside each half lies the number half way to the next, and the `f32` on either side of that.
    let text =
        "fn f(h, x) = (h, x); K<H | N> := out_view( W<f32>: (i) -> (i), R<H>: (i) -> (i) ) o md_hom<N>( f, (++) ) o
        inp_view( A<H>: (i) -> (i / 3), B<f32>: (i) -> (i) )";
    for ty in [ScalarType::F16, ScalarType::Bf16] {
        let half = |bits: u64| Scalar::from_bits(ty, bits);
        let near_tie = |number: u64| {
            let middle = ((half(number / 3).to_f64() + half(number / 3 + 1).to_f64()) / 2.0) as f32;
            Scalar::F32([middle.next_down(), middle, middle.next_up()][number as usize % 3])
        };
        let inputs = vec![Cells::encode((0..1 << 16).map(half)), Cells::encode((0..3 << 16).map(near_tie))];
        let kernel = instantiated(text, &format!("H={ty} N={}", 3 << 16));
        for target in [Target::Cpu, Target::OpenCl].into_iter().filter(|target| target.is_present()) {
            check(&kernel, &[Call { sizes: Vec::new(), inputs: inputs.clone() }], &[Space::Default], 0, target);
        }
    }
}
