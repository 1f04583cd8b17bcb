//! Plans as `--explain sql` shows them.

use std::fmt::{self, Display, Formatter};

use mdh::{BinaryOp, Comparison};

use crate::{
    Aggregate, Column, Datum, Expr, Function, HostOp, JoinKind, Op, Operator, Query, Relation, SortKey, TextOp,
};

fn list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn lower(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

fn symbol(op: Comparison) -> &'static str {
    match op {
        Comparison::Eq => "=",
        Comparison::Ne => "<>",
        _ => op.symbol(),
    }
}

impl Display for SortKey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.value, if self.descends { " DESC" } else { "" })
    }
}

impl Display for Aggregate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = match &self.function {
            Function::Comoment(_) => "comoment".into(),
            Function::Quantile { share, .. } => format!("quantile {share} of "),
            function => lower(function),
        };
        write!(f, "{name}({}{})", if self.is_distinct { "DISTINCT " } else { "" }, list(self.expressions(), ", "))
    }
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
            Op::Compare(op) | Op::Host(HostOp::Compare(op)) => infix(symbol(*op)),
            Op::Same => infix("IS"),
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Not | Op::IsNull | Op::IsMarked | Op::If | Op::Try | Op::Fails | Op::HighLimb => {
                call(&lower(self.op()))
            }
            Op::Cast | Op::Convert(_) | Op::Host(HostOp::Convert) => call(&self.ty().to_string()),
            Op::Host(HostOp::Text(TextOp::Like { .. })) => infix("LIKE"),
            Op::Host(HostOp::Text(op)) => call(lower(op).split(' ').next().unwrap_or_default()),
            Op::Apply(function) => call(&function.name),
            Op::Among(_) => call("has partner"),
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
                JoinKind::Mark { member: Some((op, [value, among])), .. } => {
                    write!(f, "mark {value} {} ANY {among}{}", symbol(*op), on(&join.conditions))
                }
                JoinKind::Mark { .. } => write!(f, "mark partners{}", on(&join.conditions)),
                kind => write!(f, "{} join{}", lower(kind), on(&join.conditions)),
            },
            Self::Group { keys, aggregates, .. } => {
                let aggregates = aggregates.iter().map(|(_, aggregate)| aggregate);
                write!(f, "group by [{}]: {}", list(keys.iter().map(|(_, key)| key), ", "), list(aggregates, ", "))
            }
            Self::Stack(_) => f.write_str("stack"),
            Self::Sort { keys, needed } => {
                write!(
                    f,
                    "sort by {}{}",
                    list(keys, ", "),
                    needed.map(|count| format!(", first {count}")).unwrap_or_default()
                )
            }
            Self::Limit { skipped, count } => write!(f, "limit {count} after {skipped}"),
            Self::AtMostOne(keys) => write!(f, "at most one row for each [{}]", list(keys, ", ")),
            Self::Window(window) => {
                let (partition, order) = (list(&window.partition, ", "), list(&window.order, ", "));
                let functions = list(window.functions.iter().map(|(column, ..)| &column.name), ", ");
                write!(f, "window by [{partition}] in the order [{order}]: {functions}")
            }
            Self::With { values, .. } => {
                write!(f, "share {}", list(values.iter().filter(|it| !it.is_null_literal()), ", "))
            }
            Self::Recursion { .. } => f.write_str("repeat"),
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
