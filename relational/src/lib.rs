//! The algebra in which SQL and the relational built-ins meet, and its optimiser. It knows frames only by their labels and types.
//!
//! ```
//! use ir::ValueType;
//! use relational::{Table, sql};
//!
//! let sales = Table::new("sales", [("shop".into(), ValueType::Text), ("amount".into(), ValueType::F64)]);
//! let text = "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop HAVING shop <> 'web'";
//! let query = sql::translate(text, &[sales]).unwrap().optimized();
//! assert_eq!(query.labels().collect::<Vec<_>>(), ["shop", "total"]);
//! assert!(query.to_string().ends_with("filter (sales.shop <> 'web')\n      scan sales: shop, amount\n"));
//! ```

mod display;
mod expression;
mod optimize;
mod query;
mod relation;
pub mod sql;
mod text;
mod typing;

pub use expression::{Column, ColumnId, Datum, Expr, Op};
pub use query::{Output, Query, SetOperation, Table, TableId};
pub use relation::{Aggregate, Function, Join, JoinKind, Operator, Relation, SortKey};
pub use text::TextOp;
