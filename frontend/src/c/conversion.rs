//! Follows a function's statements, and adds the stages that they stand for.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use mdh::{Factor, ScalarType, Size};

use super::dependences::{self, Access, Use};
use super::indices::{Range, bounding, counters, is_affine};
use super::reductions::{Reduction, identity};
use super::shapes::Layout;
use super::stages::{Buffer, Space, Stages};
use super::syntax::{self, Expr, Function, Loop, Operation, Statement, VariableId};
use super::values::{BufferId, Kind, Value};
use crate::{Diagnostic, Parsed, Span};

/// Of an expression, with its local variables written out.
const MAX_SIZE: usize = 4096;
const MAX_HEIGHT: usize = 80;
const MAX_ACCESSES: usize = 4096;

/// A scalar is no buffer: its readers compute it.
struct Scalar {
    value: Rc<Value>,
    /// How many loops lie around the statement that has set it.
    depth: usize,
    /// The loop that combines into it, and with which operator.
    combined: Option<(usize, &'static str)>,
}

struct Array {
    /// `None` until a local one is written.
    version: Option<BufferId>,
    /// One that is declared inside loops has a further axis for each of them, with these subscripts.
    private: Vec<Size>,
    layout: Layout,
}

pub struct Converter<'a> {
    function: &'a Function,
    /// A survey only collects `sizes` and `accesses`.
    is_survey: bool,
    /// The extents that each parameter is declared with.
    pub stated: Vec<Vec<Option<Size>>>,
    /// The parameters that are used in an extent, a bound or a subscript.
    pub sizes: BTreeSet<VariableId>,
    pub accesses: Vec<Access>,
    pub stages: Stages<'a>,
    scalars: HashMap<VariableId, Scalar>,
    arrays: HashMap<VariableId, Array>,
    loops: Vec<Range>,
    /// Of `loops`.
    bodies: Vec<&'a Loop>,
    /// The conditions under which the current statement or operand is computed.
    guards: Vec<Rc<Value>>,
    /// For each assignment so far that needs a stage: the operator along each of its loops.
    nests: Vec<Vec<&'static str>>,
}

impl<'a> Converter<'a> {
    pub fn new(function: &'a Function, surveyed: Option<(&[Layout], &BTreeSet<VariableId>)>) -> Parsed<Self> {
        let stages = Stages::new(function, surveyed.iter().flat_map(|(_, sizes)| sizes.iter().copied()).collect());
        let (stated, sizes, accesses, scalars, arrays, loops, bodies, guards, nests) = Default::default();
        let is_survey = surveyed.is_none();
        let mut this = Self {
            function,
            is_survey,
            stated,
            sizes,
            accesses,
            stages,
            scalars,
            arrays,
            loops,
            bodies,
            guards,
            nests,
        };
        for (id, parameter) in function.variables[..function.parameters].iter().enumerate() {
            let stated = parameter.axes.iter().map(|extent| extent.as_ref().map(|it| this.index(it)).transpose());
            let stated = stated.collect::<Parsed<Vec<_>>>()?;
            let (layout, ty) = (surveyed.map_or_else(Layout::default, |(all, _)| all[id].clone()), parameter.ty.scalar);
            let input = this.stages.buffers.len();
            this.stages.buffers.push(Buffer { name: parameter.name.text.clone(), ty, shape: layout.shape.clone() });
            if !stated.is_empty() {
                this.arrays.insert(id, Array { version: Some(input), private: Vec::new(), layout });
            } else {
                let is_size = surveyed.map_or(!ty.is_float(), |(_, sizes)| sizes.contains(&id));
                this.bind(id, Value::new(if is_size { Kind::Integer(id) } else { Kind::Read(input, Vec::new()) }, ty));
            }
            this.stated.push(stated);
        }
        Ok(this)
    }

    /// Gives the outputs, with their names.
    pub fn run(&mut self) -> Parsed<Vec<(String, BufferId)>> {
        let Function { name, parameters, variables, body, result } = self.function;
        self.statements(body)?;
        // The input of each parameter has its number.
        let written =
            (0..*parameters).filter_map(|id| Some((id, self.arrays.get(&id)?.version.filter(|&it| it != id)?)));
        let mut outputs = Vec::from_iter(written.map(|(id, version)| (variables[id].name.text.clone(), version)));
        if let Some(result) = result {
            let (value, space) = (self.value(result)?, self.space(&[], &[], result.span)?);
            let label = if outputs.iter().any(|(own, _)| own == "result") { "return" } else { "result" };
            outputs.push((label.into(), self.stages.push("result", &space, &value, "+", result.span)));
        }
        match outputs.is_empty() && !self.is_survey {
            true => Err(Diagnostic::new(name.span, "this function writes none of its arrays, and returns nothing")),
            false => Ok(outputs),
        }
    }

    fn name(&self, variable: VariableId) -> &'a str {
        &self.function.variables[variable].name.text
    }

    fn bind(&mut self, variable: VariableId, value: Rc<Value>) {
        self.scalars.insert(variable, Scalar { value, depth: self.loops.len(), combined: None });
    }

    fn statements(&mut self, statements: &'a [Statement]) -> Parsed<()> {
        for statement in statements {
            match statement {
                Statement::Declare(variable, value) => self.declare(*variable, value.as_ref())?,
                Statement::Assign { target, value, span } => match &target.kind {
                    syntax::Kind::Read(variable, subscripts) if subscripts.is_empty() => {
                        self.set(*variable, target, value, *span)?
                    }
                    syntax::Kind::Read(variable, subscripts) => {
                        self.store(*variable, subscripts, target, value, *span)?
                    }
                    _ => unreachable!("nothing else is assigned to"),
                },
                Statement::Loop(inner) if inner.is_repetition() && self.loops.is_empty() => self.repeat(inner)?,
                Statement::Loop(inner) => self.enter(inner)?,
                Statement::If(condition, then, otherwise) => {
                    let holds = self.value(condition)?;
                    self.under(holds.clone(), true, |this| this.statements(then))?;
                    self.under(holds, false, |this| this.statements(otherwise))?;
                }
            }
        }
        Ok(())
    }

    fn under<T>(&mut self, condition: Rc<Value>, holds: bool, work: impl FnOnce(&mut Self) -> T) -> T {
        self.guards.push(if holds {
            condition
        } else {
            Value::apply(Operation::Prefix("!"), vec![condition], ScalarType::Si32)
        });
        let outcome = work(self);
        self.guards.pop();
        outcome
    }

    /// A subscript and an extent for each of the outermost loops, which tell their iterations apart.
    fn iteration(&self, depth: usize) -> (Vec<Size>, Vec<Size>) {
        let axis = |at: usize| {
            let (start, extent) = bounding(&self.loops, at);
            (Size::argument(self.loops[at].counter) - start, extent)
        };
        (0..depth).map(axis).unzip()
    }

    fn declare(&mut self, variable: VariableId, value: Option<&Expr>) -> Parsed<()> {
        let declared = &self.function.variables[variable];
        if declared.axes.is_empty() {
            let value = value.map_or(Ok(Value::number(declared.ty.scalar.of(0))), |value| self.value(value))?;
            self.bind(variable, value);
            return Ok(());
        }
        let ((private, shape), mut layout) = (self.iteration(self.loops.len()), Layout::default());
        layout.shape = shape;
        for extent in declared.axes.iter().flatten() {
            let size = Some(self.index(extent)?).filter(|size| counters(size, &self.loops).is_empty());
            layout
                .shape
                .push(size.ok_or_else(|| Diagnostic::new(extent.span, "an extent cannot depend on a counter"))?);
        }
        self.arrays.insert(variable, Array { version: None, private, layout });
        Ok(())
    }

    fn enter(&mut self, inner: &'a Loop) -> Parsed<()> {
        let (from, to, depth, earlier) =
            (self.index(&inner.from)?, self.index(&inner.to)?, self.loops.len(), self.nests.len());
        // C computes the bound again for each iteration.
        if let Some(changed) = self.scalars.keys().copied().filter(|&it| inner.to.reads(it) && inner.assigns(it)).min()
        {
            return Err(dependences::carried(self.function, changed, inner.counter, inner.to.span));
        }
        self.loops.push(Range { counter: inner.counter, from, to, number: inner.span.start as usize });
        self.bodies.push(inner);
        self.bind(
            inner.counter,
            Value::new(Kind::Integer(inner.counter), self.function.variables[inner.counter].ty.scalar),
        );
        self.statements(&inner.body)?;
        self.loops.pop();
        self.bodies.pop();
        self.scalars.retain(|_, scalar| scalar.depth <= depth);
        let Some(pragma) = inner.pragma.as_ref().filter(|_| !self.is_survey) else { return Ok(()) };
        let nests = Vec::from_iter(self.nests[earlier..].iter().map(|operators| &operators[depth..]));
        match nests.iter().rev().max_by_key(|operators| operators.len()) {
            Some(deepest) if !nests.iter().any(|own| own.len() == deepest.len() && *own == pragma.operators) => {
                let message = format!("the innermost statement of this nest combines with ({})", deepest.join(", "));
                Err(Diagnostic::new(pragma.span, message)
                    .with_help("name an operator for each of its loops, the outermost first"))
            }
            _ => Ok(()),
        }
    }

    fn repeat(&mut self, inner: &'a Loop) -> Parsed<()> {
        let rounds = self.index(&inner.to)? - self.index(&inner.from)?;
        let written = BTreeSet::from_iter(self.arrays.keys().copied().filter(|&array| inner.assigns(array)));
        let mut before = Vec::new();
        for &array in written.iter().filter(|_| !self.is_survey).collect::<Vec<_>>() {
            let (Array { version, layout, .. }, ty) = (&self.arrays[&array], self.function.variables[array].ty.scalar);
            let cells = Space::whole(self.function, &layout.shape);
            let version =
                version.unwrap_or_else(|| self.stages.push("zeros", &cells, &Value::number(ty.of(0)), "+", inner.span));
            // A value that was read before the loop must not change with its rounds.
            let is_held = self
                .scalars
                .values()
                .map(|it| &it.value)
                .chain(&self.guards)
                .any(|value| value.any(&|kind| matches!(kind, Kind::Read(own, _) if *own == version)));
            let copy = Value::new(Kind::Read(version, cells.cell()), ty);
            let version = if is_held { self.stages.push("copy", &cells, &copy, "+", inner.span) } else { version };
            self.arrays.entry(array).and_modify(|array| array.version = Some(version));
            before.push(version);
        }
        let (first, is_kept) =
            (self.stages.count(), |scalar: &VariableId| *scalar != inner.counter && !inner.assigns(*scalar));
        self.scalars.retain(|scalar, _| is_kept(scalar));
        self.index(&inner.to)?;
        self.statements(&inner.body)?;
        self.scalars.retain(|scalar, _| is_kept(scalar));
        if !before.is_empty() {
            let carried = Vec::from_iter(
                written.iter().zip(before).filter_map(|(array, old)| Some([old, self.arrays[array].version?])),
            );
            for (array, version) in written.iter().zip(self.stages.repeat(first, &carried, rounds, inner.span)) {
                self.arrays.entry(*array).and_modify(|array| array.version = Some(version));
            }
        }
        Ok(())
    }

    fn space(&self, subscripts: &[Size], shape: &[Size], span: Span) -> Parsed<Space> {
        Space::new(self.function, &self.loops, subscripts, shape).ok_or_else(|| {
            Diagnostic::new(
                span,
                "each subscript of an array that is written may bring in one counter, with the step 1 or -1",
            )
            .with_help("give the array its axes, as in `double C[n][pitch]`; `C[i * m + j]` will do only where `j` surely stays below `m`")
        })
    }

    /// The totals of a reduction's term, in a buffer of `shape`.
    fn total(
        &mut self,
        name: &str,
        subscripts: &[Size],
        shape: &[Size],
        reduction: &Reduction,
        span: Span,
    ) -> Parsed<(Space, BufferId)> {
        let (term, space) = (self.value(&reduction.term)?, self.space(subscripts, shape, span)?);
        let nothing = Value::number(identity(reduction.operator, term.ty));
        let term = Value::guarded(&[&space.conditions[..], &self.guards].concat(), term, nothing);
        let total = self.stages.push(name, &space, &term, reduction.operator, span);
        self.note_nest(subscripts, reduction.operator);
        Ok((space, total))
    }

    fn note_nest(&mut self, subscripts: &[Size], operator: &'static str) {
        let kept = Vec::from_iter(subscripts.iter().flat_map(|index| counters(index, &self.loops)));
        self.nests
            .push(self.loops.iter().map(|range| if kept.contains(&range.counter) { "++" } else { operator }).collect());
    }

    fn set(&mut self, variable: VariableId, target: &Expr, value: &Expr, span: Span) -> Parsed<()> {
        let outer = self.scalars.get(&variable).filter(|scalar| scalar.depth < self.loops.len());
        let Some((&Scalar { ref value, depth, combined }, reduction)) = outer.zip(Reduction::of(target, value)) else {
            let (new, guards) = (self.value(value)?, self.guards.clone());
            let value = if guards.is_empty() { new } else { Value::guarded(&guards, new, self.value(target)?) };
            self.bind(variable, checked(value, span)?);
            return Ok(());
        };
        let (old, Range { counter, number, .. }) = (value.clone(), self.loops[depth].clone());
        if combined.is_some_and(|(within, operator)| within == number && operator != reduction.operator) {
            return Err(dependences::carried(self.function, variable, counter, span));
        }
        let (subscripts, shape) = self.iteration(depth);
        let (_, total) = self.total(self.name(variable), &subscripts, &shape, &reduction, span)?;
        let value = checked(joined(&reduction, old, Kind::Read(total, subscripts)), span)?;
        self.scalars.insert(variable, Scalar { value, depth, combined: Some((number, reduction.operator)) });
        Ok(())
    }

    fn store(&mut self, array: VariableId, written: &[Expr], target: &Expr, value: &Expr, span: Span) -> Parsed<()> {
        let subscripts = self.subscripts(array, written)?;
        if self.is_survey {
            return self.value(value).and_then(|_| self.note(array, subscripts, Use::Write, span));
        }
        let (name, shape) = (self.name(array), self.arrays[&array].layout.shape.clone());
        let (version, space) = (self.arrays[&array].version, self.space(&subscripts, &shape, target.span)?);
        let old =
            version.map_or(Value::number(target.ty.of(0)), |it| Value::new(Kind::Read(it, space.cell()), target.ty));
        let (new, kind) = if space.combines() {
            let reduction = Reduction::of(target, value).ok_or_else(|| {
                Diagnostic::new(span, "several iterations reach this cell, and the assignment does not combine them")
                    .with_help("use `+=`, `-=`, `*=`, `fmin` or `fmax`, or declare a temporary inside its loop")
            })?;
            let (space, total) = self.total(name, &subscripts, &shape, &reduction, span)?;
            let value = joined(&reduction, old, Kind::Read(total, space.cell()));
            (
                self.stages.push(name, &Space::whole(self.function, &shape), &value, "+", span),
                Use::Combine(reduction.operator),
            )
        } else {
            let value = Value::guarded(&[&space.conditions[..], &self.guards].concat(), self.value(value)?, old);
            self.note_nest(&subscripts, "++");
            (self.stages.push(name, &space, &value, "+", span), Use::Write)
        };
        self.arrays.entry(array).and_modify(|array| array.version = Some(new));
        self.note(array, subscripts, kind, target.span)
    }

    fn note(&mut self, variable: VariableId, subscripts: Vec<Size>, kind: Use, span: Span) -> Parsed<()> {
        let is_guarded = self.guards.iter().any(|guard| guard.any(&|kind| matches!(kind, Kind::Integer(_))));
        let access = Access { variable, subscripts, loops: self.loops.clone(), kind, is_guarded, span };
        if self.accesses.len() == MAX_ACCESSES {
            return Err(Diagnostic::new(span, format!("a function may have at most {MAX_ACCESSES} accesses")));
        } else if !self.is_survey {
            dependences::check(self.function, &self.accesses, &access)?;
        }
        self.accesses.push(access);
        Ok(())
    }

    fn subscripts(&mut self, array: VariableId, written: &[Expr]) -> Parsed<Vec<Size>> {
        let written = written.iter().map(|subscript| self.index(subscript)).collect::<Parsed<Vec<_>>>()?;
        let Array { private, layout, .. } = &self.arrays[&array];
        Ok([private.clone(), layout.subscripts(&written, &self.loops).expect("its layout fits all its accesses")]
            .concat())
    }

    fn index(&mut self, expression: &Expr) -> Parsed<Size> {
        let index =
            self.value(expression)?.polynomial().filter(|index| is_affine(index, &self.loops)).ok_or_else(|| {
                Diagnostic::new(expression.span, "this is not affine")
                    .with_help("a subscript or a bound is a sum of counters, each times a constant or a size")
            })?;
        let used = |id: &VariableId| index.terms().any(|(factors, _)| factors.contains(&Factor::Argument(*id)));
        self.sizes.extend((0..self.function.parameters).filter(used));
        Ok(index)
    }

    fn value(&mut self, Expr { kind, ty, span }: &Expr) -> Parsed<Rc<Value>> {
        let value = match kind {
            syntax::Kind::Number(number) => Value::number(*number),
            syntax::Kind::Read(variable, subscripts) if subscripts.is_empty() => self.scalar(*variable, *span)?,
            syntax::Kind::Read(array, subscripts) => {
                let subscripts = self.subscripts(*array, subscripts)?;
                self.note(*array, subscripts.clone(), Use::Read, *span)?;
                match self.arrays[array].version {
                    Some(version) => Value::new(Kind::Read(version, subscripts), *ty),
                    None => Value::number(ty.of(0)),
                }
            }
            syntax::Kind::Apply(operation, operands) => {
                let mut parts = vec![self.value(&operands[0])?];
                for (position, operand) in operands.iter().enumerate().skip(1) {
                    let holds = match operation {
                        Operation::Select | Operation::Infix("&&") => Some(position == 1),
                        Operation::Infix("||") => Some(false),
                        _ => None,
                    };
                    parts.push(match holds {
                        Some(holds) => self.under(parts[0].clone(), holds, |this| this.value(operand)),
                        None => self.value(operand),
                    }?);
                }
                Value::apply(*operation, parts, *ty)
            }
        };
        checked(value, *span)
    }

    fn scalar(&self, variable: VariableId, span: Span) -> Parsed<Rc<Value>> {
        let Some(Scalar { value, depth, .. }) = self.scalars.get(&variable) else {
            let message = format!("`{}` would hold what an earlier iteration has left in it", self.name(variable));
            return Err(Diagnostic::new(span, message).with_help("give it a value first"));
        };
        match self.bodies.get(*depth).filter(|outer| outer.assigns(variable)) {
            Some(outer) => Err(dependences::carried(self.function, variable, outer.counter, span)),
            None => Ok(value.clone()),
        }
    }
}

fn joined(reduction: &Reduction, old: Rc<Value>, total: Kind) -> Rc<Value> {
    let (own, ty) = (old.ty, reduction.term.ty);
    let parts = vec![Value::apply(Operation::Cast, vec![old], ty), Value::new(total, ty)];
    Value::apply(Operation::Cast, vec![Value::apply(reduction.joining, parts, ty)], own)
}

fn checked(value: Rc<Value>, span: Span) -> Parsed<Rc<Value>> {
    if value.size > MAX_SIZE || value.height > MAX_HEIGHT {
        let limits = format!("{MAX_SIZE} operations and operands, nested {MAX_HEIGHT} deep");
        return Err(Diagnostic::new(
            span,
            format!("with its variables written out, a value may have at most {limits}"),
        ));
    }
    Ok(value)
}
