//! The rules that depend on the sizes. They make a kernel safe to run: it stays inside its buffers,
//! and no two points write one cell.

use super::{Invalid, Place, require};
use crate::lattice::{Equation, Linear, Undecided};
use crate::{Access, Affine, Buffer, Kernel, Operand, Outside, Position, Role, Stage};

/// Far more than any memory, and far enough from overflow that addresses can be added.
const MOST_BYTES: i64 = 1 << 60;

impl Kernel {
    /// Checks a kernel that passed [`Kernel::verify`] against these size arguments. Extents may be 0.
    pub fn verify_sizes(&self, sizes: &[i64]) -> Result<(), Invalid> {
        if sizes.len() != self.size_arguments {
            return Place::Kernel.blame(Err(format!("it takes {} sizes, not {}", self.size_arguments, sizes.len())));
        }
        for (id, buffer) in &self.buffers {
            Place::Buffer(id).blame(layout(buffer, sizes))?;
        }
        for (number, stage) in self.stages.iter().enumerate() {
            let extents = stage.extents_at(sizes);
            if let Some(dim) = extents.iter().position(|&extent| extent < 0) {
                return Place::Dimension { stage: number, dim }.blame(Err(format!("its extent is {}", extents[dim])));
            }
            if !extents.contains(&0) {
                Space { kernel: self, stage, extents, sizes }.verify(number)?;
            }
        }
        Ok(())
    }
}

fn layout(buffer: &Buffer, sizes: &[i64]) -> Result<(), String> {
    let name = &buffer.name;
    let (mut span, mut is_empty) = (1_i64, false);
    for (size, stride) in buffer.shape.iter().zip(&buffer.strides) {
        let (size, stride) = (size.evaluate(sizes), stride.evaluate(sizes));
        require!(size >= 0, "`{name}` has an axis of size {size}");
        require!(stride >= 0, "`{name}` has a stride of {stride}");
        is_empty |= size == 0;
        span = span.saturating_add((size - 1).saturating_mul(stride));
    }
    let cells = if is_empty { 0 } else { span };
    require!(cells <= MOST_BYTES / buffer.ty.bytes() as i64, "`{name}` is too large: more than 2^60 bytes");
    if let Role::Constant(values) = &buffer.role {
        require!(values.len() as i64 >= cells, "`{name}` has {cells} cells but {} values", values.len());
    }
    Ok(())
}

/// A stage with at least one point.
struct Space<'a> {
    kernel: &'a Kernel,
    stage: &'a Stage,
    extents: Vec<i64>,
    sizes: &'a [i64],
}

impl Space<'_> {
    fn verify(&self, stage: usize) -> Result<(), Invalid> {
        if self.stage.points(self.sizes) >= i64::MAX as u64 {
            return Place::Stage(stage).blame(Err("the index space is too large: 2^63 points or more".into()));
        }
        for (index, operand) in self.stage.operands.iter().enumerate() {
            Place::Operand { stage, index }.blame(match operand {
                Operand::Read(access) => self.inside(access),
                Operand::Index(affine) => self.bounds(affine).map(drop),
            })?;
        }
        for (index, output) in self.stage.outputs.iter().enumerate() {
            if let Some(access) = output {
                Place::Output { stage, index }.blame(self.write(access))?;
            }
        }
        Ok(())
    }

    fn bounds(&self, affine: &Affine) -> Result<(i64, i64), String> {
        let (low, high) = affine.bounds(&self.extents, self.sizes);
        require!(low > i64::MIN / 2 && high < i64::MAX / 2, "an index is too large: 2^62 or more");
        Ok((low, high))
    }

    fn inside(&self, access: &Access) -> Result<(), String> {
        let Buffer { name, shape, .. } = &self.kernel.buffers[access.buffer];
        for (axis, (position, size)) in (1..).zip(access.positions.iter().zip(shape)) {
            match position {
                Position::Indirect(inner) => self.inside(inner)?,
                Position::Affine(affine) => {
                    let ((low, high), size) = (self.bounds(affine)?, size.evaluate(self.sizes));
                    if access.outside == Outside::Never {
                        require!(low >= 0, "axis {axis} of `{name}` is accessed at {low}, below zero");
                        require!(high < size, "axis {axis} of `{name}` is accessed at {high}, but its size is {size}");
                    }
                }
            }
        }
        Ok(())
    }

    fn write(&self, access: &Access) -> Result<(), String> {
        self.inside(access)?;
        let Buffer { name, shape, role, .. } = &self.kernel.buffers[access.buffer];
        match self.collision(access) {
            Ok(None) => {}
            Ok(Some(difference)) => {
                let [first, second] = [-1, 1].map(|sign| {
                    difference.iter().map(|step| (sign * step).max(0).to_string()).collect::<Vec<_>>().join(", ")
                });
                return Err(format!("the points ({first}) and ({second}) write the same cell of `{name}`"));
            }
            Err(Undecided) => return Err(format!("cannot prove that no cell of `{name}` is written twice")),
        }
        if *role == Role::Temporary {
            let written: i64 = self.kept_dims().map(|dim| self.extents[dim]).product();
            let cells = shape.iter().map(|size| size.evaluate(self.sizes)).fold(1, i64::saturating_mul);
            require!(written == cells, "only {written} of the {cells} cells of the temporary `{name}` are written");
        }
        Ok(())
    }

    /// The dimensions along which the result has more than one cell.
    fn kept_dims(&self) -> impl Iterator<Item = usize> {
        (0..self.extents.len()).filter(|&dim| self.extents[dim] > 1 && !self.stage.combine[dim].collapses())
    }

    /// The difference between two points that reach the same address.
    fn collision(&self, access: &Access) -> Result<Option<Vec<i64>>, Undecided> {
        let steps = Linear::address(self.kernel, access, self.extents.len(), self.sizes).steps;
        let mut difference = vec![0; steps.len()];
        if let Some(ignored) = self.kept_dims().find(|&dim| steps[dim] == 0) {
            difference[ignored] = 1;
            return Ok(Some(difference));
        }
        let unknowns = self.kept_dims().map(|dim| (dim, steps[dim], (1 - self.extents[dim], self.extents[dim] - 1)));
        let found = Equation::new(unknowns).solve(0, &mut difference, |x| x.iter().any(|&step| step != 0))?;
        Ok(found.then_some(difference))
    }
}
