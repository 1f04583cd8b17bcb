//! One task of a sweep: each nest in turn, on one tile of rows after another.

use std::collections::HashMap;

use mdh::{Buffer, Role, Rows};

use super::Generator;
use super::cursor::{Cursor, Span, View};
use crate::schedule::{Step, Swept, SweptNest, narrowed};

/// `generators` has one for each member.
pub(super) fn task(swept: &Swept, mut generators: Vec<Generator>) {
    let Generator { b, schedule, storage, launch, nest, .. } = generators[0];
    let is_block = nest.threads.is_some();
    let share = Span::whole(b, &swept.rows).tile(b, b.task(), &swept.chunk);
    let enter = |(generator, member): (&mut Generator, &SweptNest)| {
        let mut cursor = generator.cursor();
        if let Some(dim) = member.numbered_by {
            cursor.spans[dim] = Span::single(b, b.task());
        }
        generator.origin[member.dim] = share.start;
        for (place, step) in member.nest.steps[..member.lasting].iter().enumerate() {
            let Step::Pack { operand, layout } = step else { unreachable!("only copies last") };
            cursor = generator.pack(place, *operand, layout, &cursor);
        }
        cursor
    };
    let cursors: Vec<Cursor> = generators.iter_mut().zip(&swept.members).map(enter).collect();

    b.repeat(b.div_ceil(share.length, b.index(swept.tile)), Vec::new(), |number, nothing| {
        let mut rows = share.tile(b, number, &swept.tile.into());
        rows.bound = narrowed(&swept.rows, swept.tile);
        let view = |Rows { buffer, axis, length }: &Rows| {
            let Buffer { ty, mut shape, .. } = schedule.buffers[*buffer].clone();
            shape[*axis] = length.clone() * &rows.bound;
            let tile = Buffer::dense("", ty, shape, Role::Temporary);
            let offset = b.mul(rows.start, b.size(&(length.clone() * &tile.strides[*axis] * -1)));
            let storage = &mut *storage.borrow_mut();
            let memory =
                if is_block { storage.shared_tile(launch, *buffer, &tile) } else { storage.private(ty, tile.span()) };
            (*buffer, View { memory, offset, strides: tile.strides })
        };
        let views: HashMap<_, _> = swept.private.iter().map(view).collect();
        for ((generator, member), cursor) in generators.iter().zip(&swept.members).zip(&cursors) {
            let mut cursor = Cursor { views: views.clone(), ..cursor.clone() };
            cursor.spans[member.dim] = rows.clone();
            generator.run(member.lasting, &cursor);
            if is_block {
                b.barrier();
            }
        }
        nothing
    });
    if swept.members.iter().any(|member| member.nest.streams) {
        b.barrier();
    }
}
