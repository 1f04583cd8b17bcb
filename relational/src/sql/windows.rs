//! `OVER`: partitions, orders and frames, and the functions that only a window has.

use mdh::{BinaryOp, Comparison};
use sqlparser::ast::{self, NamedWindowExpr, NullTreatment, WindowFrameBound, WindowFrameUnits, WindowType};

use super::aggregates::check_count;
use super::binder::{Binder, Context};
use super::scope::named;
use super::{Bound, Typed};
use crate::{Aggregate, Column, Edge, Expr, SortKey, Window, WindowFunction};

/// Each with the fewest and the most arguments that it takes.
const FUNCTIONS: [(&str, usize, usize); 11] = [
    ("row_number", 0, 0),
    ("rank", 0, 0),
    ("dense_rank", 0, 0),
    ("percent_rank", 0, 0),
    ("cume_dist", 0, 0),
    ("ntile", 1, 1),
    ("lag", 1, 3),
    ("lead", 1, 3),
    ("first_value", 1, 1),
    ("last_value", 1, 1),
    ("nth_value", 2, 2),
];

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    FUNCTIONS.iter().map(|(name, ..)| *name)
}

/// What follows `OVER`.
pub struct Over {
    partition: Vec<Expr>,
    order: Vec<SortKey>,
    pub frame: [Edge; 2],
}

impl Over {
    /// Functions with the same partition and order share one sort.
    pub fn add(&self, call: &ast::Function, function: WindowFunction, frame: [Edge; 2], context: &mut Context) -> Expr {
        let (all, Self { partition, order, .. }) = (context.windows.get_or_insert_default(), self);
        let at = all.iter().position(|own| own.partition == *partition && own.order == *order).unwrap_or(all.len());
        all.extend((at == all.len()).then(|| Window {
            partition: partition.clone(),
            order: order.clone(),
            functions: Vec::new(),
        }));
        let all = &mut all[at].functions;
        let at = all.iter().position(|own| own.1 == function && own.2 == frame).unwrap_or(all.len());
        all.extend((at == all.len()).then(|| (Column::new(call.name.to_string(), function.ty()), function, frame)));
        all[at].0.expr()
    }
}

impl<'a> Binder<'a> {
    /// Of a call that has `OVER`.
    pub fn window(&mut self, call: &'a ast::Function, context: &mut Context<'a, '_>) -> Bound<Over> {
        let Some(windows) = context.windows.take() else {
            let place = if context.aggregates.is_some() && context.clause == "SELECT" {
                "an aggregate or another window"
            } else {
                context.clause
            };
            return Err(self.text.about(call, format!("a window function cannot stand in {place}")));
        };
        let (mut specs, mut name) = match &call.over {
            Some(WindowType::WindowSpec(spec)) => (vec![spec], spec.window_name.as_ref()),
            Some(WindowType::NamedWindow(name)) => (Vec::new(), Some(name)),
            None => unreachable!("it has OVER"),
        };
        // Each may build on an earlier one.
        let mut known = context.named_windows;
        while let Some(wanted) = name {
            let found = named(known.iter().enumerate(), &wanted.value, |(_, own)| &own.0.value).pop();
            let (at, own) =
                found.ok_or_else(|| self.text.at(wanted.span, format!("there is no window `{}`", wanted.value)))?;
            known = &known[..at];
            name = match &own.1 {
                NamedWindowExpr::NamedWindow(other) => Some(other),
                NamedWindowExpr::WindowSpec(spec) => {
                    specs.push(spec);
                    spec.window_name.as_ref()
                }
            };
        }
        let partition =
            specs.iter().map(|spec| &spec.partition_by[..]).find(|keys| !keys.is_empty()).unwrap_or_default();
        let partition = self.expressions(partition, context)?;
        let order = specs.iter().map(|spec| &spec.order_by[..]).find(|keys| !keys.is_empty()).unwrap_or_default();
        let key =
            |key: &'a ast::OrderByExpr| self.expression(&key.expr, context).and_then(|value| self.sort_key(key, value));
        let order = order.iter().map(key).collect::<Bound<Vec<_>>>()?;
        let mut frame = [Edge::Unbounded, Edge::Peers(0)];
        if let Some(written) = specs.iter().find_map(|spec| spec.window_frame.as_ref()) {
            let bounds = [&written.start_bound, written.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow)];
            if matches!(bounds, [WindowFrameBound::Following(None), _] | [_, WindowFrameBound::Preceding(None)]) {
                return Err(self.text.about(call, "this frame ends before it starts"));
            }
            for (edge, bound) in frame.iter_mut().zip(bounds) {
                *edge = self.edge(written.units, bound, &order, context)?;
            }
        }
        context.windows = Some(windows);
        Ok(Over { partition, order, frame })
    }

    fn edge(
        &mut self,
        units: WindowFrameUnits,
        bound: &'a WindowFrameBound,
        order: &[SortKey],
        context: &mut Context<'a, '_>,
    ) -> Bound<Edge> {
        let (distance, is_before) = match bound {
            WindowFrameBound::CurrentRow => {
                return Ok(if units == WindowFrameUnits::Rows { Edge::Rows(0) } else { Edge::Peers(0) });
            }
            WindowFrameBound::Preceding(Some(distance)) => (&**distance, true),
            WindowFrameBound::Following(Some(distance)) => (&**distance, false),
            _ => return Ok(Edge::Unbounded),
        };
        if units != WindowFrameUnits::Range {
            let count = self.row_count(distance)?.min(u32::MAX as usize) as i64;
            let count = if is_before { -count } else { count };
            return Ok(if units == WindowFrameUnits::Rows { Edge::Rows(count) } else { Edge::Peers(count) });
        }
        let [key] = order else {
            return Err(self.text.about(distance, "RANGE with a distance needs exactly one key in ORDER BY"));
        };
        let op = if is_before == key.descends { BinaryOp::Add } else { BinaryOp::Sub };
        let limit = self.moved(&key.value, op, distance, context)?;
        let both = limit.and_then(|limit| Expr::unified(&[key.value.clone(), limit]));
        Ok(Edge::Value(both.map_err(|why| self.text.about(distance, why))?.try_into().expect("there are two")))
    }

    /// Of a call that is no aggregate.
    pub fn window_function(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        arguments: &[&'a ast::Expr],
        context: &mut Context<'a, '_>,
    ) -> Bound<Typed> {
        let Some(&(_, fewest, most)) = FUNCTIONS.iter().find(|(own, ..)| *own == name) else {
            return Ok(Err(format!("the window function `{name}` is not supported")));
        };
        if call.over.is_none() {
            return Ok(Err(format!("`{name}` needs OVER")));
        }
        let (over, windows) = (self.window(call, context)?, context.windows.take());
        let values = self.expressions(arguments.iter().copied(), context)?;
        context.windows = windows;
        let add = &mut |function, frame| over.add(call, function, frame, context);
        Ok(check_count(name, values.len(), fewest..=most).and_then(|()| match name {
            "lag" | "lead" | "first_value" | "last_value" | "nth_value" => neighbour(
                name,
                &values,
                call.null_treatment == Some(NullTreatment::IgnoreNulls),
                over.frame.clone(),
                add,
            ),
            _ => ranking(name, &values, add),
        }))
    }
}

type Add<'a> = &'a mut dyn FnMut(WindowFunction, [Edge; 2]) -> Expr;

fn constant(value: &Expr, least: i64, name: &str) -> Result<i64, String> {
    let whole = value.as_number().filter(|_| value.ty().is_integer()).map(|number| number.to_i128());
    let whole = whole.filter(|&whole| whole >= least.into()).map(|whole| whole.clamp(-1 << 32, 1 << 32) as i64);
    whole.ok_or_else(|| format!("`{name}` takes a constant integer{}", if least > 0 { " above 0" } else { "" }))
}

fn ranking(name: &str, values: &[Expr], add: Add) -> Typed {
    if name == "dense_rank" {
        return Ok(add(WindowFunction::DenseRank, [Edge::Unbounded, Edge::Unbounded]));
    }
    let mut rows_to = |last: Edge| add(WindowFunction::Aggregate(Aggregate::of_rows()), [Edge::Unbounded, last]);
    let (one, float) = (Expr::integer(1), |count: Expr| count.cast(ir::ColumnType::F64));
    Ok(match name {
        "row_number" => rows_to(Edge::Rows(0)),
        "rank" => rows_to(Edge::Peers(-1)).binary(BinaryOp::Add, &one),
        "cume_dist" => float(rows_to(Edge::Peers(0))).binary(BinaryOp::Div, &float(rows_to(Edge::Unbounded))),
        "percent_rank" => {
            let others = rows_to(Edge::Unbounded).binary(BinaryOp::Sub, &one).binary(BinaryOp::Max, &one);
            float(rows_to(Edge::Peers(-1))).binary(BinaryOp::Div, &float(others))
        }
        // The first tiles have one row more than the others.
        _ => {
            let (tiles, before, all) =
                (Expr::integer(constant(&values[0], 1, name)?), rows_to(Edge::Rows(-1)), rows_to(Edge::Unbounded));
            let (size, larger) = (all.binary(BinaryOp::Div, &tiles), all.binary(BinaryOp::Rem, &tiles));
            let early = before.binary(BinaryOp::Div, &size.binary(BinaryOp::Add, &one));
            let late = before.binary(BinaryOp::Sub, &larger).binary(BinaryOp::Div, &size);
            Expr::choice(&early.compared(Comparison::Lt, &larger), &early, &late).binary(BinaryOp::Add, &one)
        }
    })
}

fn neighbour(name: &str, values: &[Expr], skips_nulls: bool, frame: [Edge; 2], add: Add) -> Typed {
    let (position, frame) = match name {
        "first_value" => (0, frame),
        "last_value" => (-1, frame),
        "nth_value" => (constant(&values[1], 1, name)? - 1, frame),
        _ => match values.get(1).map_or(Ok(1), |rows| constant(rows, i64::MIN, name))?
            * if name == "lag" { -1 } else { 1 }
        {
            0 => return Ok(values[0].clone()),
            rows @ ..0 => (rows, [Edge::Unbounded, Edge::Rows(-1)]),
            rows => (rows - 1, [Edge::Rows(1), Edge::Unbounded]),
        },
    };
    let mut at = |value: Expr| add(WindowFunction::Nth { value, position, skips_nulls }, frame.clone());
    let found = at(values[0].clone());
    let Some(fallback) = values.get(2) else { return Ok(found) };
    let is_outside = if skips_nulls { found.is_null() } else { at(Expr::truth(true)).is_null() };
    let both = Expr::unified(&[fallback.clone(), found])?;
    Ok(Expr::choice(&is_outside, &both[0], &both[1]))
}
