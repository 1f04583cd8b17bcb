//! Prints scalar kernel IR as LLVM IR for eBPF, with a function and a section for each launch:
//!
//! ```c
//! struct context { void *data, *data_end; uint64_t task; };
//! uint64_t run_launch0(const struct context *);  // In the section `launch0`.
//! ```
//!
//! As a verifier demands, every loop has a constant bound, and each access follows a test of its offset and one of its end.

use std::fmt::Write;

use cranelift_entity::{EntityRef, SecondaryMap};
use lowering::BlockPlan;
use lowering::kir::{Address, Arithmetic, Block, Element, Launch, Op, Program, Statement, Value};
use mdh::Comparison;

use crate::Error;

/// What a launch returns, besides 0.
pub const OUTSIDE_BLOCK: u64 = 1;
pub const LOOP_TOO_LONG: u64 = 2;
/// The bound of a loop that has none of its own.
pub const MOST_ITERATIONS: i64 = 4096;
pub const MOST_BLOCK_BYTES: i64 = i32::MAX as i64;
/// A jump spans at most 32,767 instructions.
const MOST_STATEMENTS: usize = 1000;

struct Printer<'a> {
    program: &'a Program,
    plan: &'a BlockPlan,
    launch: &'a Launch,
    /// Values that are carried or merged lie in these, until LLVM makes registers of them.
    slots: String,
    text: String,
    names: SecondaryMap<Value, String>,
    /// Whether an index is known to be at most some constant.
    is_bounded: SecondaryMap<Value, bool>,
    count: usize,
}

pub fn section(launch: usize) -> String {
    format!("launch{launch}")
}

/// An ELF object without relocations.
pub fn object(program: &Program, plan: &BlockPlan) -> Result<Vec<u8>, Error> {
    let mut module = String::new();
    for (number, launch) in program.launches.iter().enumerate() {
        if launch.body.walk().len() > MOST_STATEMENTS {
            return Err(Error::BeyondBpf(format!("a stage has more than {MOST_STATEMENTS} operations")));
        }
        let (slots, text, names, is_bounded, count) = Default::default();
        let mut printer = Printer { program, plan, launch, slots, text, names, is_bounded, count };
        printer.block(&launch.body, &[])?;
        let (Printer { slots, text, .. }, name) = (printer, section(number));
        _ = write!(
            module,
            "define i64 @run_{name}(ptr %context) nounwind section \"{name}\" {{
{slots}  %data = load i64, ptr %context, align 8
  %at_end = getelementptr i64, ptr %context, i64 1
  %data_end = load i64, ptr %at_end, align 8
  %at_task = getelementptr i64, ptr %context, i64 2
  %task = load i64, ptr %at_task, align 8
{text}  ret i64 0
outside:
  ret i64 {OUTSIDE_BLOCK}
too_long:
  ret i64 {LOOP_TOO_LONG}
}}
"
        );
    }
    crate::llvm::bpf::compile(&module)
}

impl Printer<'_> {
    fn bits(&self, value: Value) -> usize {
        match self.launch.types[value].element {
            Element::Bool => 1,
            Element::Index => 64,
            Element::Number(ty) => 8 * ty.bytes(),
        }
    }

    fn typed(&self, value: Value) -> String {
        format!("i{} {}", self.bits(value), self.names[value])
    }

    fn line(&mut self, line: String) {
        _ = writeln!(self.text, "  {line}");
    }

    fn label(&mut self) -> String {
        self.count += 1;
        format!("t{}", self.count)
    }

    fn define(&mut self, instruction: String) -> String {
        let name = format!("%{}", self.label());
        self.line(format!("{name} = {instruction}"));
        name
    }

    fn leave_if(&mut self, comparison: String, exit: &str) {
        let (leaves, next) = (self.define(format!("icmp {comparison}")), self.label());
        self.line(format!("br i1 {leaves}, label %{exit}, label %{next}\n{next}:"));
    }

    /// LLVM would otherwise drop or rearrange a test that a verifier needs to see.
    fn opaque(&mut self, word: &str) -> String {
        self.define(format!("call i64 asm sideeffect \"\", \"=r,0\"(i64 {word})"))
    }

    fn checked_pointer(&mut self, offset: &str, bytes: usize) -> String {
        let offset = self.opaque(offset);
        self.leave_if(format!("ugt i64 {offset}, {MOST_BLOCK_BYTES}"), "outside");
        let start = self.define(format!("add i64 %data, {offset}"));
        let end = self.define(format!("add i64 {start}, {bytes}"));
        self.leave_if(format!("ugt i64 {end}, %data_end"), "outside");
        self.define(format!("inttoptr i64 {start} to ptr"))
    }

    /// Of those after the status.
    fn word(&mut self, number: usize) -> String {
        let pointer = self.checked_pointer(&(8 + 8 * number).to_string(), 8);
        self.define(format!("load i64, ptr {pointer}, align 8"))
    }

    /// With its alignment.
    fn cell(&mut self, at: &Address) -> String {
        let bytes = self.program.memories[at.memory].ty.bytes();
        let start = match self.plan.memories[at.memory].constant() {
            Some(start) => start.to_string(),
            None => self.word(self.program.size_arguments + at.memory.index()),
        };
        let within = self.define(format!("mul {}, {bytes}", self.typed(at.index)));
        let offset = self.define(format!("add i64 {within}, {start}"));
        format!("ptr {}, align {bytes}", self.checked_pointer(&offset, bytes))
    }

    /// What it yields goes to the slots of `results`.
    fn block(&mut self, block: &Block, results: &[Value]) -> Result<(), Error> {
        block.statements.iter().try_for_each(|statement| self.statement(statement))?;
        self.put(&block.yields, results);
        Ok(())
    }

    fn reserve(&mut self, results: &[Value]) {
        for &result in results {
            let bits = self.bits(result);
            _ = writeln!(self.slots, "  %{result} = alloca i{bits}");
        }
    }

    fn put(&mut self, values: &[Value], results: &[Value]) {
        for (&value, result) in values.iter().zip(results) {
            self.line(format!("store {}, ptr %{result}", self.typed(value)));
        }
    }

    fn take(&mut self, values: &[Value], results: &[Value]) {
        for (&value, result) in values.iter().zip(results) {
            self.names[value] = self.define(format!("load i{}, ptr %{result}", self.bits(value)));
        }
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), Error> {
        match *statement {
            Statement::Let(value, ref op) if self.launch.types[value].lanes == 1 => {
                self.names[value] = self.operation(value, op)?;
                self.is_bounded[value] = match *op {
                    Op::Binary(Arithmetic::Min, a, b) => self.is_bounded[a] || self.is_bounded[b],
                    _ => matches!(op, Op::Constant(_)),
                };
            }
            Statement::Store { ref to, value, mask: None } => {
                let cell = self.cell(to);
                self.line(format!("store {}, {cell}", self.typed(value)));
            }
            Statement::Fail { when, check } => {
                let (status, check) = (self.checked_pointer("0", 4), check.as_u32());
                let old = self.define(format!("load i32, ptr {status}, align 4"));
                let lower = self.define(format!("call i32 @llvm.umin.i32(i32 {old}, i32 {check})"));
                let new = self.define(format!("select {}, i32 {lower}, i32 {old}", self.typed(when)));
                self.line(format!("store i32 {new}, ptr {status}, align 4"));
            }
            Statement::For { counter, count, ref carried, ref initial, ref body, ref results } => {
                let (mut limit, [head, inside, end]) = (self.names[count].clone(), [(); 3].map(|()| self.label()));
                if !self.is_bounded[count] {
                    limit = self.opaque(&limit);
                    self.leave_if(format!("sgt i64 {limit}, {MOST_ITERATIONS}"), "too_long");
                }
                self.reserve(&[&results[..], &[counter]].concat());
                self.put(initial, results);
                self.line(format!("store i64 0, ptr %{counter}\n  br label %{head}\n{head}:"));
                self.take(&[counter], &[counter]);
                self.leave_if(format!("sge {}, {limit}", self.typed(counter)), &end);
                self.line(format!("br label %{inside}\n{inside}:"));
                self.take(carried, results);
                self.block(body, results)?;
                let next = self.define(format!("add {}, 1", self.typed(counter)));
                self.line(format!("store i64 {next}, ptr %{counter}\n  br label %{head}\n{end}:"));
                self.take(results, results);
            }
            Statement::If { condition, ref then, ref otherwise, ref results } => {
                let [first, second, end] = [(); 3].map(|()| self.label());
                self.reserve(results);
                self.line(format!("br {}, label %{first}, label %{second}\n{first}:", self.typed(condition)));
                self.block(then, results)?;
                self.line(format!("br label %{end}\n{second}:"));
                self.block(otherwise, results)?;
                self.line(format!("br label %{end}\n{end}:"));
                self.take(results, results);
            }
            _ => return Err(unsupported()),
        }
        Ok(())
    }

    fn operation(&mut self, value: Value, op: &Op) -> Result<String, Error> {
        let bits = self.bits(value);
        let sign = |of: Value| if self.launch.types[of].element.is_signed() { 's' } else { 'u' };
        let instruction = match *op {
            Op::Constant(ref lanes) => return Ok((lanes[0] & u64::MAX >> (64 - bits)).to_string()),
            Op::Task => return Ok("%task".into()),
            Op::SizeArgument(number) => return Ok(self.word(number)),
            Op::Convert(a) | Op::Bitcast(a) if self.bits(a) == bits => return Ok(self.names[a].clone()),
            Op::Convert(a) if self.bits(a) > bits => format!("trunc {} to i{bits}", self.typed(a)),
            Op::Convert(a) => format!("{} {} to i{bits}", if sign(a) == 's' { "sext" } else { "zext" }, self.typed(a)),
            Op::Load { ref from, mask: None } => format!("load i{bits}, {}", self.cell(from)),
            Op::Select(test, a, b) => format!("select {}, {}, {}", self.typed(test), self.typed(a), self.typed(b)),
            Op::Compare(op, a, b) => {
                let sign = if matches!(op, Comparison::Eq | Comparison::Ne) { String::new() } else { sign(a).into() };
                format!("icmp {sign}{} {}, {}", format!("{op:?}").to_lowercase(), self.typed(a), self.names[b])
            }
            Op::Binary(op, a, b) => {
                let is_signed = matches!(self.launch.types[a].element, Element::Number(ty) if !ty.is_unsigned());
                let extreme = |name| {
                    format!("call i{bits} @llvm.{}{name}.i{bits}({}, {})", sign(a), self.typed(a), self.typed(b))
                };
                let plain = |name| format!("{name} {}, {}", self.typed(a), self.names[b]);
                match op {
                    Arithmetic::Div | Arithmetic::Rem if is_signed => self.signed_division(op, [a, b]),
                    Arithmetic::Min => extreme("min"),
                    Arithmetic::Max => extreme("max"),
                    Arithmetic::Add => plain("add"),
                    Arithmetic::Sub => plain("sub"),
                    Arithmetic::Mul => plain("mul"),
                    Arithmetic::Div => plain("udiv"),
                    Arithmetic::Rem => plain("urem"),
                    Arithmetic::And => plain("and"),
                    Arithmetic::Or => plain("or"),
                    Arithmetic::Xor => plain("xor"),
                    Arithmetic::ShiftLeft => plain("shl"),
                    Arithmetic::ShiftRight => plain("lshr"),
                    Arithmetic::Pow => return Err(unsupported()),
                }
            }
            _ => return Err(unsupported()),
        };
        Ok(self.define(instruction))
    }

    /// Only the latest version of the instruction set has it.
    fn signed_division(&mut self, op: Arithmetic, operands: [Value; 2]) -> String {
        let (ty, [a, b]) = (format!("i{}", self.bits(operands[0])), operands.map(|value| self.names[value].clone()));
        let [x, y] = [&a, &b].map(|it| self.define(format!("call {ty} @llvm.abs.{ty}({ty} {it}, i1 0)")));
        let (name, signs) =
            if op == Arithmetic::Div { ("udiv", self.define(format!("xor {ty} {a}, {b}"))) } else { ("urem", a) };
        let magnitude = self.define(format!("{name} {ty} {x}, {y}"));
        let negated = self.define(format!("sub {ty} 0, {magnitude}"));
        let is_negative = self.define(format!("icmp slt {ty} {signs}, 0"));
        format!("select i1 {is_negative}, {ty} {negated}, {ty} {magnitude}")
    }
}

fn unsupported() -> Error {
    Error::BeyondBpf("its configuration needs vectors or a CPU's caches".into())
}
