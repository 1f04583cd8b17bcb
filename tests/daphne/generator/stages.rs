//! Random index spaces, and pipelines of them.

use mdh::{Access, BufferId, Combine, Operand, Outside, Size, Stage};

use super::Generator;
use super::views::{backwards, forwards, shifted};

const MOST_POINTS: i64 = 60_000;
const AWKWARD_EXTENTS: [i64; 32] = [
    1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 97, 127, 128, 129, 211, 255, 257, 511, 1025,
    2003, 4097, 8191, 16411,
];

impl Generator {
    pub(super) fn pipeline(&mut self) {
        let mut produced = Vec::new();
        let stages = self.one_of(&[1, 1, 1, 1, 2, 2, 3]);
        for stage in 1..=stages {
            let mut previous = self.stage(&produced, stage == stages);
            // A buffer with two readers.
            let same_shape =
                |buffer: &BufferId| self.kernel.buffers[*buffer].shape == self.kernel.buffers[previous[0]].shape;
            let older = produced.first().copied().filter(|buffer| !previous.is_empty() && same_shape(buffer));
            previous.extend(older);
            produced = previous;
        }
    }

    /// Reads `produced`, which all have one shape, and returns what the next stage must read.
    fn stage(&mut self, produced: &[BufferId], is_last: bool) -> Vec<BufferId> {
        let (extents, mut operands) = self.space(produced);
        for _ in 0..if produced.is_empty() { self.between(1, 3) } else { self.between(0, 1) } {
            operands.extend(self.operands(&extents));
        }
        let pattern = self.pattern(extents.len(), is_last);
        let is_combined = pattern.iter().any(|&kind| kind != Kind::Concat);
        let family = self.family(is_combined);
        let function = self.function(&extents, &mut operands, &family);
        let types = function.result_types();
        let (mut operator, is_mixed) = (self.operator(&family, &types), self.percent(35));
        let mut combine = Vec::new();
        for kind in pattern {
            combine.push(match kind {
                Kind::Concat => Combine::Concat,
                Kind::Reduce => Combine::Reduce(operator.clone()),
                Kind::Scan => Combine::Scan(operator.clone()),
            });
            if is_mixed {
                operator = self.operator(&family, &types);
            }
        }
        let kept: Vec<_> = (0..extents.len()).filter(|&dim| !combine[dim].collapses()).collect();
        let stored = if self.percent(25) { self.shuffled(kept.iter().copied()) } else { kept.clone() };
        let mut outputs = Vec::new();
        for (number, &ty) in (1..).zip(&types) {
            outputs.push(match is_last {
                _ if number < types.len() && self.percent(30) => None,
                true => Some(self.output(&extents, &kept, ty)),
                false => Some(self.intermediate(&extents, &stored, ty)),
            });
        }
        let written = outputs.iter().flatten().map(|access| access.buffer).filter(|_| !is_last).collect();
        self.kernel.stages.push(Stage { extents, operands, function, combine, outputs, grouping: None });
        written
    }

    fn pattern(&mut self, dimensions: usize, is_last: bool) -> Vec<Kind> {
        use Kind::{Concat, Reduce, Scan};
        let kinds: &[Kind] = match self.between(0, 9) {
            0 | 1 => &[Concat],
            2 | 3 if !is_last => &[Concat],
            2..=6 => &[Concat, Reduce],
            7 => &[Concat, Scan],
            _ => &[Concat, Reduce, Scan],
        };
        (0..dimensions).map(|_| self.one_of(kinds)).collect()
    }

    /// The extents of a stage, and its operands that read `produced`. Between them they read every cell.
    fn space(&mut self, produced: &[BufferId]) -> (Vec<Size>, Vec<Operand>) {
        let shape = produced.first().map_or(Vec::new(), |&buffer| self.kernel.buffers[buffer].shape.clone());
        let added = if produced.is_empty() {
            self.one_of(&[0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5])
        } else {
            self.one_of(&[0, 0, 1])
        };
        let added = if shape.is_empty() && !produced.is_empty() { added + 1 } else { added };
        let dims = 0..shape.len() + added;
        let dims = if added > 0 || self.percent(25) { self.shuffled(dims) } else { dims.collect() };
        let mut extents = vec![Size::default(); dims.len()];
        let mut room = MOST_POINTS;
        for (number, &dim) in dims.iter().enumerate() {
            extents[dim] = shape.get(number).cloned().unwrap_or_else(|| self.extent(room, dims.len() - number));
            room = (room / self.range(&extents[dim]).1).max(3);
        }
        // A stencil either shrinks the space, or is padded.
        let halo = (!shape.is_empty() && self.percent(35)).then(|| self.between(0, shape.len() as i64 - 1) as usize);
        let shrinks = halo.filter(|&axis| self.range(&shape[axis]).0 > 2 && self.percent(60));
        if let Some(axis) = shrinks {
            extents[dims[axis]] = shape[axis].clone() - 2;
        }
        let direction = if self.percent(10) { backwards } else { forwards };
        let mut operands = Vec::new();
        for &buffer in produced {
            let (shifts, outside) = match (halo, shrinks) {
                (None, _) => (0..=0, Outside::Never),
                (_, Some(_)) => (0..=2, Outside::Never),
                _ => (-1..=1, Outside::Fill(self.ordinary_value(self.kernel.buffers[buffer].ty))),
            };
            for shift in shifts {
                let position =
                    |axis| shifted(&direction(&extents, dims[axis]), if halo == Some(axis) { shift } else { 0 });
                operands
                    .push(Operand::Read(Access { outside, ..Access::affine(buffer, (0..shape.len()).map(position)) }));
            }
        }
        (extents, operands)
    }

    /// Often large enough for several vectors and tiles, while leaving some `room` to the other dimensions.
    fn extent(&mut self, room: i64, dimensions_left: usize) -> Size {
        let most =
            (room / 3_i64.pow(dimensions_left as u32 - 1)).max(3).min(if dimensions_left > 1 { 600 } else { room });
        let fitting: Vec<_> = AWKWARD_EXTENTS.into_iter().filter(|&extent| extent <= most).collect();
        self.size(|generator| {
            let skipped = if generator.percent(50) { fitting.len() / 2 } else { 0 };
            generator.one_of(&fitting[skipped..])
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Concat,
    Reduce,
    Scan,
}
