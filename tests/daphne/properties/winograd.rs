//! Winograd's filtering keeps to its bound, and gives way to the plain sum where a value is not finite.

use devices::cpu::Flush;
use machine::Machine;
use mdh::{Cells, Kernel, Scalar, reference};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::forms::instantiated;
use super::harness::{Compiled, Target, input_cells};
use super::strategies::configure;
use crate::generator::Call;

const CHANNELS: f64 = 9.0;
const CONVOLUTION: &str = "K<R, S> := out_view( O<f32>: (g,k,y,x,c,r,s) -> (g,k,y,x) ) o
    md_hom<2, 10, 7, 9, 9, R, S>( *, (++, ++, ++, ++, +, +, +) ) o
    inp_view( W<f32>: (g,k,y,x,c,r,s) -> (g,k,c,r,s), X<f32>: (g,k,y,x,c,r,s) -> (g, c, y+r, x+s) )";

fn filtered(kernel: &Kernel) -> Compiled<'_> {
    let machine = Machine::host(2);
    let (config, _) = configure("winograd ; auto", kernel, &[], &machine).unwrap();
    Compiled::new(kernel, &config, &machine, Target::Cpu)
}

/// Numbers from -1 to 1, but for one cell of each input.
fn call(kernel: &Kernel, odd: [f32; 2]) -> Call {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let input = |((_, buffer), odd): ((_, &mdh::Buffer), f32)| {
        Cells::encode(
            (0..buffer.cells(&[]))
                .map(|cell| Scalar::F32(if cell == 40 { odd } else { random.random_range(-1.0..1.0) })),
        )
    };
    Call { sizes: Vec::new(), inputs: kernel.inputs().zip(odd).map(input).collect() }
}

#[test]
fn each_window_keeps_to_the_bound() {
    for (pairs, dimensions) in [("R=3 S=3", 2), ("R=5 S=2", 2), ("R=1 S=4", 1)] {
        let kernel = instantiated(CONVOLUTION, pairs);
        let (call, mut code) = (call(&kernel, [1.0; 2]), filtered(&kernel));
        let (expected, outputs) =
            (reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs)), code.call(&call, Flush::End).unwrap());
        let error = |cell: &reference::Cell| {
            (code.output_cells(&outputs)[0].get(cell.index).to_f64() - cell.low.to_f64().midpoint(cell.high.to_f64()))
                .abs()
        };
        let worst = expected.cells(0).iter().map(error).max_by(f64::total_cmp).unwrap();
        let bound = (CHANNELS + 32.0) * f64::from(f32::EPSILON) / 2.0 * 58_f64.powi(dimensions) * CHANNELS;
        // Errors of random signs stay far below it.
        assert!(worst < bound / 50.0, "{pairs}: {worst} against {bound}");
    }
}

#[test]
fn infinities_and_nans_reach_only_the_results_that_they_enter() {
    let kernel = instantiated(CONVOLUTION, "R=3 S=3");
    let mut code = filtered(&kernel);
    for odd in [[1.0, f32::INFINITY], [f32::NAN, 1.0], [0.5, 1e38]] {
        let call = call(&kernel, odd);
        let (expected, outputs) =
            (reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs)), code.call(&call, Flush::End).unwrap());
        expected.compare(&code.output_cells(&outputs)).unwrap_or_else(|mismatch| panic!("{odd:?}: {mismatch}"));
    }
}
