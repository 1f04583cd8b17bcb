//! Configurations that are said to give the same bits do.

use devices::cpu::Flush;
use mdh::{Cells, Scalar};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::harness::{Compiled, Dice, Space, Target};
use super::seeds;
use crate::generator::Case;

#[test]
fn configurations_that_group_alike_give_the_same_bits() {
    let mut compared = 0;
    for seed in seeds::chosen(0..120) {
        let (Case { kernel, mut calls, .. }, mut dice) = (Case::draw(seed), Dice::new(seed));
        let combines_floats = |stage: &mdh::Stage| {
            stage.combine.iter().any(|it| it.operator().is_some())
                && stage.function.result_types().iter().any(|ty| ty.is_float())
        };
        if !kernel.stages.iter().any(combines_floats) {
            continue;
        }
        // The generator's values are often exact, which would hide the grouping.
        let (call, mut random) = (&mut calls[0], ChaCha8Rng::seed_from_u64(seed));
        for ((_, buffer), bytes) in
            kernel.inputs().zip(&mut call.inputs).filter(|((_, buffer), _)| buffer.ty.is_float())
        {
            *bytes = Cells::encode(
                (0..buffer.cells(&call.sizes)).map(|_| Scalar::F64(random.random_range(0.5..1.5)).cast(buffer.ty)),
            );
        }
        let machine = Target::Cpu.random_machine(&mut dice);
        let mut draw = |space: Space| space.draw(&kernel, &call.sizes, &machine, &mut dice);
        let model = draw(if seed % 2 == 0 { Space::Default } else { Space::Searched });
        let alike =
            |_| lowering::grouped_like(&kernel, &draw(Space::Searched), &model).filter(|config| *config != model);
        let Some(other) = (0..8).find_map(alike) else { continue };
        let [first, second] = [model, other].map(|config| {
            let outputs = Compiled::new(&kernel, &config, &machine, Target::Cpu).call(call, Flush::End).ok()?;
            let cells = kernel.outputs().zip(&outputs).map(|((_, buffer), bytes)| Cells { ty: buffer.ty, bytes });
            // A NaN's sign and payload are left open.
            let bits = |cell: Scalar| (!cell.to_f64().is_nan()).then(|| cell.bits());
            Some(Vec::from_iter(cells.flat_map(|cells| (0..cells.len()).map(move |at| bits(cells.get(at))))))
        });
        assert!(first == second, "seed {seed}:\n{kernel}");
        compared += 1;
    }
    assert!(compared > 10 || std::env::var_os("DAPHNE_SEEDS").is_some(), "{compared}");
}
