//! Chooses, for the dense inputs of a block, a sparse or a compressed form that its kernels had better read.

use ir::{Block, BlockInput, Encoding, KernelInput, Plan, Step, ValueId};
use values::{Matrix, Value};

use super::{Planner, Slots};
use crate::compression::{Aim, Compressed};

/// Listing the entries of a matrix takes about as long as this many products with it, and is not worth it for fewer cells.
const RUNS_TO_LIST: u32 = 4;
const CELLS_TO_LIST: usize = 1 << 18;
/// A single product repays it if the other factor is this wide.
const WIDTH_TO_LIST: usize = 256;
/// Encoding is repaid by about so many passes, if the matrix is too large for the caches.
const RUNS_TO_ENCODE: u32 = 24;
const BYTES_TO_ENCODE: usize = 32 << 20;
/// With more, a kernel does not wait for memory.
const MOST_POINTS_A_CELL: u64 = 4;

#[derive(Default)]
pub struct Representations {
    /// Since its loop was entered.
    runs: u32,
    /// The inputs that a loop does not change, and that were found to be mostly zeros.
    non_zeros: Vec<(ValueId, usize)>,
    /// The inputs whose cells it has had encoded.
    encoded: Vec<ValueId>,
    /// Each factor of a product of two inputs, with the other one and the axis of that which the product keeps.
    factors: Vec<(ValueId, ValueId, usize)>,
}

/// Unless the script has said how it is to be stored, or where.
fn free(value: &Value) -> Option<&Matrix> {
    let Value::Matrix(matrix @ Matrix { storage, pattern: None, .. }) = value else { return None };
    let is_hinted = storage.hints.stays_dense || storage.hints.place.is_some() || storage.hints.devices.is_some();
    (storage.is_on_host() && storage.dictionary.is_none() && !is_hinted && !storage.stays_encoded()).then_some(matrix)
}

fn few_non_zeros(value: &Value) -> Option<usize> {
    let matrix = free(value)?;
    let cells = matrix.ty.shape[0] * matrix.ty.shape[1];
    (cells >= CELLS_TO_LIST).then(|| matrix.estimate_non_zeros()).filter(|&found| found < cells / 8)
}

impl Representations {
    pub fn of(block: &Block) -> Self {
        let is_input = |value: &ValueId| block.inputs.iter().any(|input| input.value == *value);
        let products = block.operations.iter().filter(|it| it.calls(&["@"]) && it.operands.iter().all(is_input));
        let factors =
            products.flat_map(|it| [(it.operands[0], it.operands[1], 1), (it.operands[1], it.operands[0], 0)]);
        Self { factors: factors.collect(), ..Self::default() }
    }

    pub fn leave_loop(&mut self) {
        self.runs = 0;
        self.non_zeros.clear();
    }

    /// Before each run. `remaining` counts the iterations of the innermost `for` loop.
    pub fn advance<P: Planner>(
        &mut self,
        inputs: &[BlockInput],
        latest: Option<&Plan<P::Kernel>>,
        remaining: u64,
        slots: &Slots,
        planner: &P,
    ) {
        self.runs = self.runs.saturating_add(1);
        let invariants = || inputs.iter().filter(|input| input.is_invariant).map(|input| input.value);
        if self.runs == RUNS_TO_LIST {
            self.non_zeros = invariants().filter_map(|value| Some((value, few_non_zeros(&slots[value])?))).collect();
        }
        let is_due = self.runs == RUNS_TO_ENCODE || self.runs == RUNS_TO_LIST + 1 && remaining >= RUNS_TO_ENCODE.into();
        let Some(plan) = latest.filter(|_| is_due && planner.compresses()) else { return };
        for value in invariants() {
            let is_large =
                |matrix: &&Matrix| matrix.storage.bytes() >= BYTES_TO_ENCODE && !matrix.storage.is_on_device();
            let Some(matrix) = free(&slots[value]).filter(is_large).filter(|it| waits_for(plan, value, it, planner))
            else {
                continue;
            };
            // Without the memory for it, the loop goes on as it was.
            if matrix.storage.encoded::<Compressed>().is_none()
                && let Ok(Some(form)) =
                    Compressed::of(&matrix.storage, matrix.ty.as_stored(matrix.ty.shape), Aim::Speed)
            {
                matrix.storage.add_encoded(form);
            }
            self.encoded.extend((!self.encoded.contains(&value)).then_some(value));
        }
    }

    /// See [`ir::Observed::non_zeros`].
    pub fn non_zeros(&self, value: ValueId, slots: &Slots) -> Option<usize> {
        let is_wide = |&(own, other, axis): &(ValueId, ValueId, usize)| {
            own == value && matches!(&slots[other], Value::Matrix(other) if other.ty.shape[axis] >= WIDTH_TO_LIST)
        };
        let known = self.non_zeros.iter().find(|(own, _)| *own == value).map(|&(_, count)| count);
        // It is rounded, so that similar matrices share a plan.
        let sampled = || few_non_zeros(&slots[value]).map(|count| count.next_power_of_two() / 4 * 3);
        known.or_else(|| self.factors.iter().any(is_wide).then(sampled)?)
    }

    pub fn encoding(&self, value: ValueId, slots: &Slots) -> Option<Encoding> {
        let matrix = matches!(slots[value], Value::Matrix(_) | Value::Tensor(..)).then(|| slots[value].matrix())?;
        let is_wanted =
            || matrix.storage.stays_encoded() || !matrix.storage.is_on_host() || self.encoded.contains(&value);
        Compressed::encoding_of(matrix).filter(|_| is_wanted())
    }
}

/// Whether each iteration reads all of a matrix, and does little with each cell.
fn waits_for<P: Planner>(plan: &Plan<P::Kernel>, value: ValueId, matrix: &Matrix, planner: &P) -> bool {
    let (cells, mut points) = ((matrix.ty.shape[0] * matrix.ty.shape[1]) as u64, Vec::new());
    for step in &plan.steps {
        let Step::Kernel(call) = step else { continue };
        let kernel = planner.kernel(&call.kernel);
        for ((id, _), _) in kernel.inputs().zip(&call.inputs).filter(|(_, input)| **input == KernelInput::Value(value))
        {
            let readers = kernel.stages.iter().filter(|stage| stage.reads().any(|read| read.buffer == id));
            points
                .extend(readers.map(|stage| if call.walks.is_empty() { stage.points(&call.sizes) } else { u64::MAX }));
        }
    }
    points.into_iter().max().is_some_and(|most| (cells / 2..=cells * MOST_POINTS_A_CELL).contains(&most))
}
