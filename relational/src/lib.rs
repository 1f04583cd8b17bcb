//! The algebra in which SQL and the relational built-ins meet, and its optimiser. It knows frames only by their labels and types.
//!
//! ```
//! use ir::ColumnType;
//! use relational::{Table, sql};
//!
//! let sales = Table::new("sales", [("shop".into(), ColumnType::Text), ("amount".into(), ColumnType::F64)]);
//! let text = "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop HAVING shop <> 'web'";
//! let query = sql::translate(text, &[sales]).unwrap().optimized();
//! assert_eq!(query.labels().collect::<Vec<_>>(), ["shop", "total"]);
//! assert!(query.to_string().ends_with("filter (sales.shop <> 'web')\n      scan sales: shop, amount\n"));
//! ```

mod calendar;
mod conversion;
mod datum;
mod decimal;
mod display;
mod expression;
mod host;
mod optimize;
mod query;
mod relation;
pub mod sql;
mod time;
mod typing;

pub use calendar::Field;
pub use datum::Datum;
pub use decimal::Decimal;
pub use expression::{Column, ColumnId, Expr, Op};
pub use host::{HostOp, LIMB_BITS};
pub use query::{Output, Query, SetOperation, Table};
pub use relation::{Aggregate, Function, Join, JoinKind, Operator, Relation, SortKey, TableId};
pub use time::{Moment, utc};
