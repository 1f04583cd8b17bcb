//! Reads from a table's file only the columns that a query scans, in the parts whose bounds allow its conditions to hold.

use std::ops::Range;
use std::sync::Arc;

use mdh::{BinaryOp, Comparison};
use relational::{Column, Expr, HostOp, JoinKind, Op, Operator, Relation, Table};
use values::{BaseTable, Frames, TableFile};

use super::flow::Flow;
use super::streaming::PIECE_ROWS;
use super::{Outcome, Runner};

/// The rows and columns of a file that a scan needs.
#[derive(Clone)]
pub struct Stream {
    pub file: Arc<TableFile>,
    pub columns: Vec<usize>,
    pub parts: Vec<Range<usize>>,
}

/// Where a scan stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Its rows go straight to a group that can take them a piece at a time.
    BelowGroup,
    /// The same, but through joins, whose other sides would be prepared again for each piece.
    BelowJoin,
    /// Only so many of its first rows are asked for.
    BelowLimit(usize),
    Elsewhere,
}

impl Place {
    fn may_stream(self) -> bool {
        matches!(self, Self::BelowGroup | Self::BelowJoin)
    }
}

impl Stream {
    pub fn only(&self, parts: Vec<Range<usize>>) -> Self {
        Self { file: self.file.clone(), columns: self.columns.clone(), parts }
    }

    /// Each is some stretches of rows.
    pub fn pieces(&self, least_rows: usize) -> Vec<Vec<Range<usize>>> {
        let mut pieces = vec![Vec::<Range<usize>>::new()];
        for part in &self.parts {
            let is_full = pieces.last().is_some_and(|piece| piece.iter().map(Range::len).sum::<usize>() >= least_rows);
            pieces.extend(is_full.then(Vec::new));
            let piece = pieces.last_mut().expect("there is a first");
            match piece.last_mut().filter(|last| last.end == part.start) {
                Some(last) => last.end = part.end,
                None => piece.push(part.clone()),
            }
        }
        pieces
    }
}

impl Runner<'_> {
    /// Finds the frame of each scan. One of a file gets a table of its own.
    pub(crate) fn open(&mut self, whole: &mut Relation, bases: &Frames, is_alone: bool) -> Outcome<()> {
        let rows_in_files = |relation: &Relation| {
            let scanned = relation.scanned().filter_map(|table| bases.get(&table));
            scanned.map(|base| if let BaseTable::File(file) = base { file.rows } else { 0 }).max()
        };
        let mut open = vec![(whole, Place::Elsewhere, Vec::new())];
        while let Some((Relation { operator, inputs }, place, conditions)) = open.pop() {
            let joined = if place.may_stream() { Place::BelowJoin } else { Place::Elsewhere };
            let (streamed, place) = match operator {
                Operator::Scan { table, name, columns } => {
                    match bases.get(table) {
                        Some(BaseTable::Frame(frame)) => _ = self.frames.insert(*table, frame.clone()),
                        Some(BaseTable::File(file)) => {
                            *table = Table::new(name, []).id;
                            self.open_file((*table, name), file, columns, &conditions, (place, is_alone))?;
                        }
                        None => {}
                    }
                    continue;
                }
                Operator::Group { aggregates, .. }
                    if aggregates.iter().all(|(_, own)| super::streaming::can_merge(own)) =>
                {
                    (0, Place::BelowGroup)
                }
                Operator::Limit { skipped, count } => (0, Place::BelowLimit(skipped.saturating_add(*count))),
                Operator::Filter(_) if place.may_stream() => (0, place),
                Operator::Extend(_) => (0, place),
                Operator::Join(join) if !matches!(join.kind, JoinKind::Full) => (0, joined),
                Operator::Product { .. } => {
                    ((0..inputs.len()).max_by_key(|&at| rows_in_files(&inputs[at])).unwrap_or(0), joined)
                }
                _ => (0, Place::Elsewhere),
            };
            let conditions = if let Operator::Filter(own) = operator { &own[..] } else { &[] };
            let next =
                |(at, input)| (input, if at == streamed { place } else { Place::Elsewhere }, conditions.to_vec());
            open.extend(inputs.iter_mut().enumerate().map(next));
        }
        Ok(())
    }

    fn open_file(
        &mut self,
        (table, name): (relational::TableId, &str),
        file: &Arc<TableFile>,
        columns: &mut [(Column, usize)],
        conditions: &[Expr],
        (place, is_alone): (Place, bool),
    ) -> Outcome<()> {
        let mut stream = Stream {
            file: file.clone(),
            columns: columns.iter().map(|(_, at)| *at).collect(),
            parts: file.reader.parts(),
        };
        let (all, is_in_memory) = (stream.parts.len(), file.unread(&stream.columns).is_empty());
        if !is_in_memory && self.planner.optimizes_queries() {
            let mut wanted = self.parts_that_may_pass(file, columns, conditions)?;
            if let Place::BelowLimit(rows) = place {
                wanted.retain(|part| part.start < rows);
            }
            // Later queries are better served by whole columns, unless much can be skipped.
            if is_alone || 2 * wanted.len() <= all {
                stream.parts = wanted;
            }
        }
        columns.iter_mut().zip(0..).for_each(|((_, position), own)| *position = own);
        let fits = file.fits(&stream.columns, stream.parts.iter().map(Range::len).sum());
        let has_pieces = !is_in_memory && stream.pieces(PIECE_ROWS).len() > 1;
        let streams = has_pieces && (place == Place::BelowGroup && is_alone || place.may_stream() && !fits);
        let (verb, count, width) = (if streams { "stream" } else { "read" }, stream.parts.len(), file.schema.len());
        if !is_in_memory {
            self.explain(|| {
                format!("{verb} {} of {width} columns of {name}, in {count} of {all} row groups", columns.len())
            });
        }
        match streams {
            true => _ = self.streams.insert(table, stream),
            false => self.provide(table, stream)?,
        }
        Ok(())
    }

    /// A query on the table of the parts' bounds says which.
    fn parts_that_may_pass(
        &mut self,
        file: &TableFile,
        columns: &[(Column, usize)],
        conditions: &[Expr],
    ) -> Outcome<Vec<Range<usize>>> {
        let parts = file.reader.parts();
        let (mut flow, mut bounds) = (Flow::of_rows(parts.len()), Vec::new());
        for (column, position) in
            columns.iter().filter(|(column, _)| conditions.iter().any(|it| it.columns().contains(&column)))
        {
            let ends = file
                .reader
                .bounds(*position)
                .filter(|ends| ends.iter().all(|end| end.ty == column.ty && end.rows() == parts.len()));
            bounds.extend(ends.map(|ends| (column.clone(), ends.map(|end| flow.store(end, None).expr()))));
        }
        let may_hold = Expr::all(conditions.iter().map(|condition| may_hold(condition, &bounds)).collect());
        self.restrict(&mut flow, &[may_hold])?;
        Ok(self.survivors(&flow)?.slice::<i32>().iter().map(|&at| parts[at as usize].clone()).collect())
    }
}

type Bounds = [(Column, [Expr; 2])];

/// False only if no row within the bounds meets the condition.
fn may_hold(condition: &Expr, bounds: &Bounds) -> Expr {
    let each = || condition.operands().iter().map(|part| may_hold(part, bounds)).collect();
    let (op, [a, b]) = match (condition.op(), condition.operands()) {
        (Op::And, _) => return Expr::all(each()),
        (Op::Or, _) => return Expr::any(each()),
        (Op::Compare(op) | Op::Host(HostOp::Compare(op)), [a, b])
            if let Some((a, b)) = ends(a, bounds).zip(ends(b, bounds)) =>
        {
            (*op, [a, b])
        }
        _ => return Expr::truth(true),
    };
    let may = |op, a: &Expr, b: &Expr| {
        Expr::compare(op, a, b).map_or(Expr::truth(true), |test| test.or_else(&Expr::truth(true)))
    };
    match op {
        Comparison::Lt | Comparison::Le => may(op, &a[0], &b[1]),
        Comparison::Gt | Comparison::Ge => may(op, &a[1], &b[0]),
        Comparison::Eq => Expr::all(vec![may(Comparison::Le, &a[0], &b[1]), may(Comparison::Ge, &a[1], &b[0])]),
        Comparison::Ne => Expr::truth(true),
    }
}

/// Bounds on a value that grows with its one column.
fn ends(value: &Expr, bounds: &Bounds) -> Option<[Expr; 2]> {
    let is_positive = |factor: &Expr| factor.as_number().is_some_and(|number| number.to_f64() > 0.0);
    let never_wraps = || value.range_given(&|operand| operand.range().clone()).is_some();
    match (value.op(), value.operands()) {
        (Op::Literal(_), _) => Some([value.clone(), value.clone()]),
        (Op::Column(column), _) => bounds.iter().find(|(own, _)| own == column).map(|(_, ends)| ends.clone()),
        (Op::Cast, [own]) if value.ty().is_float() || never_wraps() => {
            Some(ends(own, bounds)?.map(|end| end.cast(value.ty())))
        }
        (Op::Binary(BinaryOp::Mul), [own, factor]) if is_positive(factor) && never_wraps() => {
            Some(ends(own, bounds)?.map(|end| value.with_operands(vec![end, factor.clone()])))
        }
        _ => None,
    }
}
