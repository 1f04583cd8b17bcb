//! The statements of a launch as an MLIR function.

use std::collections::{HashMap, HashSet};

use cranelift_entity::EntityRef;
use lowering::kir::{self, Element, Launch, Program, Statement};
use mdh::Comparison;
use melior::Context;
use melior::dialect::cf;
use melior::ir::attribute::{IntegerAttribute, StringAttribute, TypeAttribute};
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::r#type::{FunctionType, IntegerType, MemRefType};
use melior::ir::{
    Attribute, Block, BlockLike, BlockRef, Identifier, Location, Operation, Region, RegionLike, Type, Value,
};

pub type Result<T> = std::result::Result<T, melior::Error>;

/// MLIR's mark for an extent that is not in the type.
const DYNAMIC: i64 = i64::MIN;
/// `arith::AtomicRMWKind::minu`.
const ATOMIC_UNSIGNED_MINIMUM: i64 = 11;
/// `LLVM::AtomicOrdering::seq_cst`. No weaker fence waits for streaming stores.
const SEQUENTIALLY_CONSISTENT: i64 = 7;

pub struct Printer<'c, 'a> {
    pub context: &'c Context,
    pub program: &'a Program,
    pub launch: &'a Launch,
    pub block: BlockRef<'c, 'c>,
    /// The function's.
    pub arguments: Vec<Value<'c, 'c>>,
    pub values: HashMap<kir::Value, Value<'c, 'c>>,
    /// The counters of the loops that end once the kernel is interrupted.
    polling: HashSet<kir::Value>,
    /// The blocks of the launch's targets.
    targets: Vec<BlockRef<'c, 'c>>,
}

pub fn build<'c>(
    context: &'c Context,
    program: &Program,
    launch: &Launch,
    name: &str,
    is_interruptible: bool,
) -> Result<Operation<'c>> {
    let memref = |element: Element| MemRefType::new(element_type(context, element), &[DYNAMIC], None, None).into();
    let memories = program.memories.values().map(|memory| memory.ty).chain([mdh::ScalarType::Ui32]);
    let indices = std::iter::repeat_n(Type::index(context), program.size_arguments + 1);
    let flag = is_interruptible.then(|| melior::dialect::llvm::r#type::pointer(context, 0));
    let parameters: Vec<_> = memories.map(|ty| memref(Element::Number(ty))).chain(indices).chain(flag).collect();
    let polling = if is_interruptible { super::polling::long_loops(launch) } else { HashSet::new() };

    let (region, block, arguments) = new_region(context, &parameters)?;
    let (values, targets) = Default::default();
    let mut printer = Printer { context, program, launch, block, arguments, values, polling, targets };
    for target in &launch.targets {
        let (block, arguments) = new_block(context, &region, &printer.types_of(&target.parameters))?;
        printer.values.extend(target.parameters.iter().copied().zip(arguments));
        printer.targets.push(block);
    }
    printer.basic_block(&region, block, &launch.body)?;
    for (number, target) in launch.targets.iter().enumerate() {
        printer.basic_block(&region, printer.targets[number], &target.body)?;
    }
    let signature = TypeAttribute::new(FunctionType::new(context, &parameters, &[]).into());
    let attributes = [("sym_name", StringAttribute::new(context, name).into()), ("function_type", signature.into())];
    OperationBuilder::new("func.func", Location::unknown(context))
        .add_attributes(&named(context, &attributes))
        .add_regions([region])
        .build()
}

fn named<'c>(context: &'c Context, attributes: &[(&str, Attribute<'c>)]) -> Vec<(Identifier<'c>, Attribute<'c>)> {
    attributes.iter().map(|&(name, value)| (Identifier::new(context, name), value)).collect()
}

fn new_region<'c>(
    context: &'c Context,
    parameters: &[Type<'c>],
) -> Result<(Region<'c>, BlockRef<'c, 'c>, Vec<Value<'c, 'c>>)> {
    let region = Region::new();
    let (block, arguments) = new_block(context, &region, parameters)?;
    Ok((region, block, arguments))
}

fn new_block<'c>(
    context: &'c Context,
    region: &Region<'c>,
    parameters: &[Type<'c>],
) -> Result<(BlockRef<'c, 'c>, Vec<Value<'c, 'c>>)> {
    let block = region
        .append_block(Block::new(&parameters.iter().map(|&ty| (ty, Location::unknown(context))).collect::<Vec<_>>()));
    let arguments = (0..parameters.len()).map(|index| block.argument(index).map(Into::into)).collect::<Result<_>>()?;
    Ok((block, arguments))
}

pub fn element_type(context: &Context, element: Element) -> Type<'_> {
    match element {
        Element::Bool => IntegerType::new(context, 1).into(),
        Element::Index => Type::index(context),
        Element::Number(mdh::ScalarType::F32) => Type::float32(context),
        Element::Number(mdh::ScalarType::F64) => Type::float64(context),
        Element::Number(integer) => IntegerType::new(context, 8 * integer.bytes() as u32).into(),
    }
}

impl<'c> Printer<'c, '_> {
    pub fn ty(&self, ty: kir::Type) -> Type<'c> {
        let element = element_type(self.context, ty.element);
        if ty.lanes == 1 { element } else { Type::vector(&[ty.lanes as u64], element) }
    }

    pub fn get(&self, values: &[kir::Value]) -> Vec<Value<'c, 'c>> {
        values.iter().map(|value| self.values[value]).collect()
    }

    pub fn memory(&self, memory: kir::MemoryId) -> Value<'c, 'c> {
        self.arguments[memory.index()]
    }

    pub fn attribute(&self, text: &str) -> Result<Attribute<'c>> {
        Attribute::parse(self.context, text).ok_or_else(|| melior::Error::AttributeParse(text.into()))
    }

    pub fn integer(&self, value: i64) -> Attribute<'c> {
        IntegerAttribute::new(IntegerType::new(self.context, 64).into(), value).into()
    }

    pub fn operation(&self, name: &str, operands: &[Value<'c, 'c>]) -> OperationBuilder<'c> {
        OperationBuilder::new(name, Location::unknown(self.context)).add_operands(operands)
    }

    pub fn append(&self, operation: OperationBuilder<'c>) -> Result<Vec<Value<'c, 'c>>> {
        let operation = self.block.append_operation(operation.build()?);
        (0..operation.result_count()).map(|index| operation.result(index).map(Into::into)).collect()
    }

    /// Appends an operation that has one result.
    pub fn value(
        &self,
        name: &str,
        operands: &[Value<'c, 'c>],
        attributes: &[(&str, Attribute<'c>)],
        ty: kir::Type,
    ) -> Result<Value<'c, 'c>> {
        let operation = self.operation(name, operands).add_attributes(&named(self.context, attributes));
        Ok(self.append(operation.add_results(&[self.ty(ty)]))?[0])
    }

    /// Appends an operation that has no result.
    fn effect(&self, name: &str, operands: &[Value<'c, 'c>], attributes: &[(&str, Attribute<'c>)]) -> Result<()> {
        self.append(self.operation(name, operands).add_attributes(&named(self.context, attributes))).map(drop)
    }

    fn types_of(&self, values: &[kir::Value]) -> Vec<Type<'c>> {
        values.iter().map(|&value| self.ty(self.launch.types[value])).collect()
    }

    fn statements(&mut self, block: &kir::Block, terminator: &str) -> Result<()> {
        block.statements.iter().try_for_each(|statement| self.statement(statement))?;
        self.effect(terminator, &self.get(&block.yields), &[])
    }

    /// At the top of the function, whose `region` gets a further block after each conditional jump.
    fn basic_block(&mut self, region: &Region<'c>, block: BlockRef<'c, 'c>, body: &kir::Block) -> Result<()> {
        self.block = block;
        for statement in &body.statements {
            let Statement::Jump { when, to, arguments } = statement else {
                self.statement(statement)?;
                continue;
            };
            let (to, arguments, location) = (&self.targets[*to], self.get(arguments), Location::unknown(self.context));
            let Some(when) = when else {
                self.block.append_operation(cf::br(to, &arguments, location));
                return Ok(());
            };
            let (next, _) = new_block(self.context, region, &[])?;
            self.block.append_operation(cf::cond_br(
                self.context,
                self.values[when],
                to,
                &next,
                &arguments,
                &[],
                location,
            ));
            self.block = next;
        }
        self.effect("func.return", &[], &[])
    }

    fn region(&mut self, parameters: &[kir::Value], fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<Region<'c>> {
        let (region, block, arguments) = new_region(self.context, &self.types_of(parameters))?;
        self.values.extend(parameters.iter().copied().zip(arguments));
        let outer = std::mem::replace(&mut self.block, block);
        fill(self)?;
        self.block = outer;
        Ok(region)
    }

    fn define(&mut self, results: &[kir::Value], operation: OperationBuilder<'c>) -> Result<()> {
        let values = self.append(operation.add_results(&self.types_of(results)))?;
        self.values.extend(results.iter().copied().zip(values));
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Let(result, op) => {
                let value = self.op(op, self.launch.types[*result])?;
                self.values.insert(*result, value);
                Ok(())
            }
            Statement::Store { to, value, mask } => self.store(to, *value, *mask),
            Statement::For { counter, count, carried, initial, body, results } if self.polling.contains(counter) => {
                let (index, state) = (self.launch.types[*counter], [&[*counter], carried.as_slice()].concat());
                let test = self.region(&state, |inner| {
                    let goes_on = inner.goes_on(*counter, *count)?;
                    inner.effect("scf.condition", &[vec![goes_on], inner.get(&state)].concat(), &[])
                })?;
                let body = self.region(&state, |inner| {
                    body.statements.iter().try_for_each(|statement| inner.statement(statement))?;
                    let one = inner.constant(&[1], index)?;
                    let next = inner.value("arith.addi", &[inner.values[counter], one], &[], index)?;
                    inner.effect("scf.yield", &[vec![next], inner.get(&body.yields)].concat(), &[])
                })?;
                let start =
                    self.operation("scf.while", &[self.constant(&[0], index)?]).add_operands(&self.get(initial));
                self.define(&[&[*counter], results.as_slice()].concat(), start.add_regions([test, body]))
            }
            Statement::For { counter, count, carried, initial, body, results } => {
                let index = self.launch.types[*counter];
                let bounds = [self.constant(&[0], index)?, self.values[count], self.constant(&[1], index)?];
                let body = self
                    .region(&[&[*counter], carried.as_slice()].concat(), |inner| inner.statements(body, "scf.yield"))?;
                self.define(
                    results,
                    self.operation("scf.for", &bounds).add_operands(&self.get(initial)).add_regions([body]),
                )
            }
            Statement::If { condition, then, otherwise, results } => {
                let then = self.region(&[], |inner| inner.statements(then, "scf.yield"))?;
                let otherwise = self.region(&[], |inner| inner.statements(otherwise, "scf.yield"))?;
                self.define(results, self.operation("scf.if", &self.get(&[*condition])).add_regions([then, otherwise]))
            }
            Statement::Fail { when, check } => self.fail(*when, check.index() as u64),
            Statement::Jump { .. } => unreachable!("it is at the top of its function"),
            Statement::Copy { .. } | Statement::CommitCopies | Statement::AwaitCopies(_) => {
                unreachable!("they are for a GPU")
            }
            Statement::Barrier => {
                self.effect("llvm.fence", &[], &[("ordering", self.integer(SEQUENTIALLY_CONSISTENT))])
            }
            Statement::Stream { to, value, alignment } => {
                let attributes =
                    [("nontemporal", self.attribute("true")?), ("alignment", self.integer(*alignment as i64))];
                self.effect(
                    "vector.store",
                    &[self.values[value], self.memory(to.memory), self.values[&to.index]],
                    &attributes,
                )
            }
            Statement::Prefetch(cell) => {
                let settings = [("isWrite", "false"), ("localityHint", "3 : i32"), ("isDataCache", "true")];
                let attributes = settings.into_iter().map(|(name, text)| Ok((name, self.attribute(text)?)));
                let operands = [self.memory(cell.memory), self.values[&cell.index]];
                self.effect("memref.prefetch", &operands, &attributes.collect::<Result<Vec<_>>>()?)
            }
        }
    }

    /// Whether `counter` is below `count`, and the kernel has not been interrupted.
    fn goes_on(&self, counter: kir::Value, count: kir::Value) -> Result<Value<'c, 'c>> {
        let [truth, byte] =
            [Element::Bool, Element::Number(mdh::ScalarType::Ui8)].map(|element| kir::Type { element, lanes: 1 });
        let flag = self.value(
            "llvm.load",
            &self.arguments[self.arguments.len() - 1..],
            &[("volatile_", self.attribute("unit")?)],
            byte,
        )?;
        let is_below = self.compare(Comparison::Lt, Element::Index, &self.get(&[counter, count]), truth)?;
        let is_clear = self.compare(Comparison::Eq, byte.element, &[flag, self.constant(&[0], byte)?], truth)?;
        self.value("arith.andi", &[is_below, is_clear], &[], truth)
    }

    pub fn any(&self, condition: kir::Value) -> Result<Value<'c, 'c>> {
        let (ty, lanes) = (self.launch.types[condition], self.values[&condition]);
        if ty.lanes == 1 {
            return Ok(lanes);
        }
        self.value(
            "vector.reduction",
            &[lanes],
            &[("kind", self.attribute("#vector.kind<or>")?)],
            kir::Type { lanes: 1, ..ty },
        )
    }

    /// The status keeps the least check, so the order in which tasks fail does not matter.
    fn fail(&mut self, when: kir::Value, check: u64) -> Result<()> {
        let scalar = |element| kir::Type { element, lanes: 1 };
        let any = self.any(when)?;
        let record = self.region(&[], |inner| {
            let (status, id) =
                (inner.arguments[inner.program.memories.len()], scalar(Element::Number(mdh::ScalarType::Ui32)));
            let operands = [inner.constant(&[check], id)?, status, inner.constant(&[0], scalar(Element::Index))?];
            inner.value("memref.atomic_rmw", &operands, &[("kind", inner.integer(ATOMIC_UNSIGNED_MINIMUM))], id)?;
            inner.effect("scf.yield", &[], &[])
        })?;
        self.define(&[], self.operation("scf.if", &[any]).add_regions([record, Region::new()]))
    }
}
