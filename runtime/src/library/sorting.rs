//! Sorting the rows of matrices and frames.

use ir::infer::Fact;
use ir::{Accepts, Builtin, Returns, ValueType};
use values::{Column, Value, Vector};

use super::foresight::same_rows;
use super::{Entry, Outcome, foresight};
use values::table::{self, cells, keys};

pub(super) fn all() -> Vec<Entry> {
    let entry = |arg, returns, routine: fn(&[Value]) -> Outcome<Value>| {
        let [columns, ascending, switch] =
            ["colIdxs", "ascs", "returnIndexes"].map(|name| (name, Accepts::ScalarOrText));
        Entry::pure("order", &[("arg", arg), columns, ascending, switch], returns, routine).with(Builtin::variadic)
    };
    vec![
        entry(Accepts::Matrix, Returns::Matrix, order).previewing(foresee_matrix).gives(
            "The rows, or their positions, sorted stably by one or more columns. Each column needs one of `ascs`",
        ),
        entry(Accepts::Frame, Returns::Matrix, order)
            .with(Builtin::needing_switch)
            .rehearsed(same_rows)
            .gives("With `returnIndexes` a literal `true`: the positions of the rows, sorted as a matrix's are"),
        entry(Accepts::Frame, Returns::Frame, |operands| match order(operands)? {
            Value::Matrix(_) => Err("`returnIndexes` must be a literal, as it turns a frame into a matrix".into()),
            frame => Ok(frame),
        })
        .rehearsed(same_rows)
        .gives("The rows, sorted as a matrix's are. A column may be named by its label"),
    ]
}

fn order(operands: &[Value]) -> Outcome<Value> {
    let [arg, criteria @ .., positions_only] = operands else { unreachable!("the signature asks for four operands") };
    let (columns, directions) = criteria.split_at(criteria.len() / 2);
    if columns.len() != directions.len()
        || directions.iter().chain([positions_only]).any(|x| matches!(x, Value::Text(_)))
    {
        return Err("`order` takes columns, then whether each ascends, then whether to give positions".into());
    }
    let criterion = |(column, ascends): (&Value, &Value)| {
        Ok(keys::sorting(&values_of(arg, column)?, !ascends.is_true(), !ascends.is_true())?)
    };
    let keys = Vec::from_iter(
        columns.iter().zip(directions).map(criterion).collect::<Outcome<Vec<_>>>()?.into_iter().flatten(),
    );
    let rows = keys::sort_permutation(keys[0].len(), keys)?;
    Ok(match arg {
        _ if positions_only.is_true() => cells::from_positions(ValueType::Size, &rows)?.into(),
        Value::Frame(frame) => table::take_rows(frame, &rows)?.into(),
        matrix => cells::take_rows(matrix.matrix(), &rows)?.into(),
    })
}

fn foresee_matrix(call: &foresight::Preview) -> Option<Outcome<Vec<Fact>>> {
    let (arg, criteria) = call.operands.split_first()?;
    let (matrix, criteria) = (arg.as_matrix()?, criteria.iter().map(|fact| foresight::value(fact)));
    let empty = foresight::empty_matrix(matrix.element, matrix.shape[1]).map(Value::from);
    let results = call.rehearse([empty].into_iter().chain(criteria).collect::<Option<_>>()?, arg.rows());
    match call.operands.last()?.number()?.is_true() {
        true => Some(results),
        false => Some(results.map(|results| vec![results[0].clone().with(arg.properties().sparsity)])),
    }
}

fn values_of(arg: &Value, column: &Value) -> Outcome<Vector> {
    let position = |count: usize| {
        let position = ir::extent("colIdxs", column.scalar()).ok().filter(|&position| position < count);
        position.ok_or_else(|| format!("cannot order by column {}: there are {count}, counted from 0", column.scalar()))
    };
    let comparable = |column: &Column| column.cell_type().map(|_| column.values.clone());
    Ok(match (arg, column) {
        (Value::Frame(frame), Value::Text(label)) => comparable(frame.column(label)?)?,
        (Value::Frame(frame), _) => comparable(&frame.columns[position(frame.columns.len())?])?,
        (_, Value::Text(label)) => return Err(format!("a matrix has no labels, so {label:?} names no column").into()),
        (matrix, _) => Vector::of(&cells::column(matrix.matrix(), position(matrix.matrix().ty.shape[1])?)?),
    })
}
