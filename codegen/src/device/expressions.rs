//! The C spelling of each operation of the kernel IR, one lane at a time.

use lowering::kir::{Arithmetic, Element, Op, Value};
use mdh::{Scalar, ScalarType, UnaryOp};

use super::memory::FIELDS;
use super::{Dialect, Printer, intrinsics};
use crate::infix;

pub(super) fn type_name(element: Element) -> String {
    match element {
        Element::Bool => "bool".into(),
        Element::Index => "idx".into(),
        Element::Number(ty) => ty.to_string(),
    }
}

impl Printer<'_> {
    /// A scalar is the same in every lane.
    pub(super) fn lane(&self, value: Value, lane: usize) -> &str {
        let lanes = &self.lanes[&value];
        &lanes[lane.min(lanes.len() - 1)]
    }

    pub(super) fn variable(&self, value: Value, lane: usize) -> String {
        if self.launch.types[value].lanes == 1 { value.to_string() } else { format!("{value}_{lane}") }
    }

    pub(super) fn number_type(&self, value: Value) -> ScalarType {
        let Element::Number(ty) = self.launch.types[value].element else { unreachable!("{value} is a number") };
        ty
    }

    pub(super) fn define(&mut self, value: Value, op: &Op) {
        let ty = self.launch.types[value];
        let lanes = match op {
            Op::Constant(bits) => bits.iter().map(|&bits| self.constant(bits, ty.element)).collect(),
            Op::Broadcast(scalar) => vec![self.lane(*scalar, 0).to_owned(); ty.lanes],
            Op::Shuffle(a, b, picks) => {
                let both = [&self.lanes[a][..], &self.lanes[b][..]].concat();
                picks.iter().map(|&pick| both[pick].clone()).collect()
            }
            Op::Lane(vector, lane) => vec![self.lane(*vector, *lane).to_owned()],
            Op::FromLanes(scalars) => scalars.iter().map(|&scalar| self.lane(scalar, 0).to_owned()).collect(),
            Op::Load { from, mask } => self.load(value, from, *mask),
            Op::LoadMatrices { row, is_transposed } => {
                self.fields(value, &format!("{}(&{})", intrinsics::load_name(*is_transposed), self.cell(row, 0)))
            }
            Op::MultiplyMatrices(factors, totals, a, b) => {
                let operands = [totals, a, b].map(|operand| format!("{{{}}}", self.lanes[operand].join(", ")));
                self.fields(value, &format!("{}({})", intrinsics::multiply_name(*factors), operands.join(", ")))
            }
            _ => {
                self.negated.extend(self.negation(op).map(|operand| (value, operand)));
                let expressions: Vec<_> = (0..ty.lanes).map(|lane| self.expression(value, op, lane)).collect();
                self.bind(value, &expressions)
            }
        };
        self.lanes.insert(value, lanes);
    }

    /// Declares a vector of four, and returns the names of its lanes.
    fn fields(&mut self, value: Value, expression: &str) -> Vec<String> {
        self.line(format!("const {} {value} = {expression};", self.dialect.vector(self.number_type(value), 4)));
        FIELDS.map(|field| format!("{value}.{field}")).into()
    }

    /// The signed integer whose negative it is.
    fn negation(&self, op: &Op) -> Option<Value> {
        let &Op::Binary(Arithmetic::Sub, zero, operand) = op else { return None };
        let Element::Number(ty) = self.launch.types[operand].element else { return None };
        let is_zero = |lane: &String| *lane == self.dialect.literal(ty.of(0));
        (!ty.is_float() && !ty.is_unsigned() && self.lanes[&zero].iter().all(is_zero)).then_some(operand)
    }

    /// Declares a constant for each lane, and returns their names. Equal lanes share one.
    pub(super) fn bind(&mut self, value: Value, expressions: &[String]) -> Vec<String> {
        let name = type_name(self.launch.types[value].element);
        let declare = |(lane, expression): (usize, &String)| {
            let first = expressions.iter().position(|other| other == expression).unwrap_or(lane);
            if first == lane {
                self.line(format!("const {name} {} = {expression};", self.variable(value, lane)));
            }
            self.variable(value, first)
        };
        expressions.iter().enumerate().map(declare).collect()
    }

    fn constant(&self, bits: u64, element: Element) -> String {
        match element {
            Element::Bool => (bits == 1).to_string(),
            Element::Index => {
                self.dialect.literal(i32::try_from(bits as i64).map_or(Scalar::Si64(bits as i64), Scalar::Si32))
            }
            Element::Number(ty) => self.dialect.number(Scalar::from_bits(ty, bits)),
        }
    }

    fn expression(&self, value: Value, op: &Op, lane: usize) -> String {
        let (dialect, element) = (self.dialect, self.launch.types[value].element);
        let of = |operand: Value| self.lane(operand, lane);
        let math = |name: &str| dialect.math(name, self.number_type(value));
        match *op {
            Op::SizeArgument(index) => format!("n{index}"),
            Op::Start(_) | Op::Any(_) | Op::Dot(..) | Op::Permute(..) => unreachable!("they are for a CPU"),
            Op::Task => dialect.block_number().into(),
            Op::Thread => dialect.thread_number().into(),
            Op::FromThread(word, thread) => {
                dialect.shuffle(&format!("({}){}", type_name(element), of(word)), of(thread))
            }
            Op::Unary(UnaryOp::Neg, a) => format!("-{}", of(a)),
            Op::Unary(op, a) => format!("{}({})", math(crate::library_names(op)[0]), of(a)),
            Op::Binary(Arithmetic::Rem, a, b) if element.is_float() => {
                format!("{}({}, {})", math("fmod"), of(a), of(b))
            }
            Op::Binary(Arithmetic::Pow, a, b) => format!("{}({}, {})", math("pow"), of(a), of(b)),
            // `ptxas` for sm_100 drops the negation when it joins `max(x, -x)` with another maximum.
            Op::Binary(Arithmetic::Max, a, b)
                if let Some(x) = [[a, b], [b, a]].into_iter().find(|[x, y]| self.negated.get(y) == Some(x)) =>
            {
                dialect.absolute(of(x[0]), self.number_type(value))
            }
            // It also lets a negation of 16 bits keep 32, so that the lowest number turns positive.
            _ if let Some(x) =
                self.negation(op).filter(|&x| dialect == Dialect::Cuda && self.number_type(x).bytes() == 2) =>
            {
                format!("(si16)negative32({})", of(x))
            }
            Op::Binary(op, a, b) => self.binary(op, of(a), of(b), element),
            Op::MultiplyAdd(a, b, c) => format!("{}({}, {}, {})", math("fma"), of(a), of(b), of(c)),
            Op::Compare(op, a, b) => format!("{} {} {}", of(a), op.symbol(), of(b)),
            Op::Select(condition, a, b) => format!("{} ? {} : {}", of(condition), of(a), of(b)),
            Op::Convert(a) => format!("({}){}", type_name(element), of(a)),
            Op::Bitcast(a) => dialect.bitcast(of(a), self.number_type(a), self.number_type(value)),
            Op::FirstLanes(count) => format!("{lane} < {}", of(count)),
            Op::Constant(_)
            | Op::Broadcast(_)
            | Op::Shuffle(..)
            | Op::Lane(..)
            | Op::FromLanes(_)
            | Op::Load { .. }
            | Op::LoadMatrices { .. }
            | Op::MultiplyMatrices(..) => {
                unreachable!("these are not computed lane by lane")
            }
        }
    }

    fn binary(&self, op: Arithmetic, a: &str, b: &str, element: Element) -> String {
        use Arithmetic::{Add, Div, Max, Min, Mul, Rem, ShiftLeft, Sub};
        // C lets only unsigned numbers wrap. Indices are divided only when not negative, and unsigned division is cheaper.
        let unsigned = match (element, op) {
            (_, Min | Max) => return infix(op, a, b),
            (Element::Number(ty), Add | Sub | Mul | ShiftLeft) if !ty.is_float() && element.is_signed() => ty.bytes(),
            (Element::Index, Div | Rem) => 8 >> usize::from(self.program.has_short_indices),
            // Two literals would otherwise meet as `int`s.
            (Element::Index, _) if !self.program.has_short_indices => return infix(op, &format!("(idx){a}"), b),
            _ => return infix(op, a, b),
        };
        let word = if unsigned == 8 { "ui64" } else { "ui32" };
        format!("({})({})", type_name(element), infix(op, &format!("({word}){a}"), &format!("({word}){b}")))
    }
}
