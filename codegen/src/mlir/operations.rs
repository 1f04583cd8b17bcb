//! The MLIR spelling of each operation of the kernel IR.

use lowering::kir::{self, Address, Arithmetic, Element, Op, Type};
use machine::Dot;
use mdh::Comparison;
use melior::ir::Value;
use melior::ir::attribute::DenseI64ArrayAttribute;

use super::function::{Printer, Result};

impl<'c> Printer<'c, '_> {
    pub fn op(&self, op: &Op, ty: Type) -> Result<Value<'c, 'c>> {
        let plain = |name: &str, operands: &[kir::Value]| self.value(name, &self.get(operands), &[], ty);
        let positions = |lanes: &[usize]| {
            DenseI64ArrayAttribute::new(self.context, &lanes.iter().map(|&lane| lane as i64).collect::<Vec<_>>()).into()
        };
        let first_index = self.program.memories.len() + 1;
        match *op {
            Op::Constant(ref bits) => self.constant(bits, ty),
            Op::SizeArgument(index) => Ok(self.arguments[first_index + index]),
            Op::Task => Ok(self.arguments[first_index + self.program.size_arguments]),
            Op::Start(memory) => self.value("memref.extract_aligned_pointer_as_index", &[self.memory(memory)], &[], ty),
            Op::Thread | Op::FromThread(..) | Op::LoadMatrices { .. } | Op::MultiplyMatrices(..) => {
                unreachable!("a CPU's tasks have one thread")
            }
            Op::Unary(op, a) => plain(crate::library_names(op)[1], &[a]),
            Op::Binary(op, a, b) => plain(binary_name(op, ty.element), &[a, b]),
            Op::MultiplyAdd(a, b, c) => plain(if ty.lanes > 1 { "vector.fma" } else { "math.fma" }, &[a, b, c]),
            Op::Dot(dot, total, a, b) => self.dot(dot, &self.get(&[total, a, b]), ty),
            Op::Compare(op, a, b) => self.compare(op, self.launch.types[a].element, &self.get(&[a, b]), ty),
            Op::Select(condition, a, b) => plain("arith.select", &[condition, a, b]),
            Op::Convert(a) => conversion_name(self.launch.types[a].element, ty.element)
                .map_or(Ok(self.values[&a]), |name| plain(name, &[a])),
            Op::Bitcast(a) if self.launch.types[a].lanes != ty.lanes => plain("vector.bitcast", &[a]),
            Op::Bitcast(a) => plain("arith.bitcast", &[a]),
            Op::Broadcast(a) => plain("vector.broadcast", &[a]),
            Op::Any(a) => self.any(a),
            Op::FirstLanes(count) => plain("vector.create_mask", &[count]),
            Op::Shuffle(a, b, ref picks) => {
                self.value("vector.shuffle", &self.get(&[a, b]), &[("mask", positions(picks))], ty)
            }
            Op::Permute(low, high, picks) => {
                self.intrinsic("x86.avx512.vpermi2var.qi.512", &self.get(&[low, picks, high]), ty)
            }
            Op::Lane(a, lane) => {
                self.value("vector.extract", &self.get(&[a]), &[("static_position", positions(&[lane]))], ty)
            }
            Op::FromLanes(ref lanes) => plain("vector.from_elements", lanes),
            Op::Load { ref from, mask } => self.load(from, mask, ty),
        }
    }

    pub fn compare(&self, op: Comparison, of: Element, operands: &[Value<'c, 'c>], ty: Type) -> Result<Value<'c, 'c>> {
        let (name, predicate) = comparison(op, of);
        self.value(name, operands, &[("predicate", self.integer(predicate))], ty)
    }

    /// LLVM forms these from plain arithmetic only in some loops, so they are called by name.
    fn dot(&self, dot: Dot, operands: &[Value<'c, 'c>], ty: Type) -> Result<Value<'c, 'c>> {
        let bits = 32 * ty.lanes;
        let (name, element, cells) = match dot {
            Dot::MixedBytes => (format!("x86.avx512.vpdpbusd.{bits}"), "i8", 4),
            Dot::SignedBytes => ("aarch64.neon.sdot".into(), "i8", 4),
            Dot::Shorts if bits == 128 => ("x86.sse2.pmadd.wd".into(), "i16", 2),
            Dot::Shorts if bits == 256 => ("x86.avx2.pmadd.wd".into(), "i16", 2),
            Dot::Shorts => ("x86.avx512.pmaddw.d.512".into(), "i16", 2),
            Dot::Bfloats => (format!("x86.avx512bf16.dpbf16ps.{bits}"), "bf16", 2),
        };
        let factors = format!("vector<{}x{element}>", cells * ty.lanes);
        let factors = melior::ir::Type::parse(self.context, &factors).ok_or(melior::Error::AttributeParse(factors))?;
        let unpacked = |&words| Ok(self.append(self.operation("vector.bitcast", &[words]).add_results(&[factors]))?[0]);
        let mut arguments = operands[1..].iter().map(unpacked).collect::<Result<Vec<_>>>()?;
        if dot != Dot::Shorts {
            arguments.insert(0, operands[0]);
        }
        let result = self.intrinsic(&name, &arguments, ty)?;
        if dot == Dot::Shorts { self.value("arith.addi", &[operands[0], result], &[], ty) } else { Ok(result) }
    }

    fn intrinsic(&self, name: &str, arguments: &[Value<'c, 'c>], ty: Type) -> Result<Value<'c, 'c>> {
        let attributes = [
            ("intrin", self.attribute(&format!("\"llvm.{name}\""))?),
            ("op_bundle_sizes", self.attribute("array<i32>")?),
            ("operandSegmentSizes", self.attribute(&format!("array<i32: {}, 0>", arguments.len()))?),
        ];
        self.value("llvm.call_intrinsic", arguments, &attributes, ty)
    }

    /// Floats are written as their bits, which keeps NaNs as they are.
    pub fn constant(&self, bits: &[u64], ty: Type) -> Result<Value<'c, 'c>> {
        let literal = |&bits: &u64| match ty.element {
            Element::Bool => (bits == 1).to_string(),
            Element::Index => (bits as i64).to_string(),
            Element::Number(_) => format!("0x{bits:X}"),
        };
        let text = match bits {
            [bits] if ty.element == Element::Bool => literal(bits),
            [bits] => format!("{} : {}", literal(bits), self.ty(ty)),
            _ => format!("dense<[{}]> : {}", bits.iter().map(literal).collect::<Vec<_>>().join(", "), self.ty(ty)),
        };
        self.value("arith.constant", &[], &[("value", self.attribute(&text)?)], ty)
    }

    fn load(&self, from: &Address, mask: Option<kir::Value>, ty: Type) -> Result<Value<'c, 'c>> {
        let mut operands = self.place(from, mask, ty)?;
        let name = match (from.offsets, mask) {
            (None, None) => {
                return self.value(if ty.lanes > 1 { "vector.load" } else { "memref.load" }, &operands, &[], ty);
            }
            (None, Some(_)) => "vector.maskedload",
            (Some(_), _) => "vector.gather",
        };
        operands.push(self.constant(&vec![0; ty.lanes], ty)?);
        self.value(name, &operands, &[], ty)
    }

    pub fn store(&self, to: &Address, value: kir::Value, mask: Option<kir::Value>) -> Result<()> {
        let (ty, value) = (self.launch.types[value], [self.values[&value]]);
        let place = self.place(to, mask, ty)?;
        let operation = match (to.offsets, mask) {
            (None, None) => {
                self.operation(if ty.lanes > 1 { "vector.store" } else { "memref.store" }, &value).add_operands(&place)
            }
            (None, Some(_)) => self.operation("vector.maskedstore", &place).add_operands(&value),
            (Some(_), _) => self.operation("vector.scatter", &place).add_operands(&value),
        };
        self.append(operation).map(drop)
    }

    /// The operands that say where: the memory, the index, any offsets, and a mask if the operation takes one.
    fn place(&self, address: &Address, mask: Option<kir::Value>, ty: Type) -> Result<Vec<Value<'c, 'c>>> {
        let mut operands = vec![self.memory(address.memory), self.values[&address.index]];
        operands.extend(address.offsets.into_iter().chain(mask).map(|value| self.values[&value]));
        if address.offsets.is_some() && mask.is_none() {
            operands.push(self.constant(&vec![1; ty.lanes], Type { element: Element::Bool, ..ty })?);
        }
        Ok(operands)
    }
}

fn binary_name(op: Arithmetic, element: Element) -> &'static str {
    // Indices are divided only when they are not negative, and unsigned division is cheaper.
    let divides_signed = element.is_signed() && element != Element::Index;
    match (op, element.is_float()) {
        (Arithmetic::Add, true) => "arith.addf",
        (Arithmetic::Sub, true) => "arith.subf",
        (Arithmetic::Mul, true) => "arith.mulf",
        (Arithmetic::Div, true) => "arith.divf",
        (Arithmetic::Rem, true) => "arith.remf",
        (Arithmetic::Pow, _) => "math.powf",
        (Arithmetic::Add, _) => "arith.addi",
        (Arithmetic::Sub, _) => "arith.subi",
        (Arithmetic::Mul, _) => "arith.muli",
        (Arithmetic::Div, _) if divides_signed => "arith.divsi",
        (Arithmetic::Div, _) => "arith.divui",
        (Arithmetic::Rem, _) if divides_signed => "arith.remsi",
        (Arithmetic::Rem, _) => "arith.remui",
        (Arithmetic::Min, _) if element.is_signed() => "arith.minsi",
        (Arithmetic::Min, _) => "arith.minui",
        (Arithmetic::Max, _) if element.is_signed() => "arith.maxsi",
        (Arithmetic::Max, _) => "arith.maxui",
        (Arithmetic::And, _) => "arith.andi",
        (Arithmetic::Or, _) => "arith.ori",
        (Arithmetic::Xor, _) => "arith.xori",
        (Arithmetic::ShiftLeft, _) => "arith.shli",
        (Arithmetic::ShiftRight, _) => "arith.shrui",
    }
}

/// The operation, and the number of its predicate in `arith::CmpFPredicate` or `arith::CmpIPredicate`.
fn comparison(op: Comparison, element: Element) -> (&'static str, i64) {
    let (float, signed, unsigned) = match op {
        Comparison::Eq => (1, 0, 0),
        Comparison::Ne => (13, 1, 1),
        Comparison::Lt => (4, 2, 6),
        Comparison::Le => (5, 3, 7),
        Comparison::Gt => (2, 4, 8),
        Comparison::Ge => (3, 5, 9),
    };
    if element.is_float() {
        ("arith.cmpf", float)
    } else {
        ("arith.cmpi", if element.is_signed() { signed } else { unsigned })
    }
}

/// `None` if only the sign differs, which MLIR's integers do not have.
fn conversion_name(from: Element, to: Element) -> Option<&'static str> {
    let by_sign = |element: Element, signed, unsigned| Some(if element.is_signed() { signed } else { unsigned });
    let (Element::Number(source), Element::Number(target)) = (from, to) else {
        return by_sign(from, "arith.index_cast", "arith.index_castui");
    };
    match (source.is_float(), target.is_float(), source.bytes().cmp(&target.bytes())) {
        (true, true, order) => Some(if order.is_lt() { "arith.extf" } else { "arith.truncf" }),
        (true, false, _) => by_sign(to, "arith.fptosi", "arith.fptoui"),
        (false, true, _) => by_sign(from, "arith.sitofp", "arith.uitofp"),
        (false, false, order) if order.is_lt() => by_sign(from, "arith.extsi", "arith.extui"),
        (false, false, order) => order.is_gt().then_some("arith.trunci"),
    }
}
