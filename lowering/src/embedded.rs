//! What the devices without floats can take, and where a program in eBPF finds its memories.

use cranelift_entity::SecondaryMap;
use machine::{Embedded, Machine};
use mdh::{Cells, Invalid, Kernel, Place, Size};
use serde::{Deserialize, Serialize};

use crate::circuit::Circuit;
use crate::config::CircuitConfig;
use crate::kir::{self, MemoryId, Program};

const WORD_BYTES: i64 = 8;

/// Refuses a kernel that no configuration could bring to the machine.
pub fn admit(kernel: &Kernel, machine: &Machine) -> Result<(), Invalid> {
    let Some(embedded) = machine.embedded else { return Ok(()) };
    let device = if embedded == Embedded::Bpf { "eBPF" } else { "a circuit" };
    for (number, stage) in kernel.stages.iter().enumerate() {
        let operands = stage.operands.iter().enumerate();
        let operands = operands.map(|(index, it)| (Place::Operand { stage: number, index }, kernel.operand_type(it)));
        let functions = stage.combine.iter().filter_map(|it| Some(&it.operator()?.0)).chain([&stage.function]);
        let nodes = functions.flat_map(|function| function.nodes()).map(|(.., ty)| (Place::Stage(number), ty));
        if let Some((place, ty)) = operands.chain(nodes).find(|(_, ty)| ty.is_float()) {
            return Err(Invalid { place, problem: format!("{device} takes only integers, and this has {ty}") });
        }
    }
    match embedded {
        Embedded::Fpga(_) => Circuit::new(kernel, CircuitConfig::NARROWEST).map(drop),
        Embedded::Bpf => Ok(()),
    }
}

/// One block of bytes holds all that a program reads and writes. It starts with a word for the status, as a
/// [`crate::HostPlan`] has one. Offsets are in bytes, and multiples of 8.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockPlan {
    /// The words after the status: the size arguments, and then the offset of each memory. There are none for fixed sizes.
    pub words: Vec<Size>,
    pub memories: SecondaryMap<MemoryId, Size>,
    /// The offsets of the inputs, then of the outputs.
    pub arguments: Vec<Size>,
    pub constants: Vec<(Size, Vec<u8>)>,
    pub bytes: Size,
    /// For each launch, how often it is called, with the numbers from 0.
    pub tasks: Vec<Size>,
}

impl Program {
    pub fn block_plan(&self, kernel: &Kernel) -> BlockPlan {
        let words = if self.size_arguments == 0 { 0 } else { self.size_arguments + self.memories.len() };
        let mut end = Size::from(WORD_BYTES * (1 + words as i64));
        let mut take = |bytes: Size| {
            let next = end.clone() + bytes.div_ceil(&WORD_BYTES.into()) * WORD_BYTES;
            std::mem::replace(&mut end, next)
        };
        let arguments = Vec::from_iter(kernel.arguments().map(|it| take(it.span() * it.ty.bytes() as i64)));
        let (scratch, mut constants, mut memories) =
            (take(self.scratch_bytes.clone()), Vec::new(), SecondaryMap::new());
        for (id, memory) in &self.memories {
            memories[id] = match &memory.place {
                kir::Place::Argument(number) => arguments[*number].clone(),
                kir::Place::Scratch { offset, .. } => scratch.clone() + offset,
                kir::Place::Constant(values) => {
                    let bytes = Cells::encode(values.iter().copied());
                    constants.push_mut((take((bytes.len() as i64).into()), bytes)).0.clone()
                }
                _ => unreachable!("only a CPU or a GPU has other memories"),
            };
        }
        let all =
            (0..self.size_arguments).map(Size::argument).chain(self.memories.keys().map(|id| memories[id].clone()));
        let (words, tasks) = (all.take(words).collect(), self.launches.iter().map(|it| it.tasks.clone()).collect());
        BlockPlan { words, memories, arguments, constants, bytes: end, tasks }
    }
}
