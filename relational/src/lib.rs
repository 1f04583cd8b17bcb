//! The algebra in which SQL and the relational built-ins meet, and its optimiser. It knows frames only by their labels and types.
//!
//! ```
//! use ir::ColumnType;
//! use relational::{Table, sql};
//!
//! let sales = Table::new("sales", [("shop".into(), ColumnType::Text), ("amount".into(), ColumnType::F64)]);
//! let text = "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop HAVING shop <> 'web'";
//! let query = sql::translate(text, &[sales], &[]).unwrap().optimized();
//! assert_eq!(query.labels().collect::<Vec<_>>(), ["shop", "total"]);
//! assert!(query.to_string().ends_with("filter (sales.shop <> 'web')\n      scan sales: shop, amount\n"));
//! ```

mod aggregate;
mod calendar;
mod conversion;
mod datum;
mod decimal;
mod display;
mod expression;
mod host;
mod like;
mod optimize;
mod query;
mod relation;
pub mod sql;
mod text;
mod time;
mod typing;
mod unnesting;
mod window;

pub use aggregate::{Aggregate, Function};
pub use calendar::Field;
pub use datum::Datum;
pub use decimal::Decimal;
pub use expression::{Column, ColumnId, Expr, Op};
pub use host::{HostOp, LIMB_BITS};
pub use like::Like;
pub use query::{Output, Query, SetOperation, Table};
pub use relation::{Join, JoinKind, Operator, Relation, TableId};
pub use text::TextOp;
pub use time::{Moment, utc};
pub use window::{Edge, SortKey, Window, WindowFunction};
