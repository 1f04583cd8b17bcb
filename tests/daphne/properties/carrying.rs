//! A maximum that is carried along with its sums gives what the separate stages give.

use machine::Machine;
use mdh::{Cells, Scalar, reference};

use super::forms::instantiated;
use super::harness::{Compiled, Dice, Target, input_cells};
use super::strategies::configure;
use crate::generator::Call;

const ATTENTION: &str = include_str!("../../../examples/operators/attention.mdh");
const SUM_OF_EXPONENTIALS: &str = "fn f(x, m) = exp(x - m);
    K<T | N> := out_view( M: (j,i) -> (i) ) o md_hom<N, 7>( id, (max, ++) ) o inp_view( X: (j,i) -> (j,i) );
    out_view( S: (i,j) -> (i) ) o md_hom<7, N>( f, (++, +) ) o inp_view( X: (i,j) -> (j,i), M: (i,j) -> (i) )";

fn agrees(text: &str, pairs: &str, value: &mut dyn FnMut(usize) -> f64) {
    let (kernel, machine) = (instantiated(text, pairs), Machine { l2_bytes: 16 << 10, ..Machine::host(2) });
    let (config, _) = configure("carry ; auto", &kernel, &[], &machine).unwrap();
    let input =
        |(_, it): (_, &mdh::Buffer)| Cells::encode((0..it.cells(&[])).map(|at| Scalar::F64(value(at)).cast(it.ty)));
    let call = Call { sizes: Vec::new(), inputs: kernel.inputs().map(input).collect() };
    let expected = reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs));
    Compiled::new(&kernel, &config, &machine, Target::Cpu).assert_agrees(&call, &expected);
}

#[test]
fn attention_keeps_its_results() {
    let dice = &mut Dice::new(0);
    for pairs in ["T=f32 H=2 N=96 D=5", "T=f64 H=1 N=70 D=16"] {
        agrees(ATTENTION, pairs, &mut |_| dice.one_of(&[-2.0, -0.7, 0.1, 1.0, 3.3]));
    }
}

#[test]
fn masked_blocks_weigh_nothing_and_masked_rows_give_nan() {
    let text = SUM_OF_EXPONENTIALS.replace("K<T | N>", "K<T | N>( X[N, 7] ) -> (M, S)");
    let mut value = |at: usize| match (at / 7, at % 7) {
        (..64, 0) | (_, 1) | (32.., 2) => f64::NEG_INFINITY,
        (40, 3) => f64::NAN,
        (70, 4) => f64::INFINITY,
        (row, 5) => row as f64 * 50.0,
        (row, _) => (row % 5) as f64,
    };
    agrees(&text, "T=f32 N=96", &mut value);
    agrees(&text.replace("x - m", "(x - m) / 3"), "T=f32 N=96", &mut value);
}

#[test]
fn it_is_refused_where_a_sum_is_not_linear_in_its_weights() {
    for (right, wrong) in [("exp(x - m)", "exp(x - m) * m"), ("exp(x - m)", "exp(m - x)"), ("(++, +)", "(++, max)")] {
        let kernel = instantiated(&SUM_OF_EXPONENTIALS.replace(right, wrong), "T=f32 N=96");
        assert!(configure("carry", &kernel, &[], &Machine::host(1)).is_err(), "{wrong}");
    }
}
