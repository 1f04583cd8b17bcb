//! A kernel file as it was written.

use std::sync::Arc;

use crate::Span;
use crate::ast::{Expr, Name};

/// One kernel.
#[derive(Clone, Debug)]
pub struct Definition {
    /// All of its file.
    pub functions: Arc<[FunctionDefinition]>,
    pub name: Name,
    pub type_parameters: Vec<Name>,
    pub size_parameters: Vec<Name>,
    /// The buffers that no step writes, each with the accesses of all stages.
    pub inputs: Vec<BufferView>,
    /// Each with its number of axes.
    pub outputs: Vec<(Name, usize)>,
    pub steps: Vec<Step>,
    /// How many calls lie within one another.
    pub depth: usize,
}

#[derive(Clone, Debug)]
pub enum Step {
    Stage(StageDefinition),
    Call(Call),
}

/// `out_view o md_hom o inp_view`
#[derive(Clone, Debug)]
pub struct StageDefinition {
    pub outputs: Vec<BufferView>,
    pub extents: Arc<[Extent]>,
    /// `*`, `id` or the name of a function.
    pub scalar: Name,
    pub combine: Vec<CombineOperator>,
    pub inputs: Vec<BufferView>,
    /// The arguments of the scalar function.
    pub operands: Vec<OperandView>,
}

/// `results = Kernel^rounds(arguments, PARAMETER=value)`
#[derive(Clone, Debug)]
pub struct Call {
    pub results: Vec<Name>,
    pub name: Name,
    pub callee: Arc<Definition>,
    pub rounds: Option<Expr>,
    pub arguments: Vec<Name>,
    pub parameters: Vec<(Name, Expr)>,
}

/// `index: length`. Later extents may use the index.
#[derive(Clone, Debug)]
pub struct Extent {
    pub index: Option<Name>,
    pub length: Expr,
}

#[derive(Clone, Debug)]
pub struct FunctionDefinition {
    pub name: Name,
    pub parameters: Vec<Name>,
    /// `let names = value in`
    pub bindings: Vec<(Vec<Name>, Expr)>,
    pub results: Vec<Expr>,
}

/// A value type of the user's own.
#[derive(Clone, Debug)]
pub struct TypeDefinition {
    pub name: Name,
    /// The type that it is computed with, and that which it is stored in.
    pub values: Name,
    pub codes: Name,
    pub encode: Name,
    pub decode: Name,
}

/// A name is `+`, `*`, `max`, `min` or that of a function.
#[derive(Clone, Debug)]
pub enum CombineOperator {
    Concat,
    Reduce(Name),
    Scan(Name),
}

#[derive(Clone, Debug)]
pub struct BufferView {
    pub name: Name,
    pub ty: Option<Name>,
    pub shape: Option<Vec<Expr>>,
    pub values: Option<Values>,
    pub border: Option<Border>,
    /// All with the same number of positions.
    pub accesses: Vec<IndexFunction>,
}

/// What lies beyond a buffer's shape.
#[derive(Clone, Debug)]
pub enum Border {
    Fill(Expr),
    Clamp,
    Mirror,
    Wrap,
}

/// A constant's nested lists.
#[derive(Clone, Debug)]
pub struct Values {
    pub shape: Vec<i64>,
    pub cells: Vec<Expr>,
    pub span: Span,
}

/// `(indices) -> (positions)`
#[derive(Clone, Debug)]
pub struct IndexFunction {
    pub indices: Vec<Name>,
    pub positions: Vec<Expr>,
    /// Those of its stage.
    pub extents: Arc<[Extent]>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum OperandView {
    Read {
        input: usize,
        access: usize,
    },
    /// `(indices) -> index(position)`
    Index(IndexFunction),
}

impl BufferView {
    pub fn named(name: Name) -> Self {
        Self { name, ty: None, shape: None, values: None, border: None, accesses: Vec::new() }
    }

    pub fn is_dropped(&self) -> bool {
        self.name.text == "_"
    }

    pub fn rank(&self) -> usize {
        self.accesses.first().map_or(self.shape.as_ref().map_or(0, Vec::len), |access| access.positions.len())
    }
}

impl Definition {
    pub fn parameters(&self) -> impl Iterator<Item = &Name> {
        self.type_parameters.iter().chain(&self.size_parameters)
    }

    /// The buffers that a caller supplies.
    pub fn supplied(&self) -> impl Iterator<Item = &BufferView> {
        self.inputs.iter().filter(|buffer| buffer.values.is_none())
    }
}

impl StageDefinition {
    pub fn index_function<'a>(&'a self, operand: &'a OperandView) -> &'a IndexFunction {
        match operand {
            OperandView::Read { input, access } => &self.inputs[*input].accesses[*access],
            OperandView::Index(function) => function,
        }
    }

    /// Those of its writes, then those of its operands.
    pub fn index_functions(&self) -> impl Iterator<Item = &IndexFunction> {
        let writes = self.outputs.iter().flat_map(|buffer| &buffer.accesses);
        writes.chain(self.operands.iter().map(|operand| self.index_function(operand)))
    }
}
