//! Joins, groups and set operations on frames, in the algebra. Results keep the order of the left frame's rows, and NaN equals NaN.

use ir::infer::Fact;
use ir::{Accepts, Builtin, ColumnType, Returns};
use mdh::Comparison;
use relational::{
    Aggregate, Column, Expr, Function, Join, JoinKind, Operator, Output, Query, Relation, SetOperation, SortKey,
};
use values::Frame;

use super::Entry;
use super::frames::PAIR;
use values::table::check_same_types;

type Built<T = Query> = Result<T, String>;

pub(super) fn all() -> Vec<Entry> {
    let on = [PAIR[0], PAIR[1], ("lhsOn", Accepts::Text), ("rhsOn", Accepts::Text)];
    let with_sum = [&on[..], &[("rhsAgg", Accepts::Text)]].concat();
    let (frame, frame_and_rows) = ([Returns::Frame], [Returns::Frame, Returns::Matrix]);
    let any: fn(&[&Fact]) -> _ = |_| None;
    let set =
        |name, operation| Entry::relational(name, &PAIR, &frame, move |x, _| distinct_rows(both(x), operation), any);
    let mut entries = vec![
        Entry::relational("cartesian", &PAIR, &frame, |x, _| Ok(inner(both(x), Vec::new())), |x| x[0].rows()?.checked_mul(x[1].rows()?))
            .gives("Each row of `lhs` beside each row of `rhs`"),
        Entry::relational("innerJoin", &on, &frame, |x, on| keyed(x, on).map(|(x, same)| inner(x, same)), any)
            .with_row_hint()
            .gives("Each row of `lhs` beside each row of `rhs` that has its key"),
        Entry::relational("leftOuterJoin", &on, &frame, |x, on| outer(x, on, JoinKind::Left), any)
            .gives("As `innerJoin`, and each other row of `lhs` beside [missing values](../scripts/tables.md#missing-values)"),
        Entry::relational("fullOuterJoin", &on, &frame, |x, on| outer(x, on, JoinKind::Full), any)
            .gives("As `leftOuterJoin`, and then each other row of `rhs`"),
        Entry::relational("semiJoin", &on, &frame_and_rows, semi, any)
            .with_row_hint()
            .gives("The key column of the rows of `lhs` whose key is in `rhs`, and those rows' positions"),
        Entry::relational("antiJoin", &on, &frame, anti, any).gives("The rows of `lhs` whose key is not in `rhs`"),
        Entry::relational("groupJoin", &with_sum, &frame_and_rows, group_join, any).gives(
            "Each key that both frames have, with the sum of `rhsAgg` over its rows in `rhs`; and its first row in `lhs`",
        ),
        set("intersect", SetOperation::Intersect).gives("The distinct rows that both frames have"),
        set("except", SetOperation::Except).gives("The distinct rows of `lhs` that `rhs` does not have"),
        set("merge", SetOperation::Union).gives("The distinct rows that either frame has"),
    ];
    use Function::{Avg, Count, Max, Min, Sum};
    let grouped = [("arg", Accepts::Frame), ("grpColName", Accepts::Text), ("colNames", Accepts::Text)];
    entries.extend([(&Sum, "sum"), (&Count, "count"), (&Min, "minimum"), (&Max, "maximum"), (&Avg, "mean")].map(
        |(function, what): (&'static Function, _)| {
            Entry::relational(
                &format!("group{function:?}"),
                &grouped,
                &frame,
                move |mut x, labels| group(x.remove(0), labels, function.clone()),
                any,
            )
            .with(Builtin::variadic)
            .gives(&format!(
                "The distinct rows of all named columns but the last, sorted, each with the last one's {what}"
            ))
        },
    ));
    entries
}

fn both(frames: Vec<Query>) -> [Query; 2] {
    frames.try_into().expect("the signature asks for two frames")
}

fn column(frame: &Query, label: &str) -> Built<Output> {
    let found = frame.outputs.iter().find(|output| &*output.label == label);
    found.cloned().ok_or_else(|| Frame::lack(label, &Vec::from_iter(frame.labels())))
}

/// A missing key joins with nothing, but NaN joins with NaN.
fn same_key(left: &Output, right: &Output) -> Built<Vec<Expr>> {
    let (own, other) = (left.value.ty(), right.value.ty());
    let are_there = [left, right].map(|side| side.value.is_marked().negated());
    let same = match own.is_float() && other.is_float() {
        true => {
            Expr::same(&left.value, &right.value).map(|same| Expr::all([same].into_iter().chain(are_there).collect()))
        }
        false => Expr::compare(Comparison::Eq, &left.value, &right.value),
    };
    Ok(same
        .map_err(|_| format!("cannot join `{}`, which is {own}, with `{}`, which is {other}", left.label, right.label))?
        .conjuncts())
}

/// With the conditions that their keys are equal.
fn keyed(frames: Vec<Query>, on: &[&str]) -> Built<([Query; 2], Vec<Expr>)> {
    let same = same_key(&column(&frames[0], on[0])?, &column(&frames[1], on[1])?)?;
    Ok((both(frames), same))
}

fn inner([lhs, rhs]: [Query; 2], conditions: Vec<Expr>) -> Query {
    Query {
        relation: Relation::product([lhs.relation, rhs.relation], conditions),
        outputs: [lhs.outputs, rhs.outputs].concat(),
    }
}

fn outer(frames: Vec<Query>, on: &[&str], kind: JoinKind) -> Built {
    let (mut frames, conditions) = keyed(frames, on)?;
    let (first_padded, mut join) = (usize::from(matches!(kind, JoinKind::Left)), Join::new(kind, conditions));
    for (side, frame) in frames.iter_mut().enumerate().skip(first_padded) {
        frame.outputs.iter_mut().for_each(|output| join.pad(side, &mut output.value));
    }
    let [lhs, rhs] = frames;
    Ok(Query {
        relation: Operator::Join(join).over([lhs.relation, rhs.relation]),
        outputs: [lhs.outputs, rhs.outputs].concat(),
    })
}

fn positions(rows: &Expr) -> Output {
    Output::new("positions", rows.cast(ColumnType::Size))
}

fn semi(frames: Vec<Query>, on: &[&str]) -> Built {
    let ([lhs, rhs], same) = keyed(frames, on)?;
    let (key, (numbered, row)) = (column(&lhs, on[0])?, lhs.relation.numbered());
    Ok(Query { relation: numbered.matched(rhs.relation, same, true), outputs: vec![key, positions(&row)] })
}

fn anti(frames: Vec<Query>, on: &[&str]) -> Built {
    let ([lhs, rhs], same) = keyed(frames, on)?;
    Ok(Query { relation: lhs.relation.matched(rhs.relation, same, false), ..lhs })
}

fn group_join(frames: Vec<Query>, on: &[&str]) -> Built {
    let [lhs, rhs] = keyed(frames, on)?.0;
    let (keys, first) = Query { outputs: vec![column(&lhs, on[0])?], ..lhs }.first_occurrences();
    let sums = group(rhs, &on[1..], Function::Sum)?;
    let same = same_key(&keys.outputs[0], &sums.outputs[0])?;
    let joined = inner([keys, sums], same);
    let outputs = vec![joined.outputs[0].clone(), joined.outputs[2].clone(), positions(&first)];
    Ok(Query { relation: joined.relation.sorted(vec![SortKey::ascending(first)]), outputs })
}

/// The aggregate has a label such as `SUM(price)`, and the type that the same built-in gives for a matrix.
fn group(frame: Query, labels: &[&str], function: Function) -> Built {
    let mut outputs = labels.iter().map(|label| column(&frame, label)).collect::<Built<Vec<_>>>()?;
    let Output { label, value } = outputs.pop().expect("the signature asks for labels");
    let aggregate = Aggregate::new(function.clone(), &value).map_err(|_| {
        let task = if matches!(function, Function::Min | Function::Max) { "compared" } else { "added up" };
        format!("the column `{label}` holds {}, which cannot be {task}", value.ty().plural())
    })?;
    let ty = match (&function, value.ty().as_cell()) {
        (Function::Count, _) => ColumnType::SI64,
        (Function::Sum, Some(ty)) => ty.widened().into(),
        (Function::Avg, Some(ty)) => ty.floating().into(),
        _ => aggregate.ty(),
    };
    let total = Column::new(format!("{}({label})", format!("{function:?}").to_uppercase()), aggregate.ty());
    let keys = outputs.iter_mut().map(Output::redefine).collect();
    outputs.push(Output::new(&total.name, total.expr().cast(ty)));
    let aggregates = vec![(total, Aggregate { propagates_nan: true, ..aggregate })];
    Ok(Query { relation: Operator::Group { keys, aggregates, is_sorted: true }.over([frame.relation]), outputs })
}

fn distinct_rows([lhs, mut rhs]: [Query; 2], operation: SetOperation) -> Built {
    let described =
        |frame: &Query| Vec::from_iter(frame.outputs.iter().map(|output| (output.label.clone(), output.value.ty())));
    check_same_types(&described(&lhs), &described(&rhs))?;
    rhs.outputs.iter_mut().zip(&lhs.outputs).for_each(|(other, own)| other.value = other.value.cast(own.value.ty()));
    let (rows, first) = lhs.combined(operation, rhs)?.first_occurrences();
    // Without columns, all rows are one group, which is there even if they are not.
    Ok(Query { relation: rows.relation.filtered(vec![first.is_null().negated()]), ..rows })
}
