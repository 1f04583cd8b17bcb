//! Addresses past 2^31 and 2^32 bytes.

use devices::cpu::{Flush, Guarded, LoadedKernel, Threads};
use machine::Machine;
use mdh::{Cells, ScalarType};

use super::harness::{Dice, Space};

#[test]
fn rows_that_lie_gigabytes_apart_are_found() {
    const ROWS: usize = 19;
    const STRIDE: usize = (1 << 28) + 5;
    let text = format!(
        "Sums<T | I> := out_view(O: (i,k) -> (i)) o md_hom<I, 37>(id, (++, +)) o inp_view(A: (i,k) -> ({STRIDE} * i + k))"
    );
    let file = frontend::kernel::parse(&frontend::Source::new("sums.mdh", &text)).unwrap();
    let kernel = file.instantiate(&file.arguments([("T", "ui8"), ("I", &*ROWS.to_string())]).unwrap()).unwrap().kernel;
    // Only the pages that are written take memory.
    let mut input = Guarded::new(STRIDE * (ROWS - 1) + 37, Flush::End).unwrap();
    (0..ROWS).for_each(|row| input[row * STRIDE..][..37].fill(row as u8 + 1));
    let (machine, threads) = (Machine::host(2), Threads::new(2));
    for (seed, space) in
        (0..).zip([Space::Default, Space::Searched, Space::Searched, Space::Arbitrary, Space::Arbitrary])
    {
        let config = space.draw(&kernel, &[], &machine, &mut Dice::new(seed));
        let mut code =
            LoadedKernel::load(&kernel, &devices::compile_for_cpu(&kernel, &config, &machine).unwrap()).unwrap();
        let mut sums = [0; ROWS];
        code.call(&threads, &[], &[Cells { ty: ScalarType::Ui8, bytes: &input }], &mut [&mut sums]).unwrap();
        assert_eq!(sums, std::array::from_fn(|row| (37 * (row + 1)) as u8), "{config}");
    }
}
