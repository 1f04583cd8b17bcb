//! Tables that are read at narrow codes: in registers where the CPU permutes bytes, and else a lane at a time.

use lowering::Config;
use lowering::kir::{Op, Statement};
use machine::Machine;
use mdh::{Kernel, reference};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::harness::{Compiled, Target, input_cells};
use crate::generator::Call;

fn decoder(ty: &str, entries: usize, length: usize) -> Kernel {
    let text = "fn entry(found, code) = found;
        Decode<T | J, I, E> := out_view( O<T>: (j,i) -> (j,i) ) o md_hom<J, I>( entry, (++, ++) ) o
          inp_view( D<T>[J, E] clamp: (j,i) -> (j, C(j,i)), C<ui8>[J, I + 3]: (j,i) -> (j,i) )";
    let file = frontend::kernel::parse(&frontend::Source::new("decode.mdh", text)).unwrap();
    let [entries, length] = [entries, length].map(|number| number.to_string());
    let arguments = file.arguments([("T", ty), ("J", "3"), ("I", &length), ("E", &entries)]).unwrap();
    file.instantiate(&arguments).unwrap().kernel
}

fn permutes(kernel: &Kernel, config: &Config, machine: &Machine) -> bool {
    let program = lowering::lower(kernel, config, machine).unwrap();
    program.launches.iter().flat_map(|it| it.body.walk()).any(|it| matches!(it, Statement::Let(_, Op::Permute(..))))
}

#[test]
fn every_byte_of_every_entry_is_found() {
    let stage = json!({ "lanes": { "dim": 1, "size": 64 } });
    let config: Config = serde_json::from_value(json!({ "stages": [stage] })).unwrap();
    let (machine, mut random) = (Machine::host(1), ChaCha8Rng::seed_from_u64(0));
    for ty in ["ui8", "si16", "si32", "si64"] {
        for (entries, length) in [(1, 64), (17, 129), (128, 63), (150, 700), (256, 2050), (300, 1024)] {
            let kernel = decoder(ty, entries, length);
            let bytes = |(_, buffer): (_, &mdh::Buffer)| {
                Vec::from_iter((0..buffer.cells(&[]) * buffer.ty.bytes()).map(|_| random.random::<u8>()))
            };
            let call = Call { sizes: Vec::new(), inputs: kernel.inputs().map(bytes).collect() };
            let expected = reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs));
            Compiled::new(&kernel, &config, &machine, Target::Cpu).assert_agrees(&call, &expected);
            assert_eq!(permutes(&kernel, &config, &machine), machine.permutes_bytes, "{ty}, {entries} entries");
        }
    }
}

#[test]
fn the_default_permutes_for_long_runs_of_codes_where_it_can() {
    for (has_vbmi, length, is_wanted) in [(true, 5000, true), (true, 100, false), (false, 5000, false)] {
        let machine = Machine::of_cpu(2, |feature| has_vbmi || feature != "avx512vbmi", [48 << 10, 1 << 20, 32 << 20]);
        let kernel = decoder("f64", 256, length);
        assert_eq!(permutes(&kernel, &lowering::default_config(&kernel, &[], &machine), &machine), is_wanted);
    }
}
