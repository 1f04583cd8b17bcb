//! Moves each condition as near to the scans as it can go, and gathers inner joins into one product.

use std::collections::HashSet;

use ir::ColumnType;

use crate::{Column, ColumnId, Expr, HostOp, Join, JoinKind, Op, Operator, Relation};

/// A condition stays where it is, rather than grow beyond this by writing out definitions.
const MOST_OPERATIONS: usize = 1000;

/// `relation`, filtered by `conditions`.
pub fn push(Relation { operator, mut inputs }: Relation, mut conditions: Vec<Expr>) -> Relation {
    let mut below = vec![Vec::new(); inputs.len()];
    let operator = match operator {
        Operator::Filter(own) => {
            return push(inputs.remove(0), own.iter().flat_map(factored).chain(conditions).collect());
        }
        Operator::Product { .. } => return product(operator.over(inputs), conditions),
        Operator::Join(join) if is_inner(&join, &conditions) => {
            let [_, padded] = join.padded;
            return push(Operator::Extend(padded).over([Relation::product(inputs, join.conditions)]), conditions);
        }
        Operator::Join(mut join) => {
            join.conditions = join.conditions.iter().flat_map(factored).collect();
            if !matches!(join.kind, JoinKind::Full) {
                below = vec![take_within(&mut conditions, &inputs[0]), take_within(&mut join.conditions, &inputs[1])];
            }
            if let JoinKind::Mark { column, member } = &mut join.kind
                && conditions.contains(&column.expr())
                && let Some((op, [value, candidate])) = member.take()
            {
                // Where only true counts, it is a plain semi join.
                let equal = Expr::compare(op, &value, &candidate).expect("the two were compared before");
                join.conditions.extend(equal.conjuncts());
            }
            Operator::Join(join)
        }
        Operator::Extend(ref definitions) => {
            below[0] = take_expanded(&mut conditions, definitions, &inputs[0].columns());
            operator
        }
        Operator::Group { ref keys, .. } if !keys.is_empty() => {
            below[0] = take_expanded(&mut conditions, keys, &inputs[0].columns());
            operator
        }
        Operator::Stack(ref columns) => {
            let in_input =
                |input: usize| columns.iter().map(|(column, values)| (column.clone(), values[input].clone())).collect();
            let definitions: Vec<Vec<_>> = (0..inputs.len()).map(in_input).collect();
            conditions.retain(|condition| {
                let expanded: Vec<_> = definitions.iter().map(|own| condition.expanded(own)).collect();
                let stays = expanded.iter().any(|condition| condition.size() > MOST_OPERATIONS);
                below.iter_mut().zip(expanded).filter(|_| !stays).for_each(|(list, condition)| list.push(condition));
                stays
            });
            operator
        }
        Operator::Sort { .. } => {
            below[0] = std::mem::take(&mut conditions);
            operator
        }
        Operator::With { .. } => {
            below[1] = std::mem::take(&mut conditions);
            operator
        }
        // They keep or drop whole partitions.
        Operator::Window(ref window) => {
            let keys = window.partition.iter().filter_map(Expr::as_column).filter(|key| !key.ty.is_float());
            below[0] = take_expanded(&mut conditions, &[], &keys.map(|key| key.id).collect());
            operator
        }
        other => other,
    };
    let inputs: Vec<_> = inputs.into_iter().zip(below).map(|(input, conditions)| push(input, conditions)).collect();
    operator.over(inputs).filtered(conditions)
}

fn product(whole: Relation, mut conditions: Vec<Expr>) -> Relation {
    let (mut open, mut factors) = (vec![whole], Vec::new());
    while let Some(relation) = open.pop() {
        match &relation.operator {
            Operator::Filter(own) | Operator::Product { conditions: own, .. } => {
                conditions.extend(own.iter().flat_map(factored));
                open.extend(relation.inputs.into_iter().rev());
            }
            _ => factors.push(relation),
        }
    }
    // The rows that a join drops may be just those whose strings cannot be cast.
    let is_late = |condition: &mut Expr| {
        parses_text(condition) && factors.iter().any(|factor| condition.reads_only(&factor.columns()))
    };
    let late = conditions.extract_if(.., is_late).collect();
    let pushed = |factor: Relation| {
        let (mut own, columns) = (take_within(&mut conditions, &factor), factor.columns());
        own.extend(conditions.iter().flat_map(|condition| implied(condition, &columns)));
        push(factor, own)
    };
    let factors: Vec<_> = factors.into_iter().map(pushed).collect();
    Relation::product(factors, conditions).filtered(late)
}

/// What an `OR` says of these columns alone.
fn implied(condition: &Expr, columns: &HashSet<ColumnId>) -> Vec<Expr> {
    let known = |alternative: &Expr| {
        Expr::all(
            alternative.conjuncts().into_iter().filter(|part| part.reads_only(columns) && !part.may_fail()).collect(),
        )
    };
    if *condition.op() == Op::Or {
        factored(&Expr::any(condition.operands().iter().map(known).collect()))
    } else {
        Vec::new()
    }
}

impl Relation {
    /// With a condition that is tested as early as it can be. The rest of the plan stays as it is.
    #[must_use]
    pub fn restricted(mut self, condition: Expr) -> Self {
        let (below, open) = match &self.operator {
            Operator::Filter(_) | Operator::Product { .. } => (condition.clone(), self.inputs.len()),
            Operator::Join(join) if !matches!(join.kind, JoinKind::Full) => (condition.clone(), 1),
            Operator::Extend(definitions) | Operator::Group { keys: definitions, .. } => {
                (condition.expanded(definitions), 1)
            }
            _ => return self.filtered(vec![condition]),
        };
        let fits =
            |input: &Self| !below.may_fail() && !below.columns().is_empty() && below.reads_only(&input.columns());
        let Some(position) = self.inputs[..open].iter().position(fits) else { return self.filtered(vec![condition]) };
        let input = self.inputs.remove(position).restricted(below);
        self.inputs.insert(position, input);
        self
    }
}

fn parses_text(value: &Expr) -> bool {
    let is_parse = || *value.op() == Op::Host(HostOp::Convert) && value.operands()[0].ty() == ColumnType::Text;
    value.may_fail() && (is_parse() || value.operands().iter().any(parses_text))
}

fn take_within(conditions: &mut Vec<Expr>, relation: &Relation) -> Vec<Expr> {
    take_expanded(conditions, &[], &relation.columns())
}

/// Those that read only `columns` once the definitions are written out.
fn take_expanded(conditions: &mut Vec<Expr>, definitions: &[(Column, Expr)], columns: &HashSet<ColumnId>) -> Vec<Expr> {
    let mut taken = Vec::new();
    conditions.retain(|condition| {
        let expanded = condition.expanded(definitions);
        let goes = expanded.size() <= MOST_OPERATIONS.max(condition.size()) && expanded.reads_only(columns);
        taken.extend(goes.then_some(expanded));
        !goes
    });
    taken
}

/// Its conjuncts, with what all alternatives of an `OR` share as conjuncts too. That may be the key of a join.
fn factored(condition: &Expr) -> Vec<Expr> {
    let factor = |condition: Expr| {
        let (Op::Or, [first, ..]) = (condition.op(), condition.operands()) else { return vec![condition] };
        let alternatives: Vec<_> = condition.operands().iter().map(Expr::conjuncts).collect();
        let mut shared = first.conjuncts();
        shared.retain(|part| alternatives.iter().all(|parts| parts.contains(part)));
        let rest = |parts: Vec<Expr>| Expr::all(parts.into_iter().filter(|part| !shared.contains(part)).collect());
        let remainder = Expr::any(alternatives.into_iter().map(rest).collect());
        [shared, remainder.conjuncts()].concat()
    };
    condition.conjuncts().into_iter().flat_map(factor).collect()
}

/// Whether the conditions after a left join refuse all the rows that it pads.
fn is_inner(join: &Join, after: &[Expr]) -> bool {
    let padded: HashSet<_> = join.padded[1].iter().map(|(column, _)| column.id).collect();
    matches!(join.kind, JoinKind::Left)
        && join.domain.is_none()
        && after.iter().any(|condition| is_never_true(condition, &padded))
}

fn is_never_true(condition: &Expr, missing: &HashSet<ColumnId>) -> bool {
    match (condition.op(), condition.operands()) {
        (Op::And, parts) => parts.iter().any(|part| is_never_true(part, missing)),
        (Op::Or, parts) => parts.iter().all(|part| is_never_true(part, missing)),
        (Op::Not, [test]) if *test.op() == Op::IsNull => is_missing(&test.operands()[0], missing),
        _ => is_missing(condition, missing),
    }
}

fn is_missing(value: &Expr, missing: &HashSet<ColumnId>) -> bool {
    match value.op() {
        Op::Column(column) => missing.contains(&column.id),
        Op::Same | Op::And | Op::Or | Op::IsNull | Op::IsMarked | Op::If | Op::Fails => false,
        _ => value.operands().iter().any(|operand| is_missing(operand, missing)),
    }
}
