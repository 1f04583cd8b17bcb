//! The built-ins that are no homomorphisms, a file for each family. An [`Entry`] holds all there is to one.

mod categories;
mod dml;
mod effects;
mod exchange;
mod files;
mod foresight;
mod frame_indexing;
mod frames;
mod hints;
mod indexing;
mod joins;
mod linear;
mod lists;
mod literals;
mod mapped_lines;
mod non_zeros;
mod one_hot;
mod quantiles;
mod random;
mod read_options;
mod relations;
mod sorting;
mod sources;
mod strings;
mod tensors;
mod text;
mod views;

use std::borrow::Cow;
use std::error::Error;
use std::io::Write;
use std::sync::LazyLock;

use ir::infer::{Fact, Foreseen};
use ir::{Accepts, Builtin, Constant, Definition, Returns, ValueType};
use values::{Matrix, Value};

use crate::{Resources, Source};

pub use files::DryFiles;
pub use foresight::foresee;
pub(crate) use indexing::{lines_of, with_lines};
pub(crate) use relations::QueryError;
pub use sources::make_share;
pub(crate) use strings::apply_text;
pub(crate) use views::Views;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Takes operands that fit the signature, with their cells on the host, and gives a value for each result.
/// An operand that nothing else holds may be changed in place.
type Routine = dyn Fn(Vec<Value>, &mut World) -> Outcome<Vec<Value>> + Send + Sync;

/// The same, for one that asks or tells the planner where kernels run.
type Steering = fn(Vec<Value>, &mut dyn Resources) -> Outcome<Vec<Value>>;

enum Action {
    Compute(Box<Routine>),
    Steer(Steering),
    Relate(relations::Relational),
}

/// The entries that are the same in every mode, then those of each mode in turn.
static LIBRARY: LazyLock<Vec<(Builtin, Option<Mode>)>> = LazyLock::new(|| {
    let families = [
        categories::all,
        dml::all,
        exchange::all,
        files::all,
        frame_indexing::all,
        frames::all,
        hints::all,
        indexing::all,
        linear::all,
        lists::all,
        mapped_lines::all,
        non_zeros::all,
        one_hot::all,
        quantiles::all,
        relations::all,
        sorting::all,
        strings::all,
        tensors::all,
    ];
    let of_mode = |mode| {
        let entries = [effects::all, literals::all, random::all].into_iter().flat_map(move |family| family(mode));
        entries.map(move |entry| (entry, Some(mode)))
    };
    let common = families.into_iter().flat_map(|family| family()).map(|entry| (entry, None));
    let entries = common.chain([Mode::Plain, Mode::SelectSparse].into_iter().flat_map(of_mode));
    entries.map(|(Entry { builtin, operation }, mode)| (builtin.defined_by(operation.into()), mode)).collect()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Plain,
    /// Upstream's `--select-matrix-repr`: literals and random matrices may be sparse, and print as such.
    SelectSparse,
}

impl Mode {
    /// Whether a matrix with this share of cells that are not 0 is made sparse.
    fn selects(self, density: f64) -> bool {
        self == Self::SelectSparse && density < 0.25
    }
}

/// Where a script's effects go.
pub enum World<'a> {
    Real {
        out: &'a mut dyn Write,
        err: &'a mut dyn Write,
    },
    /// Nothing is printed, and written files exist only in memory.
    Dry(DryFiles),
    /// What is printed waits for its turn.
    Deferred(Transcript),
}

/// Each run of text, with whether it is for standard error.
pub type Transcript = Vec<(bool, Vec<u8>)>;

impl World<'_> {
    pub fn dry() -> Self {
        Self::Dry(DryFiles::default())
    }

    /// Unless it is dry, gives `write` standard output or standard error, and flushes that.
    pub(crate) fn print(
        &mut self,
        is_error: bool,
        write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
    ) -> Result<(), String> {
        let stream: &mut dyn Write = match self {
            Self::Dry(_) => return Ok(()),
            Self::Real { out, err } => &mut **(if is_error { err } else { out }),
            Self::Deferred(transcript) => {
                if transcript.last().is_none_or(|(last, _)| *last != is_error) {
                    transcript.push((is_error, Vec::new()));
                }
                &mut transcript.last_mut().expect("it has a run").1
            }
        };
        let mut stream = std::io::BufWriter::new(stream);
        write(&mut stream).and_then(|()| stream.flush()).map_err(|error| format!("cannot print: {error}"))
    }

    fn warn(&mut self, warnings: &[impl std::fmt::Display]) -> Result<(), String> {
        self.print(true, |err| warnings.iter().try_for_each(|warning| writeln!(err, "warning: {warning}")))
    }
}

struct Entry {
    builtin: Builtin,
    operation: Operation,
}

/// What a [`Definition::Opaque`] holds.
struct Operation {
    /// Otherwise it is given a dense copy of a sparse matrix.
    takes_sparse: bool,
    /// Otherwise its first operand is gathered from the ranks, as the others always are.
    takes_spread: bool,
    /// Otherwise it is given the cells of an encoded matrix, as it always is of a transposed one.
    takes_encoded: bool,
    /// The position of the operand that names the file which it reads or writes.
    file: Option<usize>,
    /// Whether it has an effect other than printing, so that only the script's own thread may call it.
    keeps_order: bool,
    source: Option<Source>,
    action: Action,
    /// What can be told before it runs. The default tells nothing.
    rule: Box<foresight::Rule>,
}

impl From<Operation> for Definition {
    fn from(operation: Operation) -> Self {
        Self::Opaque(Box::new(operation))
    }
}

impl Entry {
    fn new(
        name: &str,
        parameters: &[(&'static str, Accepts)],
        returns: &[Returns],
        routine: impl Fn(Vec<Value>, &mut World) -> Outcome<Vec<Value>> + Send + Sync + 'static,
    ) -> Self {
        Self::doing(name, parameters, returns, Action::Compute(Box::new(routine)))
    }

    fn steering(name: &str, parameters: &[(&'static str, Accepts)], returns: &[Returns], routine: Steering) -> Self {
        Self::doing(name, parameters, returns, Action::Steer(routine))
    }

    fn doing(name: &str, parameters: &[(&'static str, Accepts)], returns: &[Returns], action: Action) -> Self {
        let builtin = Builtin::new(name, parameters, returns, Definition::Opaque(Box::new(())));
        let rule = Box::new(|_: &foresight::Preview| Foreseen::Gives(Vec::new()));
        let (takes_spread, keeps_order) = (matches!(action, Action::Relate(_)), matches!(action, Action::Steer(_)));
        Self {
            builtin,
            operation: Operation {
                takes_sparse: false,
                takes_spread,
                takes_encoded: false,
                file: None,
                keeps_order,
                source: None,
                action,
                rule,
            },
        }
    }

    /// One that has one result, and touches neither the world nor its operands.
    fn pure(
        name: &str,
        parameters: &[(&'static str, Accepts)],
        returns: Returns,
        routine: impl Fn(&[Value]) -> Outcome<Value> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, parameters, &[returns], move |operands, _| Ok(vec![routine(&operands)?])).with(Builtin::pure)
    }

    fn gives(self, summary: &str) -> Self {
        self.with(|builtin| builtin.gives(summary))
    }

    /// Adds to the signature, as with `entry.with(Builtin::variadic)`.
    fn with(self, change: impl FnOnce(Builtin) -> Builtin) -> Self {
        Self { builtin: change(self.builtin), ..self }
    }

    fn optional(self, name: &'static str, accepts: Accepts, default: Constant) -> Self {
        self.with(|builtin| builtin.optional(name, accepts, default))
    }

    fn taking_sparse(self) -> Self {
        Self { operation: Operation { takes_sparse: true, ..self.operation }, ..self }
    }

    fn taking_spread(self) -> Self {
        Self { operation: Operation { takes_spread: true, ..self.operation }, ..self }
    }

    fn taking_encoded(self) -> Self {
        Self { operation: Operation { takes_encoded: true, ..self.operation }, ..self }
    }

    fn on_file(self, position: usize) -> Self {
        Self { operation: Operation { file: Some(position), ..self.operation }, ..self }
    }

    fn keeping_order(self) -> Self {
        Self { operation: Operation { keeps_order: true, ..self.operation }, ..self }
    }

    fn made_by_ranks(self, source: Source) -> Self {
        Self { operation: Operation { source: Some(source), ..self.operation }, ..self }
    }
}

/// Everything that a script may call. Of several with one name, the first that fits is called.
pub fn builtins(mode: Mode) -> Vec<&'static Builtin> {
    let library = LIBRARY.iter().filter(|(_, own)| own.is_none_or(|own| own == mode));
    ir::builtins::all().iter().chain(library.map(|(builtin, _)| builtin)).collect()
}

/// Defines a further library operation. `routine` is given its matrices dense or encoded, and
/// `rule` tells what is known before the script runs.
pub fn define_operation(
    routine: impl Fn(&[Value]) -> Outcome<Vec<Value>> + Send + Sync + 'static,
    rule: impl Fn(&[&Fact]) -> Foreseen + Send + Sync + 'static,
) -> Definition {
    let entry = Entry::new("", &[], &[], move |operands, _| routine(&operands));
    Operation { rule: Box::new(move |call| rule(call.operands)), ..entry.keeping_order().taking_encoded().operation }
        .into()
}

fn operation_of(builtin: &Builtin) -> Option<&Operation> {
    let Definition::Opaque(operation) = &builtin.definition else { return None };
    operation.downcast_ref()
}

/// Whether its frames may be [`Value::Query`], and its result too.
pub(crate) fn builds_query(builtin: &Builtin) -> bool {
    operation_of(builtin).is_some_and(|it| matches!(it.action, Action::Relate(relations::Relational::Algebra(_))))
}

/// Whether only the script's own thread may call it.
pub(crate) fn keeps_order(builtin: &Builtin) -> bool {
    operation_of(builtin).is_some_and(|it| it.keeps_order)
}

pub(crate) fn reads_file(builtin: &Builtin) -> bool {
    operation_of(builtin).is_some_and(|it| matches!(it.source, Some(Source::MatrixFile | Source::FrameFile)))
}

/// If its result `is_awaited`, only a built-in that [`builds_query`] will read it; or `registerView`, if it is read from a file.
pub(crate) fn call(
    operation: &ir::Operation,
    mut operands: Vec<Value>,
    is_awaited: bool,
    (world, views): (&mut World, &mut Views),
    planner: &mut (impl Resources + query::Queries),
) -> Outcome<Vec<Value>> {
    let builtin = operation.builtin().expect("it is a call");
    let entry = operation_of(builtin).expect("it is a library operation");
    for (position, operand) in operands.iter_mut().enumerate() {
        let may_stay = entry.takes_spread && (position == 0 || matches!(entry.action, Action::Relate(_)));
        let mut is_elsewhere = may_stay && operand.arrays().iter().any(|array| array.is_spread());
        match operand {
            Value::Matrix(it) if entry.takes_encoded && it.has_plain_rows() => {
                is_elsewhere |= it.storage.is_only_encoded()
            }
            Value::Matrix(matrix) => matrix.storage = matrix.storage.decoded()?,
            Value::Tensor(cells, _) => cells.storage = cells.storage.decoded()?,
            _ => {}
        }
        if !is_elsewhere {
            operand.fetch()?;
        }
        match operand {
            Value::Scalar(..) | Value::Text(_) => builtin.check_scalar(position, matches!(operand, Value::Text(_)))?,
            Value::Matrix(matrix) if matrix.pattern.is_some() && !entry.takes_sparse => *matrix = matrix.to_dense()?,
            _ => {}
        }
    }
    if operation.calls(&ir::CLOCK_READERS) {
        planner.finish_kernels()?;
    }
    if let Some(format) = entry.file.and_then(|position| planner.file_format(operands[position].text().as_ref())) {
        return files::in_foreign_format(format, entry.source, &operands, world);
    }
    match &entry.action {
        Action::Compute(routine) => match entry.source {
            Some(source) => sources::make((source, operation.span), is_awaited, operands, (world, planner), routine),
            None => routine(operands, world),
        },
        Action::Steer(routine) => routine(operands, planner),
        Action::Relate(relational) => relational.call(operation, operands, is_awaited, views, planner),
    }
}

fn promoted(scalars: &[Value]) -> ValueType {
    scalars.iter().map(|value| value.ty().as_matrix().element).fold(ValueType::Bool, ValueType::promote)
}

/// Their promoted type.
fn numeric(name: &str, operands: &[Value]) -> Outcome<ValueType> {
    match promoted(operands) {
        ValueType::Text => Err(format!("`{name}` needs numbers, and was given strings").into()),
        element => Ok(element),
    }
}

/// Of a scalar or a dense matrix, row by row.
fn doubles(value: &Value) -> Outcome<Cow<'_, [f64]>> {
    let ir::MatrixType { element, shape: [rows, columns], .. } = value.ty().as_matrix();
    Ok(match value {
        _ if element == ValueType::Text => return Err("this needs numbers, and was given strings".into()),
        Value::Matrix(matrix) if matrix.has_plain_rows() && element.storage() == mdh::ScalarType::F64 => {
            bytemuck::cast_slice(&matrix.storage.cells().bytes[..rows * columns * size_of::<f64>()]).into()
        }
        Value::Matrix(matrix) => {
            values::memory::admit(rows * columns, size_of::<f64>())?;
            matrix.stored_cells().map(|(_, cell)| cell.to_f64()).collect()
        }
        scalar => vec![scalar.scalar().to_f64()].into(),
    })
}

fn column_of(elements: &[Value], mode: Mode) -> Outcome<Matrix> {
    let element = promoted(elements);
    if element == ValueType::Text {
        return Ok(Matrix::of_strings([elements.len(), 1], elements.iter().map(Value::to_text))?);
    }
    let cell = |value: &Value| value.scalar().cast(element.storage());
    let (cells, shape) = (elements.iter().map(cell), [elements.len(), 1]);
    let stored = || cells.clone().enumerate().filter(|(_, value)| value.bits() != 0);
    if mode.selects(stored().count() as f64 / shape[0] as f64) {
        return Ok(Matrix::of_entries(element, shape, &Vec::from_iter(stored()))?);
    }
    Ok(Matrix::collect(element, shape, cells)?)
}
