//! Counting in bytes: the register tile of a stage that [`crate::counting`] recognises.

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, Comparison, Node, NodeId, Scalar, ScalarType};

use super::Generator;
use super::cursor::{Cursor, Point};
use crate::kir::{Element, Value};
use crate::schedule::Loop;

impl Generator<'_> {
    /// Whether every key of the register tile compares with a saturated byte as with the integer itself.
    pub(super) fn keys_fit_bytes(&self, dim: usize, cursor: &Cursor, cells: &[Point]) -> Value {
        let (b, stage) = (self.b, &self.nest.stage);
        let mut all = b.boolean(true);
        for cell in cells {
            for (_, node, ty) in stage.function.nodes() {
                let key = match node {
                    Node::Argument(operand) if !stage.operands[operand].depends_on(dim) => {
                        self.operand(operand, cursor, cell)
                    }
                    Node::Constant(value) => b.number(value),
                    _ => continue,
                };
                let [low, high] = self.byte_range(ty);
                let is_above = if ty.is_unsigned() { b.boolean(true) } else { b.compare(Comparison::Gt, key, low) };
                all = b.and(all, b.and(is_above, b.compare(Comparison::Lt, key, high)));
            }
        }
        all
    }

    /// The sum of each cell over `over`, the register loop of the lanes.
    pub(super) fn count_in_bytes(&self, over: (usize, Loop), cursor: &Cursor, cells: &[Point]) -> Vec<Value> {
        let (b, dim) = (self.b, over.1.dim);
        let (width, lanes) = (self.nest.width(dim) as usize, (over.1.size as usize).next_power_of_two());
        let [zero, minus_one] = [0, u8::MAX].map(|byte| b.broadcast(b.number(Scalar::Ui8(byte)), lanes));
        let counts = self.open(&[over], cursor, vec![zero; cells.len()], &|cursor, counts| {
            let terms: Vec<_> = cells.iter().map(|cell| cursor.points(cell, &[dim])).collect();
            self.prefetch_operands(cursor, &terms.concat());
            let add = |(terms, count): (&Vec<Point>, Value)| {
                let mut masks: Vec<_> = terms.iter().map(|term| b.broadcast(term.mask(b), width)).collect();
                masks.resize(lanes / width, b.broadcast(b.boolean(false), width));
                let passes = b.and(self.passes(dim, cursor, terms, lanes / width), self.joined(masks));
                // A comparison gives all bits set.
                b.sub(count, b.select(passes, minus_one, zero))
            };
            terms.iter().zip(counts).map(add).collect()
        });
        let ty = self.nest.stage.function.result_types()[0];
        let total = |count: Value| {
            let mut sum = b.convert(count, Element::Number(ty));
            while let half @ 1.. = b.lanes(sum) / 2 {
                sum = b.add(b.shuffle(sum, sum, 0..half), b.shuffle(sum, sum, half..2 * half));
            }
            sum
        };
        counts.into_iter().map(total).collect()
    }

    /// The scalar function of `terms` as one condition, in the lanes of that many `vectors`.
    fn passes(&self, dim: usize, cursor: &Cursor, terms: &[Point], vectors: usize) -> Value {
        let (b, stage) = (self.b, &self.nest.stage);
        let mut values: Vec<Value> = Vec::new();
        for (_, node, ty) in stage.function.nodes() {
            let (of, byte) = (|id: NodeId| values[id.index()], Element::Number(byte_like(ty)));
            values.push(match node {
                Node::Argument(operand) if stage.operands[operand].depends_on(dim) => {
                    let read = |term: &Point| b.broadcast(self.operand(operand, cursor, term), term.width());
                    let wide = self.joined(terms.iter().cycle().take(vectors).map(read).collect());
                    let [low, high] = self.byte_range(ty);
                    b.convert(b.clamp(wide, low, high), byte)
                }
                Node::Argument(operand) => b.convert(b.lane(self.operand(operand, cursor, &terms[0]), 0), byte),
                Node::Constant(value) => b.convert(b.number(value), byte),
                Node::Cast(x) => of(x),
                Node::Compare(op, x, y) => b.compare(op, of(x), of(y)),
                Node::Binary(BinaryOp::Or, x, y) => b.or(of(x), of(y)),
                Node::Binary(_, x, y) => b.and(of(x), of(y)),
                Node::Unary(..) | Node::Select(..) => unreachable!("a count has none"),
            });
        }
        values[stage.function.results()[0].index()]
    }

    /// A power of two of vectors, end to end.
    fn joined(&self, mut vectors: Vec<Value>) -> Value {
        while vectors.len() > 1 {
            let join = |pair: &[Value]| self.b.shuffle(pair[0], pair[1], 0..2 * self.b.lanes(pair[0]));
            vectors = vectors.chunks(2).map(join).collect();
        }
        vectors[0]
    }

    fn byte_range(&self, ty: ScalarType) -> [Value; 2] {
        [byte_like(ty).lowest(), byte_like(ty).highest()].map(|limit| self.b.number(limit.cast(ty)))
    }
}

fn byte_like(ty: ScalarType) -> ScalarType {
    if ty.is_unsigned() { ScalarType::Ui8 } else { ScalarType::Si8 }
}
