//! DaphneIR, the form of a script between parsing and running.
//!
//! A [`Program`] is SSA with regions. Its operations call [`builtins`], each of which is defined once, as
//! stages in a [`Graph`]. A value's [`Kind`] is fixed, but its [`Type`] is known only as the script runs, so each
//! straight-line [`Block`] is turned into a [`Plan`] for the types that it meets.
//!
//! ```
//! use ir::{Graph, MatrixType, Type, ValueType, builtins};
//!
//! let mut graph = Graph::default();
//! let x = graph.input(Type::Matrix(MatrixType::dense(ValueType::F64, [5, 3])));
//! let product = builtins::named("@").next().unwrap();
//! let gram = product.apply(&mut graph, &[x.transposed(), x], ir::Span::default()).unwrap()[0];
//! assert_eq!(gram.shape(), [3, 3]);
//! assert!(product.apply(&mut graph, &[x, x], ir::Span::default()).is_err());
//! ```

mod builtin;
pub mod builtins;
mod cell;
mod column_type;
mod constant;
mod embedding;
mod encoding;
mod equation;
mod external;
mod graph;
pub mod infer;
mod plan;
mod print;
mod program;
pub mod ranges;
mod scalar_function;
mod span;
mod spelling;
mod term;
mod types;
mod verify;
mod view;
mod walk;

pub use builtin::{Accepts, Builtin, Definition, Parameter, Returns};
pub use column_type::{ColumnType, TimeUnit, Zone};
pub use constant::Constant;
pub use encoding::{CellFormat, Encoding, Meaning};
pub use equation::{Equation, Template};
pub use external::{Contest, Cost, DataType, External, ExternalCode, Implementation, KernelText, hinted_name};
pub use graph::{EncodedInput, Graph, Opaque, Origin, Text, TextOp};
pub use plan::{Block, BlockId, BlockInput, KernelCall, KernelInput, Observed, Plan, ScalarCall, Step, TextCall};
pub use print::Listing;
pub use program::{
    CLOCK_READERS, FunctionId, Jump, Operation, OperationKind, Overloads, PARAMSERV, Program, Region, STRING_AS_BOUND,
    STRING_AS_CONDITION, UserFunction, ValueData, ValueId, iterations,
};
pub use scalar_function::{ScalarFunction, TypedFunction};
pub use span::{Check, Fault, Quote, Span};
pub use spelling::closest;
pub use term::Term;
pub use types::{Kind, Layout, MatrixType, Shape, Type, ValueType, extent};
pub use verify::{Culprit, Malformed};
pub use walk::{Count, Mapping, Points, Reading, ResultPattern, Walk, WalkPart};
