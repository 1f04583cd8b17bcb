//! The kernel IR as OpenCL C or CUDA C. Vectors become their lanes, except in aligned loads and stores.
//!
//! Nothing that a user named reaches the text: memories and values go by their numbers.

mod dialect;
mod expressions;
mod intrinsics;
mod memory;
mod statements;

use std::collections::{BTreeSet, HashMap};

pub use dialect::Dialect;
use lowering::Grid;
use lowering::kir::{Launch, MemoryId, Op, Place, Program, Statement, Value};
use mdh::{Factor, Size};

pub fn device_source(program: &Program, dialect: Dialect) -> String {
    let plan = program.host_plan();
    let mut text = String::new();
    for (id, memory) in &program.memories {
        if let Place::Constant(values) = &memory.place {
            let cells: Vec<_> = values.iter().map(|&value| dialect.literal(value)).collect();
            let declaration = dialect.constant_array(memory.ty, &format!("{id}[{}]", cells.len()));
            text += &format!("{declaration} = {{{}}};\n", cells.join(", "));
        }
    }
    for (number, (launch, grid)) in program.launches.iter().zip(&plan.grids).enumerate() {
        let (lanes, negated) = Default::default();
        let mut printer = Printer { program, launch, dialect, text, depth: 0, lanes, negated, temporaries: 0 };
        printer.function(number, grid);
        text = printer.text;
    }
    dialect.prelude(plan.uses_f64, program.has_short_indices) + &intrinsics::definitions(program, &text) + &text
}

/// Prints one launch.
struct Printer<'a> {
    program: &'a Program,
    launch: &'a Launch,
    dialect: Dialect,
    text: String,
    depth: usize,
    /// The name or literal of each lane of a value.
    lanes: HashMap<Value, Vec<String>>,
    /// The signed integers that are the negatives of others.
    negated: HashMap<Value, Value>,
    temporaries: usize,
}

impl Printer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(["  ".repeat(self.depth).as_str(), line.as_ref(), "\n"]);
    }

    fn nested(&mut self, opening: impl AsRef<str>, inside: impl FnOnce(&mut Self)) {
        self.line(format!("{} {{", opening.as_ref()));
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        self.line("}");
    }

    fn function(&mut self, number: usize, grid: &Grid) {
        let (program, dialect, global) = (self.program, self.dialect, self.dialect.global());
        let (mut used, mut written) = (BTreeSet::new(), BTreeSet::new());
        for statement in self.launch.body.walk() {
            match statement {
                Statement::Let(_, Op::Load { from, .. }) | Statement::Copy { from, .. } => used.extend([from.memory]),
                Statement::Store { to, .. } => written.extend([to.memory]),
                _ => {}
            }
        }
        // What other threads may change is not `restrict`, which would let its loads pass a barrier.
        let pointer = |id: MemoryId| match (written.contains(&id), program.memories[id].ty) {
            (true, ty) => (format!("{global}{ty}*"), ""),
            (false, ty) => (format!("const {global}{ty}*"), dialect.restrict()),
        };
        let arguments = program.memories.iter().filter(|(_, memory)| matches!(memory.place, Place::Argument(_)));
        let mut parameters: Vec<_> =
            arguments.map(|(id, _)| format!("{}{} {id}", pointer(id).0, pointer(id).1)).collect();
        parameters.extend([format!("{global}ui8* scratch"), format!("{global}ui32* status")]);
        parameters.extend((0..program.size_arguments).map(|index| format!("si64 n{index}")));

        self.line("");
        self.line(dialect.entry(self.launch.threads));
        self.nested(format!("{}({})", grid.entry, parameters.join(", ")), |printer| {
            let mut offset = 0;
            for (id, cells) in program.shared(number) {
                let ty = program.memories[id].ty;
                printer.line(match dialect == Dialect::Cuda && grid.dynamic_shared_bytes() > 0 {
                    true => format!("{ty}* const {id} = ({ty}*)(dynamic_shared() + {offset});"),
                    false => dialect.shared_array(ty, &format!("{id}[{cells}]")) + ";",
                });
                offset += (cells * ty.bytes()).next_multiple_of(16);
            }
            for &id in used.union(&written) {
                if let Place::Scratch { offset, .. } = &program.memories[id].place {
                    let (ty, restrict) = pointer(id);
                    printer.line(format!("{ty}{restrict} {id} = ({ty})(scratch + {});", size(offset)));
                }
            }
            printer.statements(&printer.launch.body);
        });
    }
}

fn size(of: &Size) -> String {
    let factor = |factor: &Factor| match factor {
        Factor::Argument(index) => format!(" * n{index}"),
        Factor::Tiles(whole, tile) => format!(" * ({} / {})", size(&(whole.clone() + tile - 1)), size(tile)),
        Factor::Least(a, b) => format!(" * ({0} < {1} ? {0} : {1})", size(a), size(b)),
    };
    let term = |(factors, coefficient): (&[Factor], i64)| {
        format!("(si64){coefficient}{}", factors.iter().map(factor).collect::<String>())
    };
    if of.is_zero() { "0".into() } else { format!("({})", of.terms().map(term).collect::<Vec<_>>().join(" + ")) }
}
