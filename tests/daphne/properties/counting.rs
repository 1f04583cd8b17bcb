//! Counts that run in bytes are exact for keys and data on both sides of a byte's range, and for runs that overflow one.

use frontend::Source;
use mdh::{Cells, ScalarType};

use super::harness::{Space, Target, check};
use crate::generator::Call;

const EDGES: [i64; 14] = [0, 1, -1, 126, 127, 128, -127, -128, -129, 254, 255, 256, 65_537, i64::MIN];
const LENGTH: usize = 30_011;

#[test]
fn counts_are_exact_at_the_limits_of_a_byte() {
    let tests = ["key == x", "key != x", "x < key", "x >= key && x <= 100", "x > key || x == 1"];
    let types = [ScalarType::Si32, ScalarType::Ui32, ScalarType::Si64, ScalarType::Ui8, ScalarType::Si8];
    for (seed, (test, ty)) in (0..).zip(tests.into_iter().zip(types)) {
        let text = format!(
            "fn hit(key, x) = as.si32({test});
             Count := out_view(O<si32>: (b,e) -> (b)) o md_hom<3, {LENGTH}>(hit, (++, +)) o
                      inp_view(Keys<{ty}>: (b,e) -> (b), X<{ty}>: (b,e) -> (e))"
        );
        let file = frontend::kernel::parse(&Source::new("count.mdh", &text)).unwrap();
        let kernel = file.instantiate(&file.arguments([]).unwrap()).unwrap().kernel;
        let machine = lowering::Machine::host(1);
        let schedule = lowering::schedule(&kernel, &lowering::default_config(&kernel, &[], &machine)).unwrap();
        assert!(schedule.to_string().contains("counting in bytes"), "{test}: {schedule}");

        // The first two thirds are equal, so that one byte would have to count them all.
        let data = Cells::encode((0..LENGTH).map(|at| ty.of(EDGES[at.saturating_sub(20_000) % EDGES.len()])));
        let call = |key| Call {
            sizes: Vec::new(),
            inputs: vec![Cells::encode([0, 1, key].map(|key| ty.of(key))), data.clone()],
        };
        check(&kernel, &EDGES.map(call), &[Space::Default, Space::Searched, Space::Arbitrary], seed, Target::Cpu);
    }
}
