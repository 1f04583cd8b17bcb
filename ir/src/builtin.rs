//! What an entry of the table of built-ins holds.

use std::any::Any;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use mdh::{Scalar, ScalarType};

use crate::{Constant, External, Fault, Graph, Kind, Origin, Span, Term, Type, ValueType};

/// Keeps counts of bytes far from overflow, and also bounds the matrices that are never stored.
const MAX_CELL_BITS: u32 = 40;
/// Where most cells may never be visited.
const MAX_SPARSE_CELL_BITS: u32 = 58;

/// Those that users have supplied. Programs refer to them for as long as the process lives.
static EXTERNAL: Mutex<Vec<&'static Builtin>> = Mutex::new(Vec::new());

/// One overload of a function or operator.
pub struct Builtin {
    /// As scripts call it. Operators go by their symbol, which no call can spell.
    pub name: String,
    /// How its kernels are named.
    pub label: String,
    /// What it gives, for the reference.
    pub summary: String,
    pub parameters: Vec<Parameter>,
    /// Whether the last parameter takes any number of further arguments.
    pub variadic: bool,
    /// Whether its md_homs may be given strings, whose codes they can move and compare for equality.
    pub takes_text: bool,
    /// Whether it is only for calls that end in a constant that is true, which thus chooses the result's kind.
    pub needs_switch: bool,
    /// Whether it is a library operation that touches neither the world nor its operands.
    pub is_pure: bool,
    pub definition: Definition,
    /// If it is in no table: what it can be built again from.
    pub external: Option<External>,
    returns: Vec<Returns>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub accepts: Accepts,
    pub default: Option<Constant>,
}

/// Whether a scalar is a string is known only once its type is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepts {
    /// A number.
    Scalar,
    /// A number that decides the result's shape, so a block is planned for its value, not just its type.
    Shaping,
    Text,
    ScalarOrText,
    Matrix,
    Frame,
    List,
    ScalarOrMatrix,
    MatrixOrFrame,
    Tensor,
    MatrixOrTensor,
    /// A scalar, a matrix or a tensor.
    Array,
    Anything,
}

/// Checks the operands' types and shapes, and adds the md_homs that compute the results.
type Rule = dyn Fn(&mut Graph, &[Term]) -> Result<Vec<Term>, String> + Send + Sync;

pub enum Definition {
    Homs(Box<Rule>),
    /// What is no homomorphism, or has an effect. It holds its own implementation, of a type that only its executor knows.
    Opaque(Box<dyn Any + Send + Sync>),
}

/// The kind of one result.
#[derive(Clone, Copy)]
pub enum Returns {
    Scalar,
    Matrix,
    Frame,
    List,
    Tensor,
    /// A tensor if any operand is one, else a matrix if any is one, else a scalar.
    Broadest,
    /// A tensor if any operand is one.
    MatrixOrTensor,
    LikeOperand(usize),
}

impl From<Kind> for Returns {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Scalar => Self::Scalar,
            Kind::Matrix => Self::Matrix,
            Kind::Frame => Self::Frame,
            Kind::List => Self::List,
            Kind::Tensor => Self::Tensor,
        }
    }
}

impl Accepts {
    pub fn admits(self, kind: Kind) -> bool {
        match self {
            Self::Scalar | Self::Shaping | Self::Text | Self::ScalarOrText => kind == Kind::Scalar,
            Self::Matrix => kind == Kind::Matrix,
            Self::Frame => kind == Kind::Frame,
            Self::List => kind == Kind::List,
            Self::ScalarOrMatrix => matches!(kind, Kind::Scalar | Kind::Matrix),
            Self::MatrixOrFrame => matches!(kind, Kind::Matrix | Kind::Frame),
            Self::Tensor => kind == Kind::Tensor,
            Self::MatrixOrTensor => matches!(kind, Kind::Matrix | Kind::Tensor),
            Self::Array => matches!(kind, Kind::Scalar | Kind::Matrix | Kind::Tensor),
            Self::Anything => true,
        }
    }

    /// Whether a scalar is admitted, given whether it is a string.
    pub fn admits_scalar(self, is_text: bool) -> bool {
        match self {
            Self::Scalar | Self::Shaping => !is_text,
            Self::Text => is_text,
            other => other.admits(Kind::Scalar),
        }
    }
}

impl Builtin {
    pub(crate) fn homs(
        name: &str,
        parameters: &[(&'static str, Accepts)],
        returns: Returns,
        rule: impl Fn(&mut Graph, &[Term]) -> Result<Term, String> + Send + Sync + 'static,
    ) -> Self {
        Self::several_homs(name, parameters, &[returns], move |graph, terms| Ok(vec![rule(graph, terms)?]))
    }

    pub fn several_homs(
        name: &str,
        parameters: &[(&'static str, Accepts)],
        returns: &[Returns],
        rule: impl Fn(&mut Graph, &[Term]) -> Result<Vec<Term>, String> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, parameters, returns, Definition::Homs(Box::new(rule)))
    }

    pub fn new(
        name: &str,
        parameters: &[(&'static str, Accepts)],
        returns: &[Returns],
        definition: Definition,
    ) -> Self {
        Self {
            name: name.into(),
            label: name.into(),
            summary: String::new(),
            parameters: parameters.iter().map(|&(name, accepts)| Parameter { name, accepts, default: None }).collect(),
            variadic: false,
            takes_text: false,
            needs_switch: false,
            is_pure: false,
            definition,
            external: None,
            returns: returns.to_vec(),
        }
    }

    /// Keeps `builtin` as the one that `description` stands for, unless there is one already.
    pub fn external(description: External, builtin: Self) -> &'static Self {
        Self::known(&description).unwrap_or_else(|| {
            let kept = Box::leak(Box::new(Self { external: Some(description), ..builtin }));
            EXTERNAL.lock().unwrap_or_else(PoisonError::into_inner).push(kept);
            kept
        })
    }

    /// The one that [`Self::external`] has kept for `description`.
    pub fn known(description: &External) -> Option<&'static Self> {
        let all = EXTERNAL.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().copied().find(|builtin| builtin.external.as_ref() == Some(description))
    }

    #[must_use]
    pub fn defined_by(self, definition: Definition) -> Self {
        Self { definition, ..self }
    }

    #[must_use]
    pub fn labelled(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }

    #[must_use]
    pub fn taking_text(self) -> Self {
        Self { takes_text: true, ..self }
    }

    #[must_use]
    pub fn gives(self, summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..self }
    }

    #[must_use]
    pub fn needing_switch(self) -> Self {
        Self { needs_switch: true, ..self }
    }

    #[must_use]
    pub fn pure(self) -> Self {
        Self { is_pure: true, ..self }
    }

    #[must_use]
    pub fn variadic(self) -> Self {
        Self { variadic: true, ..self }
    }

    #[must_use]
    pub fn optional(mut self, name: &'static str, accepts: Accepts, default: Constant) -> Self {
        self.parameters.push(Parameter { name, accepts, default: Some(default) });
        self
    }

    /// The parameter that the operand at `position` belongs to.
    pub fn parameter(&self, position: usize) -> Option<&Parameter> {
        self.parameters.get(position).or(self.parameters.last().filter(|_| self.variadic))
    }

    /// Whether the value of the operand at `position` decides a shape.
    pub fn is_shaping(&self, position: usize) -> bool {
        self.parameter(position).is_some_and(|parameter| parameter.accepts == Accepts::Shaping)
    }

    /// Whether it can be called with operands of these kinds, defaults included.
    pub fn accepts(&self, operands: &[Kind]) -> bool {
        // What works cell by cell takes a tensor wherever it takes a matrix.
        let cells = |kind| if kind == Kind::Tensor && self.is_cellwise() { Kind::Matrix } else { kind };
        let admits = |(position, &kind)| self.parameter(position).is_some_and(|p| p.accepts.admits(cells(kind)));
        operands.len() >= self.parameters.len() && operands.iter().enumerate().all(admits)
    }

    /// Adds its stages to `graph` and gives its results, or says why it cannot take these operands.
    pub fn apply(&'static self, graph: &mut Graph, operands: &[Term], span: Span) -> Result<Vec<Term>, Fault> {
        let earlier = graph.nodes.len();
        let results = self.define(graph, operands, span)?;
        let made = graph.nodes.keys().skip(earlier).flat_map(|node| graph.outputs(node)).map(|it| graph.term(it));
        let bits = if graph.has_sparse_inputs() { MAX_SPARSE_CELL_BITS } else { MAX_CELL_BITS };
        for [rows, columns] in results.iter().copied().chain(made).map(Term::shape) {
            if [rows, columns, rows.saturating_mul(columns)].iter().any(|&cells| cells > 1 << bits) {
                return Err(Fault::new(span, format!("a {rows}x{columns} matrix is past the limit of 2^{bits} cells")));
            }
        }
        Ok(results)
    }

    /// As [`Self::apply`], without the limit on cells.
    pub(crate) fn define(&'static self, graph: &mut Graph, operands: &[Term], span: Span) -> Result<Vec<Term>, Fault> {
        let Definition::Homs(rule) = &self.definition else { panic!("`{}` is a library operation", self.name) };
        for (position, operand) in operands.iter().enumerate() {
            let is_text = operand.element() == ValueType::Text;
            if matches!(operand.ty, Type::Scalar(_)) {
                self.check_scalar(position, is_text).map_err(|message| Fault::new(span, message))?;
            }
            self.check_cells(is_text).map_err(|message| Fault::new(span, message))?;
        }
        graph.origin = Origin { span, label: &self.label };
        rule(graph, operands).map_err(|message| Fault::new(span, message))
    }

    /// Refuses a string where a number is wanted, and the reverse.
    pub fn check_scalar(&self, position: usize, is_text: bool) -> Result<(), String> {
        match self.parameter(position).filter(|parameter| !parameter.accepts.admits_scalar(is_text)) {
            Some(Parameter { name, accepts, .. }) => {
                let given = if is_text { "string" } else { "number" };
                Err(format!("`{name}` of `{}` must be a {accepts}, not a {given}", self.name))
            }
            None => Ok(()),
        }
    }

    /// Refuses strings for md_homs that compute with their operands.
    pub(crate) fn check_cells(&self, are_text: bool) -> Result<(), String> {
        match are_text && !self.takes_text {
            true => Err(format!("`{}` needs numbers, and was given strings", self.name)),
            false => Ok(()),
        }
    }

    /// Whether each cell of its result comes from the same cell of each operand, which may be a scalar.
    pub fn is_cellwise(&self) -> bool {
        matches!((&self.definition, &self.returns[..]), (Definition::Homs(_), [Returns::Broadest]))
            && self.external.is_none()
    }

    /// Whether it gives its only operand with the axes swapped.
    pub fn is_transpose(&'static self, span: Span) -> bool {
        let mut graph = Graph::default();
        let matrix = graph.input(Type::Matrix(crate::MatrixType::dense(ValueType::F64, [2, 3])));
        let is_unary = matches!(self.definition, Definition::Homs(_))
            && self.parameters.len() == 1
            && self.accepts(&[Kind::Matrix]);
        is_unary && self.apply(&mut graph, &[matrix], span).is_ok_and(|results| results == [matrix.transposed()])
    }

    /// The value of a [`ValueType::Literal`] among `operands`: an `f32` beside a matrix of those, unless that type lacks its range.
    pub fn settle_literal(&self, value: Scalar, operands: impl IntoIterator<Item = Type>) -> Scalar {
        let values = operands.into_iter().zip(&self.parameters).filter(|(_, parameter)| parameter.name != "condition");
        let matrices = values.filter(|(ty, _)| !matches!(ty, Type::Scalar(_))).map(|(ty, _)| ty.as_matrix().element);
        let fits = (value.to_f64() as f32).is_normal() || !value.to_f64().is_normal() && !value.to_f64().is_subnormal();
        if fits && matrices.reduce(ValueType::promote).map(ValueType::arithmetic) == Some(ValueType::F32) {
            value.cast(ScalarType::F32)
        } else {
            value
        }
    }

    pub fn result_kinds(&self, operands: &[Kind]) -> Vec<Kind> {
        let kind = |returns: &Returns| match *returns {
            Returns::Broadest | Returns::MatrixOrTensor if operands.contains(&Kind::Tensor) => Kind::Tensor,
            Returns::Tensor => Kind::Tensor,
            Returns::Matrix | Returns::MatrixOrTensor => Kind::Matrix,
            Returns::Broadest if operands.contains(&Kind::Matrix) => Kind::Matrix,
            Returns::Scalar | Returns::Broadest => Kind::Scalar,
            Returns::Frame => Kind::Frame,
            Returns::List => Kind::List,
            Returns::LikeOperand(position) => operands[position],
        };
        self.returns.iter().map(kind).collect()
    }
}

impl fmt::Debug for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Display for Accepts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scalar | Self::Shaping => "number",
            Self::Text => "string",
            Self::ScalarOrText => "scalar",
            Self::Matrix => "matrix",
            Self::Frame => "frame",
            Self::List => "list",
            Self::ScalarOrMatrix => "scalar or matrix",
            Self::MatrixOrFrame => "matrix or frame",
            Self::Tensor => "tensor",
            Self::MatrixOrTensor => "matrix or tensor",
            Self::Array => "scalar, matrix or tensor",
            Self::Anything => "any",
        })
    }
}

/// Its signature, such as `seq(from: number, to: number, [inc: number])`.
impl fmt::Display for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |Parameter { name, accepts, default }: &Parameter| {
            if default.is_some() { format!("[{name}: {accepts}]") } else { format!("{name}: {accepts}") }
        };
        let parameters = self.parameters.iter().map(show).chain(self.variadic.then(|| "...".into()));
        write!(f, "{}({})", self.name, parameters.collect::<Vec<_>>().join(", "))
    }
}
