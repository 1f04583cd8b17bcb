//! Plans as `--explain sql` shows them.

use std::fmt::{self, Display, Formatter};

use mdh::{BinaryOp, Comparison};

use crate::{Column, Datum, Expr, HostOp, JoinKind, Op, Operator, Query, Relation};

fn list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn lower(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let infix = |symbol: &str| format!("({})", list(self.operands(), &format!(" {symbol} ")));
        let call = |name: &str| format!("{name}({})", list(self.operands(), ", "));
        f.write_str(&match self.op() {
            Op::Column(column) => column.name.to_string(),
            Op::Literal(Datum::Null) => "NULL".into(),
            Op::Literal(datum) if self.ty().is_numeric() => datum.spelt(self.ty()),
            Op::Literal(datum) => format!("'{}'", datum.spelt(self.ty()).escape_debug()),
            Op::Unary(op) => call(&lower(op)),
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div | BinaryOp::Rem))
            | Op::Checked(op)
            | Op::Host(HostOp::Arithmetic(op)) => infix(crate::host::symbol(*op)),
            Op::Scaled(scale) => format!("({} / 1e{scale})", self.operands()[0]),
            Op::Binary(op) => call(&lower(op)),
            Op::Compare(op) | Op::Host(HostOp::Compare(op)) => infix(match op {
                Comparison::Eq => "=",
                Comparison::Ne => "<>",
                Comparison::Lt => "<",
                Comparison::Le => "<=",
                Comparison::Gt => ">",
                Comparison::Ge => ">=",
            }),
            Op::Same => infix("IS"),
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Not | Op::IsNull | Op::IsMarked | Op::If | Op::Try | Op::Fails | Op::HighLimb => {
                call(&lower(self.op()))
            }
            Op::Cast | Op::Convert(_) | Op::Host(HostOp::Convert) => call(&self.ty().to_string()),
            Op::Host(HostOp::Like { .. }) => infix("LIKE"),
            Op::Host(op) | Op::Tabulated(op) => call(&lower(op)),
        })
    }
}

impl Display for Operator {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let on = |conditions: &[Expr]| {
            if conditions.is_empty() { String::new() } else { format!(" on {}", list(conditions, " AND ")) }
        };
        match self {
            Self::Scan { name, columns, .. } => {
                let label = |(column, _): &(Column, usize)| column.name[name.len() + 1..].to_owned();
                write!(f, "scan {name}: {}", list(columns.iter().map(label), ", "))
            }
            Self::Unit => f.write_str("one row"),
            Self::Filter(conditions) => write!(f, "filter {}", list(conditions, " AND ")),
            Self::Extend(_) => write!(f, "compute {}", list(self.expressions(), ", ")),
            Self::Number(_) => f.write_str("number the rows"),
            Self::Product { conditions, .. } => write!(f, "join{}", on(conditions)),
            Self::Join(join) => match &join.kind {
                JoinKind::Mark { member: Some([value, among]), .. } => {
                    write!(f, "mark {value} IN {among}{}", on(&join.conditions))
                }
                JoinKind::Mark { .. } => write!(f, "mark partners{}", on(&join.conditions)),
                kind => write!(f, "{} join{}", lower(kind), on(&join.conditions)),
            },
            Self::Group { keys, aggregates, .. } => {
                let aggregates = aggregates.iter().map(|(_, aggregate)| {
                    let distinct = if aggregate.is_distinct { "DISTINCT " } else { "" };
                    format!("{}({distinct}{})", lower(aggregate.function), aggregate.argument)
                });
                write!(f, "group by [{}]: {}", list(keys.iter().map(|(_, key)| key), ", "), list(aggregates, ", "))
            }
            Self::Stack(_) => f.write_str("stack"),
            Self::Sort { keys, needed } => {
                let keys = keys.iter().map(|key| format!("{}{}", key.value, if key.descends { " DESC" } else { "" }));
                write!(
                    f,
                    "sort by {}{}",
                    list(keys, ", "),
                    needed.map(|count| format!(", first {count}")).unwrap_or_default()
                )
            }
            Self::Limit { skipped, count } => write!(f, "limit {count} after {skipped}"),
            Self::AtMostOne => f.write_str("at most one row"),
        }
    }
}

impl Display for Query {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        fn tree(relation: &Relation, depth: usize, f: &mut Formatter<'_>) -> fmt::Result {
            writeln!(f, "{}{}", "  ".repeat(depth), relation.operator)?;
            relation.inputs.iter().try_for_each(|input| tree(input, depth + 1, f))
        }
        writeln!(f, "give {}", list(self.outputs.iter().map(|output| &output.value), ", "))?;
        tree(&self.relation, 1, f)
    }
}
