//! Scalar functions and combine operators: typing `fn`s for their arguments, and inlining their calls.

use cranelift_entity::PrimaryMap;
use mdh::operation::{self, Operands};
use mdh::{BinaryOp, CheckId, Comparison, Function, FunctionBuilder, NodeId, Operator, Scalar, ScalarType, UnaryOp};

use super::syntax::{Definition, FunctionDefinition};
use super::terms::Term;
use super::{Argument, Arguments, counted};
use crate::ast::{self, Expr, ExprKind, Literal, Name};
use crate::{Diagnostic, MAX_NESTING, Parsed, Span};

/// Operations and operands of one function, once its calls are inlined.
const MAX_SIZE: usize = 1 << 14;

#[derive(Clone, Copy)]
enum BuiltIn {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Sign,
    IsNan,
    Log,
    Relu,
    Bits(ScalarType),
    Saturate(ScalarType),
}

impl BuiltIn {
    fn all() -> impl Iterator<Item = (&'static str, Self)> {
        let own = [
            ("pow", Self::Binary(BinaryOp::Pow)),
            ("mod", Self::Binary(BinaryOp::Rem)),
            ("sign", Self::Sign),
            ("isNan", Self::IsNan),
            ("log", Self::Log),
            ("relu", Self::Relu),
            ("minus", Self::Unary(UnaryOp::Neg)),
        ];
        let unary = UnaryOp::functions().map(|op| (op.definition().name, Self::Unary(op)));
        unary.chain(BinaryOp::functions().map(|op| (op.definition().name, Self::Binary(op)))).chain(own)
    }
}

const OPERATORS: [(&str, BinaryOp); 4] =
    [("+", BinaryOp::Add), ("*", BinaryOp::Mul), ("max", BinaryOp::Max), ("min", BinaryOp::Min)];

/// What to report when the kernel fails each check.
pub type Checks = PrimaryMap<CheckId, Diagnostic>;

/// One for each place in the source, so that an operator used on two dimensions is the same on both.
pub fn check_for(checks: &mut Checks, mistake: Diagnostic) -> CheckId {
    let known = checks.iter().find(|(_, check)| (check.span, &check.message) == (mistake.span, &mistake.message));
    known.map(|(id, _)| id).unwrap_or_else(|| checks.push(mistake))
}

/// Builds the functions of one kernel, one after another.
pub struct Functions<'a> {
    definition: &'a Definition,
    arguments: &'a Arguments,
    checks: &'a mut Checks,
    /// The parameters that are left open, as further arguments of the scalar function.
    open: Vec<(&'a str, Term)>,
    builder: FunctionBuilder,
    /// The type of literals that meet no typed operand.
    literal_type: Option<ScalarType>,
    size: usize,
    depth: usize,
}

/// What the body of a `fn` can name.
#[derive(Clone, Copy, Default)]
struct Scope<'a> {
    functions: &'a [FunctionDefinition],
    names: &'a [Name],
    values: &'a [Term],
}

impl<'a> Functions<'a> {
    pub fn new(definition: &'a Definition, arguments: &'a Arguments, checks: &'a mut Checks) -> Self {
        Self {
            definition,
            arguments,
            checks,
            open: Vec::new(),
            builder: FunctionBuilder::default(),
            literal_type: None,
            size: 0,
            depth: 0,
        }
    }

    /// The scalar function. A result for which no type is `wanted` keeps its own. After the operands, it takes the
    /// value of each of the `open` parameters.
    pub fn scalar(
        &mut self,
        name: &Name,
        (operands, open): (&[ScalarType], &[&'a str]),
        wanted: &[Option<ScalarType>],
    ) -> Parsed<Function> {
        let arguments = self.start(operands);
        self.open = open.iter().map(|&name| (name, Term::Open(self.builder.argument(ScalarType::Si64)))).collect();
        let results = match (self.defined(name), name.text.as_str()) {
            (Some(number), _) => self.inline(number, &arguments, name.span, "`inp_view` supplies")?,
            (None, "id") => arguments,
            (None, "*") => {
                // Whoever asks for a wider output, as in an `si8` product summed in `si32`, wants no wrapping.
                let ty = wanted.iter().flatten().copied().fold(self.type_for(&arguments), Ord::max).computed();
                let factors: Vec<_> = arguments.iter().map(|factor| factor.cast(&mut self.builder, ty)).collect();
                let product = factors.into_iter().reduce(|a, b| self.builder.binary(BinaryOp::Mul, a, b));
                vec![product.map_or(Term::Number(Scalar::Si64(1), name.span), Term::Typed)]
            }
            (None, _) => return Err(self.unknown(name, ["id"])),
        };
        self.finish(name, &results, wanted)
    }

    pub fn operator(&mut self, name: &Name, scalar: &Function, operands: &[mdh::Operand]) -> Parsed<Operator> {
        let types = &scalar.result_types();
        let Some(number) = self.defined(name) else {
            let built_in = OPERATORS.iter().find(|(symbol, _)| *symbol == name.text);
            let &(_, op) = built_in.ok_or_else(|| self.unknown(name, ["max", "min"]))?;
            return Ok(Operator::componentwise(op, types));
        };
        let arguments = self.start(&types.repeat(2));
        let results = self.inline(number, &arguments, name.span, "combining the left values with the right needs")?;
        let operator = Operator(self.finish(name, &results, &Vec::from_iter(types.iter().copied().map(Some)))?);
        mdh::reference::counter_example(&operator, scalar, operands)
            .map_or(Ok(operator), |it| Err(not_associative(name, &it)))
    }

    /// One value of a constant buffer.
    pub fn constant(&mut self, expression: &Expr, ty: ScalarType) -> Parsed<Scalar> {
        self.start(&[]);
        self.literal_type = Some(ty.computed());
        let node = self.single(expression, Scope::default())?.convert(&mut self.builder, ty)?;
        let function = std::mem::take(&mut self.builder).finish(&[node]);
        let value = function.fold(|_| None).0.filter(|_| function.checks().is_empty());
        value.ok_or_else(|| Diagnostic::new(expression.span, "this divides by zero"))
    }

    fn defined(&self, name: &Name) -> Option<usize> {
        self.definition.functions.iter().position(|function| function.name.text == name.text)
    }

    fn unknown(&self, name: &Name, others: impl IntoIterator<Item = &'a str>) -> Diagnostic {
        let defined = self.definition.functions.iter().map(|function| function.name.text.as_str());
        Diagnostic::new(name.span, format!("there is no function `{}`", name.text))
            .suggesting(&name.text, defined.chain(others))
    }

    fn start(&mut self, types: &[ScalarType]) -> Vec<Term> {
        (self.builder, self.size, self.open) = Default::default();
        let first = self.definition.type_parameters.first();
        self.literal_type = first.and_then(|name| self.arguments.ty(name).ok()).map(ScalarType::computed);
        types.iter().map(|&ty| Term::Typed(self.builder.argument(ty))).collect()
    }

    fn finish(&mut self, name: &Name, results: &[Term], wanted: &[Option<ScalarType>]) -> Parsed<Function> {
        if results.len() != wanted.len() {
            let (values, entries) = (counted(results.len(), "value"), wanted.len());
            return Err(Diagnostic::new(
                name.span,
                format!("`{}` gives {values}, but `out_view` lists {entries}", name.text),
            )
            .with_help("`out_view` names one buffer for each value, or `_` to drop it"));
        }
        let mut nodes = Vec::new();
        for (&result, ty) in results.iter().zip(wanted) {
            let ty = ty.unwrap_or_else(|| self.type_for(&[result]));
            nodes.push(result.convert(&mut self.builder, ty)?);
        }
        Ok(std::mem::take(&mut self.builder).finish(&nodes))
    }

    fn inline(&mut self, number: usize, values: &[Term], call: Span, supplier: &str) -> Parsed<Vec<Term>> {
        let functions = &*self.definition.functions;
        let FunctionDefinition { name, parameters, bindings, results } = &functions[number];
        if parameters.len() != values.len() {
            let takes = counted(parameters.len(), "argument");
            return Err(Diagnostic::new(
                call,
                format!("`{}` takes {takes}, but {supplier} {}", name.text, values.len()),
            ));
        }
        let (functions, mut names, mut values) = (&functions[..number], parameters.clone(), values.to_vec());
        for (bound, expression) in bindings {
            let terms = self.tuple(expression, Scope { functions, names: &names, values: &values })?;
            if terms.len() != bound.len() {
                let message = format!("this gives {}, but `let` names {}", counted(terms.len(), "value"), bound.len());
                return Err(Diagnostic::new(expression.span, message));
            }
            names.extend_from_slice(bound);
            values.extend(terms);
        }
        let scope = Scope { functions, names: &names, values: &values };
        let tuples: Parsed<Vec<_>> = results.iter().map(|result| self.tuple(result, scope)).collect();
        Ok(tuples?.concat())
    }

    /// Only a call gives more than one value.
    fn tuple(&mut self, expression: &Expr, scope: Scope) -> Parsed<Vec<Term>> {
        self.size += 1;
        if self.size > MAX_SIZE || self.depth > MAX_NESTING {
            let limits = format!("{MAX_SIZE} operations and operands, nested {MAX_NESTING} deep");
            return Err(Diagnostic::new(
                expression.span,
                format!("with its calls inlined, a function may have at most {limits}"),
            ));
        }
        self.depth += 1;
        let terms = match &expression.kind {
            ExprKind::Call(name, arguments) => self.call(name, arguments, expression.span, scope),
            _ => self.operation(expression, scope).map(|term| vec![term]),
        };
        self.depth -= 1;
        terms
    }

    fn single(&mut self, expression: &Expr, scope: Scope) -> Parsed<Term> {
        match self.tuple(expression, scope)?[..] {
            [term] => Ok(term),
            ref terms => {
                Err(Diagnostic::new(expression.span, format!("this gives {} values, where one is needed", terms.len())))
            }
        }
    }

    /// An expression whose checks count only where `condition` is `taken`.
    fn guarded(&mut self, condition: NodeId, taken: bool, expression: &Expr, scope: Scope) -> Parsed<Term> {
        let mut outer = std::mem::take(&mut self.builder);
        let term = outer.branch(condition, taken, |builder| {
            std::mem::swap(builder, &mut self.builder);
            let term = self.single(expression, scope);
            std::mem::swap(builder, &mut self.builder);
            term
        });
        self.builder = outer;
        term
    }

    fn operation(&mut self, expression: &Expr, scope: Scope) -> Parsed<Term> {
        let span = expression.span;
        match &expression.kind {
            ExprKind::Literal(Literal::Number(value @ Scalar::F32(_))) => {
                Ok(Term::Typed(self.builder.constant(*value)))
            }
            ExprKind::Literal(Literal::Number(value)) => Ok(Term::Number(*value, span)),
            ExprKind::Literal(Literal::Bool(value)) => {
                Ok(Term::Truth(self.builder.constant(Scalar::Si32((*value).into()))))
            }
            ExprKind::Variable(name) => self.variable(name, span, scope),
            ExprKind::Negate(operand) => match self.single(operand, scope)? {
                Term::Number(value, _) if value.ty() != ScalarType::Ui64 => {
                    Ok(Term::Number(UnaryOp::Neg.apply(value), span))
                }
                operand => self.unary(UnaryOp::Neg, operand, span),
            },
            ExprKind::Not(operand) => {
                let holds = self.single(operand, scope)?.condition(&mut self.builder);
                Ok(Term::Truth(self.builder.compare_with(Comparison::Eq, holds, 0)))
            }
            ExprKind::Binary(ast::Operator::Arithmetic(op @ (BinaryOp::And | BinaryOp::Or)), left, right) => {
                let left = self.single(left, scope)?.condition(&mut self.builder);
                let right = self.guarded(left, *op == BinaryOp::And, right, scope)?.condition(&mut self.builder);
                Ok(Term::Truth(self.builder.binary(*op, left, right)))
            }
            ExprKind::Binary(ast::Operator::Arithmetic(op), left, right) => {
                let operands = [self.single(left, scope)?, self.single(right, scope)?];
                self.binary(*op, operands, span)
            }
            ExprKind::Binary(ast::Operator::Compare(op), left, right) => {
                let operands = [self.single(left, scope)?, self.single(right, scope)?];
                let ty = Term::common_type(&self.builder, &operands).unwrap_or(Term::natural_type(&operands));
                let [a, b] = self.convert(operands, ty)?;
                Ok(Term::Truth(self.builder.compare(*op, a, b, ScalarType::Si32)))
            }
            ExprKind::Conditional(condition, then, otherwise) => {
                let condition = self.single(condition, scope)?.condition(&mut self.builder);
                let arms =
                    [self.guarded(condition, true, then, scope)?, self.guarded(condition, false, otherwise, scope)?];
                let [a, b] = self.convert(arms, self.type_for(&arms))?;
                Ok(Term::Typed(self.builder.select(condition, a, b)))
            }
            ExprKind::Cast { data_type: None | Some(ir::Kind::Scalar), value_type: Some(name), operand } => {
                let ty = self.arguments.ty(name)?;
                Ok(Term::Typed(self.single(operand, scope)?.cast(&mut self.builder, ty)))
            }
            ExprKind::ScriptArgument(name) => {
                Err(Diagnostic::new(span, format!("a kernel's parameter is written `{name}`, without `$`")))
            }
            _ => Err(Diagnostic::new(span, "a `fn` computes with single numbers only")),
        }
    }

    fn variable(&self, name: &str, span: Span, scope: Scope) -> Parsed<Term> {
        if let Some(position) = scope.names.iter().rposition(|own| own.text == name && name != "_") {
            return Ok(scope.values[position]);
        }
        match self.arguments.get(name) {
            Some(Argument::Real(value)) => Ok(Term::Number(*value, span)),
            Some(Argument::Size(size)) if let Some(size) = size.constant() => {
                Ok(Term::Number(Scalar::Si64(size), span))
            }
            Some(Argument::Size(_)) => {
                self.open.iter().find(|(open, _)| *open == name).map(|it| it.1).ok_or_else(|| {
                    Diagnostic::new(
                        span,
                        format!("`{name}` is left open, so no combine operator or constant can use it"),
                    )
                })
            }
            _ => {
                let known = scope.names.iter().chain(&self.definition.size_parameters).map(|name| name.text.as_str());
                let mistake = Diagnostic::new(span, format!("`{name}` is not an argument or a numeric parameter"));
                Err(mistake.suggesting(name, known))
            }
        }
    }

    fn call(&mut self, name: &Name, arguments: &[ast::Argument], span: Span, scope: Scope) -> Parsed<Vec<Term>> {
        if let Some(name) = arguments.iter().find_map(|argument| argument.name.as_ref()) {
            return Err(Diagnostic::new(name.span, "the arguments of a call in a kernel have no names"));
        }
        let values =
            arguments.iter().map(|argument| self.single(&argument.value, scope)).collect::<Parsed<Vec<_>>>()?;
        let built_in = match name.text.split_once('.') {
            Some((family @ ("bits" | "saturate"), ty)) => {
                let ty = self.arguments.ty(&Name { text: ty.into(), span: name.span })?;
                Some(if family == "bits" { BuiltIn::Bits(ty) } else { BuiltIn::Saturate(ty) })
            }
            _ => BuiltIn::all().find(|(own, _)| *own == name.text).map(|(_, built_in)| built_in),
        };
        match (self.defined(name), built_in) {
            (Some(number), _) if number < scope.functions.len() => {
                self.inline(number, &values, span, "this call passes")
            }
            (_, Some(built_in)) => Ok(vec![self.built_in(built_in, name, &values, span)?]),
            (Some(_), None) => {
                Err(Diagnostic::new(name.span, format!("`{}` is not defined before this point", name.text))
                    .with_help("a `fn` may call only earlier ones, and not itself"))
            }
            (None, None) => Err(self.unknown(name, BuiltIn::all().map(|(name, _)| name))),
        }
    }

    fn built_in(&mut self, built_in: BuiltIn, name: &Name, values: &[Term], span: Span) -> Parsed<Term> {
        match (built_in, values) {
            (BuiltIn::Unary(op), &[x]) => self.unary(op, x, span),
            (BuiltIn::Binary(op), &[a, b]) => self.binary(op, [a, b], span),
            (BuiltIn::Log, &[x, base]) => {
                let [x, base] =
                    self.convert([x, base], self.float_type_for(values))?.map(|x| self.builder.unary(UnaryOp::Ln, x));
                Ok(Term::Typed(self.builder.binary(BinaryOp::Div, x, base)))
            }
            (BuiltIn::Relu, &[x]) => self.binary(BinaryOp::Max, [x, Term::Number(Scalar::Si64(0), span)], span),
            (BuiltIn::Saturate(to), &[x]) => {
                let [x] =
                    self.convert([x], Term::common_type(&self.builder, values).unwrap_or(Term::natural_type(values)))?;
                Ok(Term::Typed(self.builder.saturating_cast(x, to)))
            }
            (BuiltIn::Bits(to), &[Term::Typed(x)]) if self.builder.ty(x).bytes() != to.bytes() => {
                let (from, bits) = (self.builder.ty(x), 8 * to.bytes());
                Err(Diagnostic::new(
                    span,
                    format!("`{}` needs a value of {bits} bits, but was given {from}", name.text),
                ))
            }
            (BuiltIn::Bits(to), &[x]) => {
                let word = ScalarType::of_kind(mdh::Kind::Unsigned, to.bytes()).expect("every width has one");
                let x = if let Term::Typed(x) = x { x } else { x.convert(&mut self.builder, word)? };
                Ok(Term::Typed(self.builder.bitcast(x, to)))
            }
            (BuiltIn::IsNan, &[x]) => {
                let [x] = self.convert([x], self.float_type_for(values))?;
                Ok(Term::Truth(self.builder.compare(Comparison::Ne, x, x, ScalarType::Si32)))
            }
            (BuiltIn::Sign, &[x]) => {
                let ty = self.type_for(values);
                let [x] = self.convert([x], ty)?;
                let signs = [(Comparison::Gt, 1), (Comparison::Lt, -1)];
                Ok(Term::Typed(signs.into_iter().fold(x, |otherwise, (op, sign)| {
                    let (holds, sign) = (self.builder.compare_with(op, x, 0), self.builder.constant(ty.of(sign)));
                    self.builder.select(holds, sign, otherwise)
                })))
            }
            _ => {
                let takes =
                    if matches!(built_in, BuiltIn::Binary(_) | BuiltIn::Log) { "2 arguments" } else { "1 argument" };
                Err(Diagnostic::new(
                    span,
                    format!("`{}` takes {takes}, but this call passes {}", name.text, values.len()),
                ))
            }
        }
    }

    fn unary(&mut self, op: UnaryOp, operand: Term, span: Span) -> Parsed<Term> {
        let is_integer = Term::common_type(&self.builder, &[operand]).is_some_and(|ty| !ty.is_float());
        if is_integer && op.definition().operands == Operands::Fractions {
            return Ok(operand);
        }
        let ty = self.operand_type(op.definition(), &[operand], span)?;
        let [operand] = self.convert([operand], ty)?;
        Ok(Term::Typed(self.builder.unary(op, operand)))
    }

    fn binary(&mut self, op: BinaryOp, operands: [Term; 2], span: Span) -> Parsed<Term> {
        if let Some(folded) = Term::fold(op, operands[0], operands[1], span) {
            return Ok(folded);
        }
        let ty = self.operand_type(op.definition(), &operands, span)?;
        if let ([Term::Typed(x), Term::Typed(count)], true) = (operands, op.definition().takes_count) {
            let count = self.builder.cast_count(count, self.builder.ty(x));
            return Ok(Term::Typed(self.builder.binary(op, x, count)));
        }
        let [a, b] = self.convert(operands, ty)?;
        if matches!(op, BinaryOp::Div | BinaryOp::Rem) && !ty.is_float() {
            if op == BinaryOp::Div && Term::natural_type(&operands).is_float() {
                return Err(Diagnostic::new(span, format!("this divides in {ty}, although its literal has a point"))
                    .with_help("drop the point to truncate, or cast an operand: `as.f64(…)`"));
            }
            if !self.builder.as_constant(b).is_some_and(Scalar::is_true) {
                let is_zero = self.builder.compare_with(Comparison::Eq, b, 0);
                self.builder
                    .fail_if(is_zero, check_for(self.checks, Diagnostic::new(span, "integer division by zero")));
            }
        }
        Ok(Term::Typed(self.builder.binary(op, a, b)))
    }

    fn convert<const N: usize>(&mut self, terms: [Term; N], ty: ScalarType) -> Parsed<[NodeId; N]> {
        for term in terms {
            term.convert(&mut self.builder, ty)?;
        }
        Ok(terms.map(|term| term.cast(&mut self.builder, ty)))
    }

    fn operand_type(&self, operation: &operation::Definition, terms: &[Term], span: Span) -> Parsed<ScalarType> {
        match operation.operands {
            Operands::Any => Ok(self.type_for(terms)),
            Operands::Floats | Operands::Fractions => Ok(self.float_type_for(terms)),
            Operands::Integers => {
                let literal_type = self.literal_type.filter(|ty| !ty.is_float());
                let ty = Term::common_type(&self.builder, terms).or(literal_type).unwrap_or(Term::natural_type(terms));
                let refusal = || Diagnostic::new(span, operation.refusal_of(ty));
                (!ty.is_float()).then_some(ty).ok_or_else(refusal)
            }
        }
    }

    fn type_for(&self, terms: &[Term]) -> ScalarType {
        Term::common_type(&self.builder, terms).or(self.literal_type).unwrap_or(Term::natural_type(terms))
    }

    fn float_type_for(&self, terms: &[Term]) -> ScalarType {
        Some(self.type_for(terms)).filter(|ty| ty.is_float()).unwrap_or(ScalarType::F64)
    }
}

fn not_associative(Name { text: f, span }: &Name, example: &mdh::reference::CounterExample) -> Diagnostic {
    let listed = |tuple: &Vec<Scalar>| Vec::from_iter(tuple.iter().map(Scalar::to_string)).join(", ");
    let ([a, b, c], [left, right]) = (example.operands.each_ref().map(listed), example.results.each_ref().map(listed));
    let message = format!(
        "`{f}` is not associative: {f}({f}({a}, {b}), {c}) gives {left}, but {f}({a}, {f}({b}, {c})) gives {right}"
    );
    Diagnostic::new(*span, message).with_help("its result would depend on how threads and tiles divide the work")
}
