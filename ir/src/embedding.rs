//! A user's kernel as md_homs over matrices.
//!
//! An md_hom of a graph has one result, which it writes whole. So each output gets an md_hom of its own, and a copy
//! rearranges it where the output view does more than order the dimensions.

mod components;
mod outputs;

use mdh::{Access, Affine, Buffer, Combine, Comparison, Kernel, Operand, Role, Scalar};

use self::outputs::Written;
use crate::cell::{Cell, CellBuilder};
use crate::{Graph, HomOperand, MatrixType, Position, Term, Type, ValueType, View};

/// A constant is written out by a chain of selections, whose work grows with the square of its cells.
const MAX_CONSTANT_CELLS: usize = 4096;

/// One argument of the kernel's scalar function.
enum Argument {
    /// The md_hom's operand with this number.
    Operand(usize),
    /// An offset, and operands that are indices, each with its step.
    Index(i64, Vec<(usize, i64)>),
}

impl Graph {
    /// `kernel` is verified, has one stage of constant sizes, and `checks` has the message of each of its checks. Each
    /// of `inputs` has the cells of its buffer, with the first axis as its rows if there are several, and is converted
    /// to the buffer's type. The outputs are arranged likewise: as a column with one axis, and as a scalar with none.
    pub fn embed(&mut self, kernel: &Kernel, inputs: &[Term], checks: &[&'static str]) -> Result<Vec<Term>, String> {
        let stage = &kernel.stages[0];
        let extents: Vec<_> = stage.extents_at(&[]).into_iter().map(|extent| extent as usize).collect();
        let (operands, arguments) = self.input_view(kernel, inputs, &extents)?;
        let mut results = Vec::new();
        for (component, access) in stage.outputs.iter().enumerate() {
            let Some(access) = access else { continue };
            let buffer = &kernel.buffers[access.buffer];
            let written = Written::new(buffer, &address(kernel, access), &extents)?;
            let needed = components::needed_for(component, stage);
            let restricted = |combine: &Combine| components::restrict(combine, &needed);
            let dimensions = extents.iter().copied().zip(stage.combine.iter().map(restricted)).collect();
            let computed = self.push_hom(dimensions, &operands, written.indexing(), |f, cells| {
                let arguments: Vec<_> = arguments.iter().map(|argument| argument.value(f, cells)).collect();
                let all = f.call(&stage.function, &arguments, checks);
                needed.iter().map(|&component| all[component]).collect()
            });
            let result = reshaped(written.arrange(self, computed), matrix_shape(buffer));
            results.push(if buffer.shape.is_empty() { result.as_scalar() } else { result });
        }
        Ok(results)
    }

    fn input_view(
        &mut self,
        kernel: &Kernel,
        inputs: &[Term],
        extents: &[usize],
    ) -> Result<(Vec<HomOperand>, Vec<Argument>), String> {
        let mut terms: Vec<_> = kernel.inputs().map(|(id, _)| id).zip(inputs.iter().copied()).collect();
        for (id, buffer) in &kernel.buffers {
            if let Role::Constant(cells) = &buffer.role {
                terms.push((id, self.table(&buffer.name, cells)?));
            }
        }
        let (mut operands, mut arguments) = (Vec::new(), Vec::new());
        let mut add = |operand| {
            operands.push(operand);
            operands.len() - 1
        };
        for operand in &kernel.stages[0].operands {
            arguments.push(match operand {
                Operand::Index(index) => {
                    let steps = steps(index, extents).map(|(dim, step)| (add(HomOperand::Index(dim)), step));
                    Argument::Index(index.offset.evaluate(&[]), steps.collect())
                }
                Operand::Read(access) => {
                    let &(_, term) = terms.iter().find(|(id, _)| *id == access.buffer).expect("only these are read");
                    Argument::Operand(add(self.read(kernel, access, term, extents)))
                }
            });
        }
        Ok((operands, arguments))
    }

    /// By row and column where that is possible, since the optimizer knows most about such reads.
    fn read(&mut self, kernel: &Kernel, access: &Access, term: Term, extents: &[usize]) -> HomOperand {
        let buffer = &kernel.buffers[access.buffer];
        let position =
            |at: &Affine| Position::Affine { offset: at.offset.evaluate(&[]), steps: steps(at, extents).collect() };
        let first = || Position::affine(0, &[]);
        let own = access.affine_positions().expect("a kernel file has only affine accesses");
        let view = match (&own[..], &buffer.role) {
            (_, Role::Constant(_)) => View::new(term, [position(&address(kernel, access)), first()]),
            ([], _) => View::new(term, [first(), first()]),
            ([only], _) if term.shape()[0] == 1 => View::new(term, [first(), position(only)]),
            ([only], _) => View::new(term, [position(only), first()]),
            ([row, columns @ ..], _) => {
                View::split(term, position(row), axes(buffer).skip(1).zip(columns.iter().map(|at| position(at))))
            }
        };
        let walked = |side: &[crate::Axis]| match side {
            [crate::Axis { extent, position: Position::Affine { offset: 0, steps } }] => match steps[..] {
                [] if *extent == 1 => Some(None),
                [(dim, 1)] if extents[dim] == *extent => Some(Some(dim)),
                _ => None,
            },
            _ => None,
        };
        match view.axes.each_ref().map(|side| walked(side)) {
            [Some(row), Some(column)] if row != column || row.is_none() => HomOperand::Read(term, [row, column]),
            _ => self.view(view),
        }
    }

    /// The cells of a constant, as a column that is stored.
    fn table(&mut self, name: &str, cells: &[Scalar]) -> Result<Term, String> {
        if cells.len() > MAX_CONSTANT_CELLS {
            return Err(format!("the constant `{name}` has over {MAX_CONSTANT_CELLS} cells; make it an input"));
        }
        let table = self.generate([cells.len(), 1], &[HomOperand::Index(0)], |f, index| {
            let first = f.scalar(cells[0]);
            (1..).zip(&cells[1..]).fold(first, |others, (place, &cell)| {
                let (is_it, cell) = (f.test(Comparison::Eq, index[0], place), f.scalar(cell));
                f.select(is_it, cell, others)
            })
        });
        self.hom_mut(table).is_packing = true;
        Ok(table)
    }
}

impl Argument {
    fn value(&self, f: &mut CellBuilder, operands: &[Cell]) -> Cell {
        match self {
            Self::Operand(number) => operands[*number],
            Self::Index(offset, steps) => {
                let mut sum = (*offset != 0).then(|| f.constant(ValueType::SI64, *offset));
                for &(number, step) in steps {
                    let (index, factor) = (operands[number], f.constant(ValueType::SI64, step));
                    let term = if step == 1 { index } else { f.multiply(index, factor) };
                    sum = Some(sum.map_or(term, |sum| f.add(sum, term)));
                }
                sum.unwrap_or_else(|| f.constant(ValueType::SI64, 0))
            }
        }
    }
}

/// The dimensions that move a position, each with its step.
fn steps(position: &Affine, extents: &[usize]) -> impl Iterator<Item = (usize, i64)> {
    let all = position.steps.iter().map(|step| step.evaluate(&[])).enumerate();
    all.filter(move |&(dim, step)| step != 0 && extents[dim] > 1)
}

fn address(kernel: &Kernel, access: &Access) -> Affine {
    kernel.address(access, kernel.stages[0].dimensions()).expect("a kernel file has only affine accesses")
}

fn axes(buffer: &Buffer) -> impl Iterator<Item = usize> {
    buffer.shape.iter().map(|size| size.evaluate(&[]) as usize)
}

fn matrix_shape(buffer: &Buffer) -> [usize; 2] {
    let mut axes = axes(buffer);
    [axes.next().unwrap_or(1), axes.product()]
}

/// `term` is row-major.
fn reshaped(term: Term, shape: [usize; 2]) -> Term {
    Term { ty: Type::Matrix(MatrixType::dense(term.element(), shape)), ..term }
}
