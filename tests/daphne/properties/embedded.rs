//! Random kernels on integers, as circuits under Verilator and as eBPF. A circuit's test bench stalls its streams at random.

use devices::CallError;
use machine::{Embedded, Machine, Part};
use mdh::{Cells, Kernel, reference};

use super::forms::instantiated;
use super::harness::{Dice, Target, input_cells};
use super::seeds;
use crate::generator::{Call, Case};
use crate::support;

const FPGA: Embedded = Embedded::Fpga(Part::Large);
/// `f` and `g` are random functions, `$` stands for a border and `%` for an operator. Each file has several forms, as
/// Verilator takes seconds for any circuit.
const FORMS: [&str; 4] = [
    "out_view( Y: (i) -> (i) ) o md_hom<N>( f, (++) ) o inp_view( X[N] $: (i) -> (i+2), (i) -> (i-3) );
    out_view( S<U>: (i) -> (i) ) o md_hom<N>( g, (scan(%)) ) o inp_view( Y $: (i) -> (i+1), Q: (i) -> () );
    out_view( R<U>: (i) -> () ) o md_hom<N>( f, (%) ) o inp_view( Y: (i) -> (i), Z<U>: (i) -> (i) )",
    "out_view( Kept: (i) -> (i), Count<si64>: (i) -> () ) o md_hom<N>( both, (compact) ) o inp_view( X: (i) -> (i), (i) -> (i+1) );
    out_view( Best: (i) -> (), At<si64>: (i) -> () ) o md_hom<N>( pair, (best) ) o inp_view( X: (i) -> (i), (i) -> index(i) )",
    "out_view( W<U>: (i,r) -> (i) ) o md_hom<N, 3>( g, (++, %) ) o inp_view( X: (i,r) -> (i+r), Taps<U>: (i,r) -> (r) );
    out_view( H<ui16>: (b,i) -> (b) ) o md_hom<5, N>( is, (++, +) ) o inp_view( W: (b,i) -> (i), (b,i) -> index(b) );
    out_view( C<ui16>: (b) -> (b) ) o md_hom<5>( id, (scan(+)) ) o inp_view( H: (b) -> (b) )",
    "out_view( Y: (i,c) -> (i,c) ) o md_hom<N, 2>( f, (++, ++) ) o inp_view( X: (i,c) -> (i,c), Table[3] $: (i,c) -> (P(i)) );
    out_view( R<U>: (i,c) -> (c) ) o md_hom<N, 2>( id, (%, ++) ) o inp_view( Y: (i,c) -> (i,c) );
    out_view( G[4]: (i) -> (P(i) % 4) ) o md_hom<N>( id, (%) ) o inp_view( Z: (i) -> (i) )",
];
const FUNCTIONS: &str =
    "fn both(a, b) = (f(a, b), a < b); fn pair(x, at) = (x, at); fn is(x, bin) = bitAnd(x, 7) == bin;
    fn best(x, i, y, j) = (max(x, y), y > x ? j : i);";
const TYPES: [&str; 8] = ["si8", "ui8", "si16", "ui16", "si32", "ui32", "si64", "ui64"];

fn expression(dice: &mut Dice, depth: u32) -> String {
    const SHAPES: [&str; 15] = [
        "(@ + @)",
        "(@ - @)",
        "(@ * @)",
        "(@ / 7)",
        "(@ % (bitAnd(@, 63) + 1))",
        "min(@, @)",
        "max(@, @)",
        "abs(@)",
        "(@ ^ 2)",
        "(@ < @ ? @ : @)",
        "bitXor(@, @)",
        "shiftRight(@, 3)",
        "shiftLeft(@, @)",
        "saturate.si8(@)",
        "as.si32(@)",
    ];
    let shape = if depth == 0 { dice.one_of(&["a", "b", "a", "b", "5"]) } else { dice.one_of(&SHAPES) };
    let mut parts = shape.split('@').map(String::from);
    let first = parts.next().unwrap();
    parts.fold(first, |text, part| text + &expression(dice, depth - 1) + &part)
}

fn streaming(seed: u64, dice: &mut Dice) -> (Kernel, Vec<Call>) {
    let form = FORMS[seed as usize % FORMS.len()];
    let borders = if form.contains("P(i)") { &["fill(9)", "clamp", ""][..] } else { &["fill(9)", "clamp", "mirror"] };
    let form =
        form.replace('$', dice.one_of(borders)).replace("(%", &format!("({}", dice.one_of(&["+", "min", "max"])));
    let form = form.replace("%)", "+)");
    let [f, g] = [2, 1].map(|depth| expression(dice, depth));
    let text = format!("fn f(a, b) = {f} + a - b; fn g(a, b) = {g} + a * b; {FUNCTIONS} K<T, U | N> := {form}");
    let parameters =
        format!("T={} U={} N={}", dice.one_of(&TYPES), dice.one_of(&TYPES), dice.one_of(&[13, 64, 301, 2500]));
    let kernel = instantiated(&text, &parameters);
    let mut call = |positions: &[i64]| {
        let cells = |(_, buffer): (_, &mdh::Buffer)| {
            let any = [0, 1, -1, 2, 7, -100, 127, -128, 0x1234_5678_9abc_def1, i64::MIN, i64::MAX, i32::MIN.into()];
            let values = if buffer.name == "P" { positions } else { &any };
            Cells::encode((0..buffer.cells(&[])).map(|_| buffer.ty.of(dice.one_of(values))))
        };
        Call { sizes: Vec::new(), inputs: kernel.inputs().map(cells).collect() }
    };
    let calls = vec![call(&[0, 1, 2]), call(&[0, 1, 2, 3, -1])];
    (kernel, calls)
}

/// The first of the general generator's that the device takes.
fn general(seed: u64, device: Embedded) -> (Kernel, Vec<Call>) {
    let is_taken = |case: &Case| lowering::admit(&case.kernel, &Machine::of_embedded(device)).is_ok();
    let Case { kernel, calls, .. } = (seed << 16..).map(Case::draw).find(is_taken).unwrap();
    (kernel, calls)
}

fn check(seed: u64, device: Embedded) {
    let dice = &mut Dice::new(seed);
    let (kernel, calls) = if seed % 5 == 4 { general(seed, device) } else { streaming(seed, dice) };
    let device = devices::Target::Embedded(device).open().unwrap();
    let config = lowering::configure(
        &kernel,
        &calls[0].sizes,
        &device.describe().machine,
        &mut |name: &str, options: &[i64], _| {
            dice.one_of(&options[..options.len().min(if name == "lanes" { 4 } else { usize::MAX })])
        },
    );
    eprintln!("{kernel}{config}\n{}", lowering::explain(&kernel, &config).unwrap());
    let mut code = device.load(&kernel, &device.compile(&kernel, &config).unwrap()).unwrap();
    // Its loops are bounded for the sizes that it was configured for.
    for Call { sizes, inputs } in
        calls.iter().filter(|call| call.sizes.iter().zip(&calls[0].sizes).all(|(own, most)| own <= most))
    {
        let inputs = input_cells(&kernel, inputs);
        let mut outputs = Vec::from_iter(kernel.outputs().map(|(_, buffer)| vec![0x55; buffer.bytes(sizes)]));
        let outcome = code.call_in_place(sizes, &inputs, &mut Vec::from_iter(outputs.iter_mut().map(|it| &mut it[..])));
        let (expected, failure) = match outcome {
            Ok(()) => (reference::run(&kernel, sizes, &inputs), None),
            Err(CallError::Failed(check)) => (reference::run(&kernel, sizes, &inputs), Some(check)),
            Err(error) => panic!("{error}"),
        };
        assert!(expected.allows(failure), "the failure is {failure:?}, not {:?}", expected.failure);
        if failure.is_none() {
            let cells = kernel.outputs().zip(&outputs).map(|((_, buffer), bytes)| Cells { ty: buffer.ty, bytes });
            expected.compare(&Vec::from_iter(cells)).unwrap_or_else(|mismatch| panic!("{mismatch}"));
        }
    }
}

#[test]
fn random_circuits_agree_with_the_interpreter() {
    let Some(_) = support::program("verilator") else { return };
    seeds::for_each(0..4, Target::Cpu, |seed, _| check(seed, FPGA));
}

#[test]
fn random_programs_in_ebpf_agree_with_the_interpreter() {
    seeds::for_each(0..40, Target::Cpu, |seed, _| check(seed, Embedded::Bpf));
}
