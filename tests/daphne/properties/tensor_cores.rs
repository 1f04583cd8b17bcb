//! Products on the tensor cores, in the simulation of their instructions.

use lowering::rules::strategy_of;
use lowering::{Config, Decide, Space};
use machine::{Gpu, Machine};
use mdh::{Cells, Kernel, Scalar, reference};

use super::forms::instantiated;
use super::harness::{Compiled, Dice, Target, input_cells};
use super::workloads::assembled_without_spills;
use super::{seeds, strategies};
use crate::generator::Call;

/// The term, then the types of both factors and of the total.
const TYPES: [[&str; 4]; 6] = [
    ["*", "bf16", "bf16", "f32"],
    ["*", "f16", "f16", "f16"],
    ["*", "si8", "si8", "si32"],
    ["*", "ui8", "si8", "si32"],
    ["rounded", "f32", "f32", "f32"],
    ["*", "si8", "ui8", "si32"],
];
const FUNCTIONS: &str = "fn rounded(a, b) = tf32(a) * tf32(b); fn biased(total, bias) = max(total + bias, 0);";
/// `%` stands for the term.
const PRODUCTS: [&str; 5] = [
    "out_view( Z<C>: (m,n,k) -> (m,n) ) o md_hom<M, N, K>( %, (++, ++, +) ) o inp_view( X<A>: (m,n,k) -> (m,k), Y<B>: (m,n,k) -> (k,n) )",
    "out_view( Z<C>: (m,n,k) -> (n,m) ) o md_hom<M, N, K>( %, (++, ++, +) ) o inp_view( X<A>: (m,n,k) -> (k,m), Y<B>: (m,n,k) -> (n,k) )",
    "out_view( Z<C>: (b,m,n,k) -> (b,m,n) ) o md_hom<2, M, N, K>( %, (++, ++, ++, +) ) o
        inp_view( X<A>: (b,m,n,k) -> (b,m,k), Y<B>: (b,m,n,k) -> (b,n,k) )",
    "out_view( Z<C>: (m,n,r,k) -> (m,n) ) o md_hom<M, N, 3, K>( %, (++, ++, +, +) ) o
        inp_view( X<A>[M, K] fill(0): (m,n,r,k) -> (m+r-1,k), Y<B>: (m,n,r,k) -> (n,r,k) )",
    "out_view( S<C>: (m,n,k) -> (m,n) ) o md_hom<M, N, K>( %, (++, ++, +) ) o inp_view( X<A>: (m,n,k) -> (m,k), Y<B>: (m,n,k) -> (n,k) );
    out_view( Z<C>: (m,n) -> (m,n) ) o md_hom<M, N>( biased, (++, ++) ) o inp_view( S: (m,n) -> (m,n), W<C>: (m,n) -> (n) )",
];

fn product(number: usize, sizes: &str) -> Kernel {
    let [term, a, b, c] = TYPES[number % TYPES.len()];
    let text = format!("{FUNCTIONS} P<A, B, C | M, N, K> := {}", PRODUCTS[number % PRODUCTS.len()].replace('%', term));
    instantiated(&text, &format!("A={a} B={b} C={c} {sizes}"))
}

/// With tensor cores. `decide` takes the other decisions.
fn configure(kernel: &Kernel, sizes: &[i64], machine: &Machine, decide: &mut dyn Decide) -> Config {
    let space = Space::new(kernel, sizes, machine);
    assert!(!space.default_config().to_string().contains("tensor-cores"));
    assert!(space.first_candidate().is_some());
    let config = space.configure(&mut |name: &str, options: &[i64], preferred| match name {
        _ if name.ends_with("tensor cores") => 1,
        _ if name.ends_with("sweep") || name.ends_with("its reader") => 0,
        _ => decide.choose(name, options, preferred),
    });
    assert!(config.to_string().contains("tensor-cores"), "{config}");
    config
}

#[test]
fn random_products_agree_with_the_interpreter() {
    seeds::for_each(0..12, Target::CudaShim, |seed, target| {
        let dice = &mut Dice::new(seed);
        let (m, n, k) =
            (dice.one_of(&["3", "40", "1..70", "72"]), dice.one_of(&[2, 24, 33, 64]), dice.one_of(&[7, 96, 131, 288]));
        let kernel = product(seed as usize, &format!("M={m} N={n} K={k}"));
        let (sizes, machine) = (vec![37; kernel.size_arguments], Machine::of_gpu(4, Gpu::of_capability(80)));
        let input = |(_, buffer): (_, &mdh::Buffer)| {
            let values: &[f64] =
                if buffer.ty.is_float() { &[-2.0, -0.3, 0.0, 0.7001, 1.0] } else { &[-128.0, -1.0, 3.0, 127.0, 255.0] };
            Cells::encode((0..buffer.cells(&sizes)).map(|_| Scalar::F64(dice.one_of(values)).cast(buffer.ty)))
        };
        let call = Call { inputs: kernel.inputs().map(input).collect(), sizes: sizes.clone() };
        eprintln!("{kernel}");
        let config = configure(&kernel, &sizes, &machine, dice);
        let expected = reference::run(&kernel, &sizes, &input_cells(&kernel, &call.inputs));
        Compiled::new(&kernel, &config, &machine, target).assert_agrees(&call, &expected);

        let (again, _) =
            strategies::configure(&strategy_of(&kernel, &config).unwrap(), &kernel, &sizes, &machine).unwrap();
        let [own, again] = [config, again].map(|config| lowering::schedule(&kernel, &config).unwrap().to_string());
        assert_eq!(own, again);
    });
}

#[test]
fn the_first_candidate_of_a_large_product_overlaps_copies_with_products() {
    let machine = Machine::of_gpu(132, Gpu::of_capability(90));
    for (number, instruction) in
        [(0, "m16n8k16.row.col.f32.bf16"), (2, "m16n8k32.row.col.s32.s8"), (4, "m16n8k8.row.col.f32.tf32")]
    {
        let kernel = product(number, "M=4096 N=4096 K=4096");
        let config = configure(&kernel, &[], &machine, &mut |_: &str, _: &[i64], preferred| preferred);
        let program = lowering::lower(&kernel, &config, &machine).unwrap();
        for ptx in assembled_without_spills(instruction, &program).into_iter().flatten() {
            // The loop starts by waiting for its tile.
            let main_loop = &ptx[ptx.find("cp.async.wait_group").unwrap()..ptx.rfind("mma.sync").unwrap()];
            assert!([instruction, "cp.async.cg", "ldmatrix"].iter().all(|it| main_loop.contains(it)), "{config}");
            assert!(!main_loop.contains("ld.global") && !main_loop.contains("st.shared"), "{config}");
        }
    }
}

#[test]
fn nothing_narrower_is_used_than_was_asked_for() {
    let plain = instantiated(include_str!("../../../examples/matmul.mdh"), "T=f32 I=512 J=512 K=512");
    let [old, new] = [75, 80].map(|capability| Machine::of_gpu(80, Gpu::of_capability(capability)));
    assert_eq!(Space::new(&plain, &[], &new).first_candidate(), None);

    let halves = product(0, "M=512 N=512 K=512");
    assert_eq!(Space::new(&halves, &[], &old).first_candidate(), None);
    let config = configure(&halves, &[], &new, &mut |_: &str, _: &[i64], preferred| preferred);
    assert!(lowering::check(&halves, &config, &old).unwrap_err().0.contains("sm_80 or later"));
    assert!(lowering::check(&plain, &config, &new).unwrap_err().0.contains("tensor cores need a sum of products of"));
}
