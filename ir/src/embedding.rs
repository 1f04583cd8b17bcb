//! A user's kernel as part of a block's graph. Its stages are taken over as they are, and only its buffers are renamed.

use cranelift_entity::{EntityRef, SecondaryMap};
use mdh::{Access, Buffer, BufferId, CheckId, Kernel, Producer, Role};

use crate::view::{Position, View};
use crate::{Graph, Shape, Term};

impl Graph {
    /// `kernel` is verified and has constant sizes, and `checks` has the message of each of its checks. Each of `inputs` has
    /// the cells of its buffer, with the first axis as its rows if there are several, and is converted to the buffer's
    /// type. The outputs are arranged likewise: as a column with one axis, and as a scalar with none. They are tensors if an input is.
    pub fn embed(&mut self, kernel: &Kernel, inputs: &[Term], checks: &[&'static str]) -> Result<Vec<Term>, String> {
        let first_check = self.checks.len();
        checks.iter().for_each(|message| _ = self.check(message));
        let (mut given, mut own) = (SecondaryMap::<BufferId, Option<Term>>::new(), SecondaryMap::new());
        kernel.inputs().zip(inputs).for_each(|((id, _), &term)| given[id] = Some(term));
        for (id, buffer) in kernel.buffers.iter().filter(|(_, buffer)| buffer.role != Role::Input) {
            let role = if buffer.role == Role::Output { Role::Temporary } else { buffer.role.clone() };
            own[id] = Some(self.buffers_mut().push(Buffer { role, ..buffer.clone() }));
        }
        for stage in &kernel.stages {
            let stage = stage.clone().with_checks_renumbered(&|check| CheckId::new(first_check + check.index()));
            // In a block, a stage with no dimension reads only scalars.
            let reads_cells = stage.reads().any(|read| !read.positions.is_empty());
            let stage = if reads_cells { stage.with_a_dimension() } else { stage };
            let dimensions = stage.dimensions();
            let stage = stage.with_accesses(&mut |access| match given[access.buffer] {
                Some(term) => *access = self.access(&view_of(term, &kernel.buffers[access.buffer], access), dimensions),
                None => access.buffer = own[access.buffer].expect("it is no input"),
            });
            let stage = stage.composed(&self.buffers, &|_| Producer::Memory);
            // A stage that runs over the entries of a sparse matrix has a single output, which is its first result.
            if stage.reads().any(|read| self.is_from_sparse(read.buffer)) {
                let kept = (0..stage.outputs.len()).filter(|&result| stage.outputs[result].is_some());
                kept.for_each(|result| self.push(stage.with_only_output(result)));
            } else {
                self.push(stage);
            }
        }
        let result = |(id, buffer): (BufferId, &Buffer)| {
            let term = self.term(own[id].expect("it is no input"));
            match Shape::new(&Vec::from_iter(buffer.shape.iter().map(|size| size.evaluate(&[]) as usize))) {
                _ if buffer.shape.is_empty() => Ok(term.as_scalar()),
                shape if inputs.iter().any(|input| input.ty.is_tensor()) => Ok(self.dense_tensor(term, shape?)),
                _ => Ok(term),
            }
        };
        kernel.outputs().map(result).collect()
    }
}

fn view_of(term: Term, buffer: &Buffer, access: &Access) -> View {
    let position = |position: &mdh::Position| match position {
        mdh::Position::Affine(affine) => Position::from(affine),
        mdh::Position::Indirect(list) => Position::Read(list.clone()),
    };
    let (mut positions, first) = (access.positions.iter().map(position), || Position::affine(0, &[]));
    let view = match (positions.next(), &buffer.shape[..]) {
        (None, _) => View::new(term, [first(), first()]),
        (Some(only), [_]) if term.shape()[0] == 1 => View::new(term, [first(), only]),
        (Some(only), [_]) => View::new(term, [only, first()]),
        (Some(row), shape) => {
            View::split(term, row, shape[1..].iter().map(|it| it.evaluate(&[]) as usize).zip(positions))
        }
    };
    view.or_else(access.outside)
}
