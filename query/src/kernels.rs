//! Expressions over a flow as md_homs. Lengths and literals are arguments, so a tuned kernel serves other constants too.

use std::collections::HashMap;
use std::sync::Arc;

use ir::ColumnType;
use mdh::graph::{Graph, Node};
use mdh::{
    Access, Affine, BinaryOp, Buffer, BufferId, CheckId, Combine, Grouping, NodeId, Operand, Operator, Outside,
    Position, Role, Scalar, ScalarType, Size, Stage,
};
use relational::{Column, ColumnId, Datum, Expr, Op};
use values::{Array, Matrix, single_cell};

use super::flow::{Binding, Flow};
use super::scalars::{Nullable, Scalars, node_type};
use super::vector::Vector;
use super::{Outcome, Runner};
use crate::LaunchError;

/// What the rows add up to. Its term is never missing, unless it is a NaN that counts.
#[derive(Clone, PartialEq)]
pub struct Total {
    pub op: BinaryOp,
    pub term: Expr,
}

/// The sets of rows that totals are taken of.
pub enum Sets {
    All,
    /// Those with each `ui32` number below `count`. With gaps, some numbers may have no row.
    Numbered {
        number: Expr,
        count: usize,
        has_gaps: bool,
    },
    /// Those between neighbouring offsets. All rows count.
    Runs(Vector),
    /// Each from one row up to another. All rows count.
    Frames(Vec<super::frames::Frame>),
}

impl Sets {
    pub fn count(&self) -> usize {
        match self {
            Self::All => 1,
            Self::Numbered { count, .. } => *count,
            Self::Runs(starts) => starts.rows() - 1,
            Self::Frames(frames) => frames.len(),
        }
    }

    pub fn number(&self) -> Option<&Expr> {
        if let Self::Numbered { number, .. } = self { Some(number) } else { None }
    }
}

struct Pipeline<'a> {
    flow: &'a Flow,
    label: &'a str,
    graph: Graph,
    /// The first is the number of rows.
    sizes: Vec<i64>,
    inputs: Vec<Input>,
    /// By the address of an array, and whether it is read at other positions than the row.
    buffers: HashMap<(*const Array, bool), BufferId>,
    /// Of the computed columns that serve as positions.
    positions: HashMap<ColumnId, BufferId>,
    outputs: Vec<Array>,
}

enum Input {
    Array(Arc<Array>),
    Scalar(Scalar),
}

/// A stage being built. Its last dimension runs over the rows.
#[derive(Default)]
struct Body {
    dimensions: usize,
    scalars: Scalars,
    columns: HashMap<ColumnId, Nullable>,
    /// Literals by their identity: equal ones must not share an argument, or the kernel would depend on their values.
    literals: HashMap<*const Op, NodeId>,
    /// Where its results count, unless they all do.
    is_needed: Option<NodeId>,
}

impl Total {
    pub fn identity(&self) -> Scalar {
        let ty = self.term.ty().storage();
        Operator::componentwise(self.op, &[ty]).component_identity(0).expect("a sum, a minimum and a maximum have one")
    }
}

fn reduction(totals: &[Total]) -> Combine {
    let mut operator = mdh::FunctionBuilder::default();
    let arguments: Vec<_> =
        totals.iter().chain(totals).map(|total| operator.argument(total.term.ty().storage())).collect();
    let (left, right) = arguments.split_at(totals.len());
    let results: Vec<_> = (0..totals.len()).map(|at| operator.binary(totals[at].op, left[at], right[at])).collect();
    Combine::Reduce(Operator(operator.finish(&results)))
}

impl Runner<'_> {
    /// Each value in every row, of which there must be one.
    pub(crate) fn map(&mut self, label: &str, flow: &Flow, values: &[Expr]) -> Outcome<Vec<Vector>> {
        self.map_into(label, flow, values, &mut std::iter::empty())
    }

    /// The same, where `places` may give the arrays for their cells.
    pub(crate) fn map_into(
        &mut self,
        label: &str,
        flow: &Flow,
        values: &[Expr],
        places: &mut dyn Iterator<Item = Array>,
    ) -> Outcome<Vec<Vector>> {
        let (mut pipeline, mut body) = (Pipeline::new(label, flow), Body::over(1));
        let stored: Vec<_> = values.iter().map(|value| pipeline.stored(value, &mut body)).collect();
        let results: Vec<_> = stored.iter().flat_map(|&(cell, is_null)| [Some(cell), is_null]).flatten().collect();
        let output = |&result| pipeline.output(body.scalars.0.ty(result), Some((0, flow.rows)), 1);
        let outputs = results.iter().map(output).collect();
        pipeline.push(body, &results, vec![Combine::Concat], outputs, None);
        let firsts = stored
            .iter()
            .scan(0, |next, (_, is_null)| Some(std::mem::replace(next, *next + 1 + usize::from(is_null.is_some()))));
        firsts.zip(places).for_each(|(at, place)| pipeline.outputs[at] = place);
        let mut arrays = self.launch(pipeline, || values.to_vec())?.into_iter();
        let vector = |(value, (_, is_null)): (&Expr, (NodeId, Option<NodeId>))| {
            let cells = arrays.next().expect("each has an output");
            let cells = if value.ty().is_coded() { cells.coded_by(flow.dictionary(value)).trimmed() } else { cells };
            Vector { ty: value.ty(), cells: cells.into(), nulls: is_null.and_then(|_| arrays.next()).map(Arc::new) }
        };
        Ok(values.iter().zip(stored).map(vector).collect())
    }

    /// Each total over the rows that count, with a cell for each set. Those of frames may have a wider type.
    pub(crate) fn reduce(&mut self, label: &str, flow: &Flow, sets: &Sets, totals: &[Total]) -> Outcome<Vec<Vector>> {
        if flow.rows == 0 || totals.is_empty() {
            let empty = |total: &Total| {
                let cells = std::iter::repeat_n(total.identity(), sets.count());
                let cells = Matrix::collect(ir::ValueType::Number(total.identity().ty()), [cells.len(), 1], cells)?;
                Ok(Vector { ty: total.term.ty(), ..Vector::of(&cells) })
            };
            return totals.iter().map(empty).collect();
        }
        let (mut pipeline, counts) = (Pipeline::new(label, flow), flow.counts());
        match sets {
            Sets::All => pipeline.fold(&counts, totals),
            Sets::Numbered { number, count, .. } => pipeline.scatter(&counts, number, *count, totals),
            Sets::Runs(starts) => pipeline.fold_runs(starts, totals),
            Sets::Frames(frames) => {
                return totals.iter().map(|Total { op, term }| self.total_of_frames(flow, *op, term, frames)).collect();
            }
        }
        let vector = |(total, array): (&Total, Array)| Vector { ty: total.term.ty(), cells: array.into(), nulls: None };
        let needed = sets.number().into_iter().chain(totals.iter().map(|total| &total.term));
        let arrays = self.launch(pipeline, || needed.map(|value| value.only_if(&counts)).collect())?;
        Ok(totals.iter().zip(arrays).map(vector).collect())
    }

    /// If the kernel fails, one of the `needed` values does.
    fn launch(&mut self, pipeline: Pipeline, needed: impl FnOnce() -> Vec<Expr>) -> Outcome<Vec<Array>> {
        values::interrupt::check()?;
        let Pipeline { flow, label, graph, sizes, inputs, mut outputs, .. } = pipeline;
        let array = |input| match input {
            Input::Array(array) => Ok(array),
            Input::Scalar(value) => single_cell(value),
        };
        let kernel = graph.into_kernel(label, sizes.len());
        let inputs = inputs.into_iter().map(array).collect::<Result<Vec<_>, _>>()?;
        self.is_offloading =
            self.is_offloading && self.planner.launch_on_storage(&kernel, &sizes, &inputs, &mut outputs)?;
        if self.is_offloading {
            return Ok(outputs);
        }
        match self.planner.launch_for_query(kernel, &sizes, self.span, &inputs, &mut outputs) {
            Ok(()) => {
                outputs.iter().try_for_each(|output| output.fetch().map(drop))?;
                Ok(outputs)
            }
            Err(LaunchError::Other(why)) => Err(why.into()),
            Err(LaunchError::Failed(_)) => Err(self.failure_among(flow, &needed())?.into()),
        }
    }
}

impl Body {
    fn over(dimensions: usize) -> Self {
        Self { dimensions, ..Self::default() }
    }

    fn row(&self) -> Affine {
        Affine::index(self.dimensions, self.dimensions - 1)
    }

    fn read(&mut self, operand: Operand, ty: ScalarType) -> NodeId {
        self.scalars.0.read(operand, ty)
    }
}

impl<'a> Pipeline<'a> {
    fn new(label: &'a str, flow: &'a Flow) -> Self {
        let (graph, buffers, positions) = Default::default();
        let sizes = vec![flow.rows as i64];
        Self { flow, label, graph, sizes, inputs: Vec::new(), buffers, positions, outputs: Vec::new() }
    }

    fn fold(&mut self, counts: &Expr, totals: &[Total]) {
        let mut body = Body::over(1);
        let counts = self.needed(counts, &mut body).value;
        body.is_needed = Some(counts);
        let term = |total: &Total| {
            let (term, identity) = (self.stored(&total.term, &mut body).0, body.scalars.0.constant(total.identity()));
            body.scalars.0.select(counts, term, identity)
        };
        let results: Vec<_> = totals.iter().map(term).collect();
        let outputs = totals.iter().map(|total| self.output(total.term.ty().storage(), None, 1)).collect();
        self.push(body, &results, vec![reduction(totals)], outputs, None);
    }

    /// A row that does not count gets the key of no group, so its terms are never computed.
    fn scatter(&mut self, counts: &Expr, key: &Expr, count: usize, totals: &[Total]) {
        let key = Expr::choice(counts, key, &Expr::number(Scalar::Ui32(u32::MAX)));
        let (groups, mut body) = (self.size(count), Body::over(2));
        let keys = match key.as_column().map(|column| &self.flow.bindings[&column.id]) {
            Some(Binding::Stored { vector, via: None }) => self.access(&vector.cells, None, &body).buffer,
            _ => self.temporary(&key),
        };
        let key = body.read(Operand::Read(Access::of_dims(keys, 2, &[1])), ScalarType::Ui32);
        body.is_needed = Some(body.scalars.0.compare_with(mdh::Comparison::Ne, key, u32::MAX.into()));
        let results: Vec<_> = totals.iter().map(|total| self.stored(&total.term, &mut body).0).collect();
        let outputs =
            totals.iter().map(|total| self.output(total.term.ty().storage(), Some((groups, count)), 2)).collect();
        self.push(body, &results, vec![Combine::Concat, reduction(totals)], outputs, Some((groups, Grouping::Keys(0))));
    }

    /// A stage over runs has one result, so each total gets its own.
    fn fold_runs(&mut self, starts: &Vector, totals: &[Total]) {
        let count = starts.rows() - 1;
        let groups = self.size(count);
        self.inputs.push(Input::Array(starts.cells.clone()));
        let offsets =
            self.graph.add(Buffer::dense("starts", ScalarType::Si64, vec![Size::argument(groups) + 1], Role::Input));
        for total in totals.chunks(1) {
            let mut body = Body::over(2);
            let (result, output) = (
                self.stored(&total[0].term, &mut body).0,
                self.output(total[0].term.ty().storage(), Some((groups, count)), 2),
            );
            self.push(
                body,
                &[result],
                vec![Combine::Concat, reduction(total)],
                vec![output],
                Some((groups, Grouping::Runs(offsets))),
            );
        }
    }

    fn push(
        &mut self,
        body: Body,
        results: &[NodeId],
        combine: Vec<Combine>,
        outputs: Vec<Access>,
        groups: Option<(usize, Grouping)>,
    ) {
        let extents = groups.map(|(size, _)| size).into_iter().chain([0]).map(Size::argument);
        let (outputs, grouping) = (outputs.into_iter().map(Some).collect(), groups.map(|(_, grouping)| grouping));
        self.graph.push(Node::Stage(Stage {
            outputs,
            grouping,
            ..body.scalars.0.finish(extents.zip(combine), results)
        }));
    }

    /// The number of a new size argument.
    fn size(&mut self, value: usize) -> usize {
        self.sizes.push(value as i64);
        self.sizes.len() - 1
    }

    fn buffer(&mut self, ty: ScalarType, length: Option<usize>, role: Role) -> BufferId {
        let name = format!("v{}", self.graph.buffers.len());
        self.graph.add(Buffer::dense(name, ty, length.map(Size::argument).into_iter().collect(), role))
    }

    /// Along the first dimension, if it has a length: the number of a size argument, and its value.
    fn output(&mut self, ty: ScalarType, length: Option<(usize, usize)>, dimensions: usize) -> Access {
        self.outputs.push(Array::blank(ty, vec![length.map_or(1, |(_, cells)| cells), 1]));
        let buffer = self.buffer(ty, length.map(|(size, _)| size), Role::Output);
        Access::of_dims(buffer, dimensions, length.map(|_| 0).as_slice())
    }

    /// Adds a stage that computes `value`, which is never missing, for later ones.
    fn temporary(&mut self, value: &Expr) -> BufferId {
        let mut body = Body::over(1);
        let (result, buffer) =
            (self.stored(value, &mut body).0, self.buffer(value.ty().storage(), Some(0), Role::Temporary));
        self.push(body, &[result], vec![Combine::Concat], vec![Access::of_dims(buffer, 1, &[0])], None);
        buffer
    }

    fn access(&mut self, array: &Arc<Array>, via: Option<&Column>, body: &Body) -> Access {
        let key = (Arc::as_ptr(array), via.is_some());
        // Every position is nearest to the only cell.
        let is_scalar = via.is_some() && array.shape().iter().all(|&extent| extent == 1);
        let buffer = self.buffers.get(&key).copied().unwrap_or_else(|| {
            let length =
                (!is_scalar).then(|| if via.is_some() { self.size(array.shape().iter().product()) } else { 0 });
            self.inputs.push(Input::Array(array.clone()));
            self.buffer(array.ty(), length, Role::Input)
        });
        self.buffers.insert(key, buffer);
        let Some(via) = via.filter(|_| !is_scalar) else {
            return Access::affine(buffer, (!is_scalar).then(|| body.row()));
        };
        let position = match &self.flow.bindings[&via.id] {
            Binding::Stored { vector, via } => self.access(&vector.cells, via.as_ref(), body),
            _ => {
                let known = self.positions.get(&via.id).copied();
                let positions = known.unwrap_or_else(|| self.temporary(&self.flow.unfailing(&via.expr())));
                self.positions.insert(via.id, positions);
                Access::affine(positions, [body.row()])
            }
        };
        Access { buffer, positions: vec![Position::Indirect(position.into())], outside: Outside::Nearest }
    }

    fn stored(&mut self, value: &Expr, body: &mut Body) -> (NodeId, Option<NodeId>) {
        let node = self.needed(value, body);
        body.scalars.stored(node, value.ty())
    }

    /// The kernel fails where `value` does.
    fn needed(&mut self, value: &Expr, body: &mut Body) -> Nullable {
        let node = self.node(value, body);
        if let Some(fails) = node.fails {
            let fails =
                body.is_needed.map_or(fails, |is_needed| body.scalars.0.binary(BinaryOp::And, is_needed, fails));
            body.scalars.0.fail_if(fails, CheckId::from_u32(0));
        }
        node
    }

    fn node(&mut self, value: &Expr, body: &mut Body) -> Nullable {
        let ty = value.ty();
        let literal = match value.op() {
            Op::Column(column) => return self.column(column, body),
            Op::Literal(Datum::Null) => return body.scalars.null(ty),
            Op::Literal(Datum::Number(number)) if ty == ColumnType::Bool => {
                return Nullable::of(body.scalars.0.constant(number.cast(node_type(ty))));
            }
            Op::Literal(_) => value.as_number().expect("strings have been lowered"),
            Op::Tabulated(_) => {
                let [result, has_failed] = [0, 1].map(|at| self.node(&value.operands()[at], body));
                let inputs = value.operands()[2..].iter().filter(|input| self.flow.may_fail(input));
                let earlier: Vec<_> =
                    Vec::from_iter(inputs).into_iter().filter_map(|input| self.node(input, body).fails).collect();
                return Nullable { fails: body.scalars.any(earlier.into_iter().chain([has_failed.value])), ..result };
            }
            op => {
                let operands: Vec<_> = value.operands().iter().map(|operand| self.node(operand, body)).collect();
                return body.scalars.apply(op, &operands, ty);
            }
        };
        let identity = std::ptr::from_ref(value.op());
        let value = body.literals.get(&identity).copied().unwrap_or_else(|| {
            self.inputs.push(Input::Scalar(literal));
            body.read(Operand::Read(Access::affine(self.buffer(literal.ty(), None, Role::Input), [])), literal.ty())
        });
        body.literals.insert(identity, value);
        Nullable::of(value)
    }

    fn column(&mut self, column: &Column, body: &mut Body) -> Nullable {
        if let Some(&known) = body.columns.get(&column.id) {
            return known;
        }
        let node = match &self.flow.bindings[&column.id] {
            Binding::Computed(definition) | Binding::Coded { code: definition, .. } => self.node(definition, body),
            Binding::Digits(_) => unreachable!("it has been lowered"),
            Binding::Row => Nullable::of(body.read(Operand::Index(body.row()), ScalarType::Si64)),
            Binding::Stored { vector, via } => {
                let fallible = via.as_ref().filter(|via| self.flow.fallible.contains(&via.id));
                let fails = fallible.and_then(|via| self.column(via, body).fails);
                let mut load = |array: &Arc<Array>, ty: ColumnType| {
                    let cell = body.read(Operand::Read(self.access(array, via.as_ref(), body)), array.ty());
                    body.scalars.0.cast(cell, node_type(ty))
                };
                Nullable {
                    value: load(&vector.cells, column.ty),
                    is_null: vector.nulls.as_ref().map(|nulls| load(nulls, ColumnType::Bool)),
                    fails,
                }
            }
        };
        body.columns.insert(column.id, node);
        node
    }
}
