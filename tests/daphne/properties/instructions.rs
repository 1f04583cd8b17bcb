//! Each capability of the lowering shows in the code that it makes, and that code is right.

use lowering::Config;
use lowering::kir::{Op, Statement};
use machine::Machine;
use mdh::reference;
use serde_json::{Value, json};

use super::harness::{Compiled, Target, input_cells};
use super::workloads::{instance, random_call};

fn factors(list: &[(usize, i64)]) -> Value {
    list.iter().map(|(dim, size)| json!({ "dim": dim, "size": size })).collect()
}

/// Checks the result, and gives all statements.
fn statements(name: &str, parameters: &str, stage: Value) -> Vec<Statement> {
    let kernel = instance(&format!("mdh/{name}.mdh"), parameters.split(' ').filter_map(|pair| pair.split_once('=')));
    let config: Config = serde_json::from_value(json!({ "stages": [stage] })).unwrap();
    let (machine, call) = (Machine::host(2), random_call(&kernel, 0));
    let expected = reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs));
    Compiled::new(&kernel, &config, &machine, Target::Cpu).assert_agrees(&call, &expected);
    let program = lowering::lower(&kernel, &config, &machine).unwrap();
    program.launches.iter().flat_map(|launch| launch.body.walk()).cloned().collect()
}

fn count(statements: &[Statement], is_wanted: impl Fn(&Statement) -> bool) -> usize {
    statements.iter().filter(|statement| is_wanted(statement)).count()
}

#[test]
fn rows_are_transposed_in_vectors_when_read_copied_and_written() {
    for (ty, lanes, piece) in [("f32", 8, 4), ("f32", 16, 4), ("f64", 4, 2), ("si8", 16, 16)] {
        let packs = [json!([]), json!([{ "operand": 1, "layer": 0, "layout": "Panels" }])];
        for (packs, depth) in packs.into_iter().zip([piece, 1]) {
            let registers = factors(&[(0, piece + 1), (1, 1), (2, depth)]);
            let stage = json!({ "registers": registers, "lanes": factors(&[(1, lanes)])[0], "packs": packs });
            let code = statements("matmul_t", &format!("T={ty} I={} J=35 K=64", 2 * (piece + 1)), stage);
            let by_lane = |it: &Statement| matches!(it, Statement::Let(_, Op::FromLanes(_) | Op::Lane(..)));
            assert_eq!(count(&code, by_lane), 0, "{ty} in {lanes} lanes");
        }
    }
}

/// LLVM 22 stores all the bytes of a truncated lane under AVX-512, if it is the only one.
#[test]
fn a_narrowed_tail_of_one_cell_is_written_alone() {
    let text = "fn f(x) = as.si8(x); K<N> := out_view( O<si8>: (i) -> (i) ) o md_hom<N>( f, (++) ) o inp_view( X<si32>: (i) -> (i) )";
    let file = frontend::kernel::parse(&frontend::Source::new("narrowed.mdh", text)).unwrap();
    let kernel = file.instantiate(&file.arguments([("N", "17")]).unwrap()).unwrap().kernel;
    let stage = json!({ "registers": factors(&[(0, 1)]), "lanes": factors(&[(0, 16)])[0] });
    let config: Config = serde_json::from_value(json!({ "stages": [stage] })).unwrap();
    let call = random_call(&kernel, 0);
    let expected = reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs));
    Compiled::new(&kernel, &config, &Machine::host(1), Target::Cpu).assert_agrees(&call, &expected);
}

/// LLVM 22 reads the wrong cell under AVX-512 if the unused lanes repeat the last row.
#[test]
fn a_transposed_operand_is_compared_rightly_in_every_tail() {
    let text = "fn f(a, b, c, u) = a + b != c + c * u ? 1.0 : 0.0;
        K<T | I, J> := out_view( s<f64>: (i,j) -> () ) o md_hom<I, J>( f, (+, +) ) o
          inp_view( A<T>: (i,j) -> (i,j), B<T>: (i,j) -> (j,i), C<T>: (i,j) -> (i,j), u<T>: (i,j) -> (i) )";
    let file = frontend::kernel::parse(&frontend::Source::new("compare.mdh", text)).unwrap();
    let machine = Machine { vector_bytes: 64, vector_registers: 32, ..Machine::host(1) };
    for ty in ["f64", "si64", "f32"] {
        for columns in 17..24 {
            let columns = columns.to_string();
            let arguments = file.arguments([("T", ty), ("I", "23"), ("J", &columns)]).unwrap();
            let kernel = file.instantiate(&arguments).unwrap().kernel;
            let config = lowering::default_config(&kernel, &[], &machine);
            let mut compiled = Compiled::new(&kernel, &config, &machine, Target::Cpu);
            // One wrong cell seldom changes the count.
            for call in (0..16).map(|seed| random_call(&kernel, seed)) {
                compiled.assert_agrees(&call, &reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs)));
            }
        }
    }
}

#[test]
fn results_are_streamed_after_a_peel_unless_they_are_added_to() {
    let is_streamed = |statement: &Statement| matches!(statement, Statement::Stream { .. });
    let (lanes, tasks) = (&factors(&[(1, 8)])[0], factors(&[(0, 2)]));
    let stage = json!({ "tasks": tasks, "registers": factors(&[(0, 1), (1, 2)]), "lanes": lanes, "streams": true, "peels": true });
    assert!(count(&statements("jacobi2d", "T=f32 M=9 N=203", stage), is_streamed) >= 2);
    let stage = json!({ "layers": [factors(&[(2, 4)])], "lanes": lanes, "streams": true });
    assert_eq!(count(&statements("matmul", "T=f32 I=5 J=32 K=9", stage), is_streamed), 0);
}

#[test]
fn each_line_is_prefetched_once_even_past_the_end() {
    let ahead = json!([{ "operand": 0, "dim": 1, "distance": 4096 }]);
    let stage = json!({ "registers": factors(&[(0, 3), (1, 4)]), "lanes": factors(&[(1, 8)])[0], "prefetches": ahead });
    let code = statements("matvec", "T=f32 I=6 K=128", stage);
    assert_eq!(count(&code, |statement| matches!(statement, Statement::Prefetch(_))), 3 * 2);
}

#[test]
fn dimensions_that_run_on_in_every_buffer_become_one() {
    let parameters = "T=f32 N=2 P=3 Q=5 K=4 R=1 S=1 C=6 SH=1 SW=1";
    let kernel = instance("mdh/mcc.mdh", parameters.split(' ').filter_map(|pair| pair.split_once('=')));
    let schedule = lowering::schedule(&kernel, &Config { stages: vec![Default::default()], ..Config::default() })
        .unwrap()
        .to_string();
    assert_eq!(schedule, "for q by 1\n  for k by 1\n    reduce c by 1\n      O <- I, F\n");
}

/// A second term would only spill the first one's registers.
#[test]
fn a_long_term_that_is_only_compared_is_not_unrolled() {
    let kernel = instance("mdh/prl.mdh", [("T", "si32"), ("I", "1024"), ("J", "32768")].into_iter());
    let machine = Machine::of_cpu(2, |_| true, [48 << 10, 1 << 20, 32 << 20]);
    let schedule = lowering::explain(&kernel, &lowering::default_config(&kernel, &[], &machine)).unwrap();
    assert!(schedule.contains("reduce j by 1\n") && schedule.contains("skipping losers"), "{schedule}");
}

#[test]
fn terms_that_lose_are_only_compared() {
    for lanes in factors(&[(0, 8), (1, 8)]).as_array().unwrap() {
        let stage = json!({ "registers": factors(&[(0, 2), (1, 2)]), "lanes": lanes, "skips": true });
        let code = statements("prl", "T=si32 I=21 J=333", stage);
        assert!(count(&code, |statement| matches!(statement, Statement::Let(_, Op::Any(_)))) > 0);
    }
}
