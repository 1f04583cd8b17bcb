//! Window functions. The rows are sorted, so that each frame is a range of them, and the results are read back through that order.

use ir::ColumnType;
use relational::{Column, Edge, Expr, SortKey, Window, WindowFunction};
use values::table::keys::{self, Keys};
use values::{memory, parallel};

use super::aggregates::Totals;
use super::flow::{Binding, Flow};
use super::frames::Frame;
use super::kernels::Sets;
use super::vector::{POSITION, Position, RUN, Vector, first_rows, tabulate, true_positions};
use super::{Outcome, Runner};

/// The stretches of sorted rows that agree in some keys.
struct Runs {
    /// With the end of the last.
    starts: Vec<u32>,
    of_row: Vec<u32>,
}

impl Runs {
    fn new(order: &[Position], columns: &[Keys]) -> Outcome<Self> {
        let is_first =
            |at: usize| at == 0 || keys::compared(columns, order[at - 1] as usize, order[at] as usize).is_ne();
        let is_first = tabulate(ColumnType::Bool, order.len(), |at| u8::from(is_first(at)))?;
        memory::admit(order.len(), 2 * size_of::<u32>())?;
        let starts = [true_positions(&is_first)?.slice(), &[order.len() as u32]].concat();
        let of_row = is_first
            .slice::<u8>()
            .iter()
            .scan(0, |count, &flag| Some((*count += u32::from(flag), *count - 1).1))
            .collect();
        Ok(Self { starts, of_row })
    }

    /// The first row of the run that is so many on from this row's.
    fn start(&self, row: usize, runs_on: i64) -> u32 {
        self.starts[(i64::from(self.of_row[row]) + runs_on).clamp(0, self.starts.len() as i64 - 1) as usize]
    }
}

impl Runner<'_> {
    pub(crate) fn window(&mut self, flow: Flow, window: &Window) -> Outcome<Flow> {
        let mut flow = self.compacted(flow)?;
        let (rows, mut columns) = (flow.rows, Vec::new());
        if !window.partition.is_empty() {
            columns.extend(self.numbered(&flow, &window.partition)?.of_row.keys(false)?);
        }
        let apart = columns.len();
        columns.extend(self.sort_keys(&flow, &window.order)?);
        memory::admit(rows, columns.len() * size_of::<u64>())?;
        let order = super::sorting::order(rows, &keys::packed(columns.clone()), rows)?;
        let runs = [Runs::new(order.slice(), &columns[..apart])?, Runs::new(order.slice(), &columns)?];
        drop(columns);

        let (mut sorted, mut results, mut open) =
            (flow.taken(order.clone())?, Flow::of_rows(rows), Vec::from_iter(&window.functions));
        while let Some((.., edges)) = open.first().copied() {
            let (frames, mut aggregates) = (self.frames(&sorted, edges, &window.order, &runs)?, Vec::new());
            for (column, function, _) in open.extract_if(.., |(.., own)| own == edges) {
                match function {
                    WindowFunction::Aggregate(aggregate) => aggregates.push((column.clone(), aggregate.clone())),
                    WindowFunction::DenseRank => {
                        let rank =
                            |row: usize| i64::from(runs[1].of_row[row] - runs[1].of_row[frames[row][0] as usize]) + 1;
                        results.bind(
                            column,
                            Binding::Stored { vector: tabulate(ColumnType::SI64, rows, rank)?, via: None },
                        );
                    }
                    WindowFunction::Nth { value, position, skips_nulls } => {
                        let values =
                            self.evaluate(&sorted, std::slice::from_ref(value))?.remove(0).with_nan_missing()?;
                        bind_nth(&mut results, column, values, &frames, *position, *skips_nulls)?;
                    }
                }
            }
            self.aggregated([&mut sorted, &mut results], &Sets::Frames(frames), &aggregates, Totals::default())?;
        }
        let place = flow.store(first_rows(order.slice(), rows)?, None);
        flow.attach(&results, &place)?;
        Ok(flow)
    }

    fn frames(
        &mut self,
        sorted: &Flow,
        edges: &[Edge; 2],
        order: &[SortKey],
        [partitions, peers]: &[Runs; 2],
    ) -> Outcome<Vec<Frame>> {
        memory::admit(sorted.rows, size_of::<Frame>())?;
        let mut frames = vec![[0; 2]; sorted.rows];
        for (side, edge) in edges.iter().enumerate() {
            // Those of the rows, and after them those of their limits.
            let columns = match edge {
                Edge::Value(both) => {
                    let both = Vector::stacked(both[0].ty(), &self.evaluate(sorted, both)?)?;
                    keys::sorting(&both, order[0].descends, order[0].nulls_first)?
                }
                _ => Vec::new(),
            };
            let of_row = |row: usize| {
                let [mut first, mut end] = [0, 1].map(|runs_on| partitions.start(row, runs_on));
                match edge {
                    Edge::Unbounded => [first, end][side],
                    Edge::Rows(rows) => ((row + side) as i64 + rows).clamp(first.into(), end.into()) as u32,
                    Edge::Peers(runs) => peers.start(row, runs + side as i64).clamp(first, end),
                    Edge::Value(_) => {
                        while first < end {
                            let middle = first.midpoint(end);
                            let is_before =
                                (keys::compared(&columns, middle as usize, sorted.rows + row) as i8) < side as i8;
                            (first, end) = if is_before { (middle + 1, end) } else { (first, middle) };
                        }
                        first
                    }
                }
            };
            parallel::map(frames.chunks_mut(RUN).enumerate(), |(number, run)| {
                run.iter_mut().zip(number * RUN..).for_each(|(frame, row)| frame[side] = of_row(row).max(frame[0]));
            });
        }
        Ok(frames)
    }
}

fn bind_nth(
    results: &mut Flow,
    column: &Column,
    values: Vector,
    frames: &[Frame],
    position: i64,
    skips_nulls: bool,
) -> Outcome<()> {
    let present =
        skips_nulls.then(|| tabulate(ColumnType::Bool, values.rows(), |row| u8::from(!values.is_missing(row))));
    let present = present.map(|flags| true_positions(&flags?)).transpose()?;
    let present = present.as_ref().map(Vector::slice::<Position>);
    let row_of = |at: usize| {
        let among = |row: u32| present.map_or(row.into(), |all| all.partition_point(|&own| (own as u32) < row) as i64);
        let [start, end] = frames[at].map(among);
        let found =
            Some(position + if position < 0 { end } else { start }).filter(|place| (start..end).contains(place));
        found.map_or(-1, |place| present.map_or(place as Position, |all| all[place as usize]))
    };
    let row = results.store(tabulate(POSITION, frames.len(), row_of)?, None);
    let is_inside = row.expr().compared(mdh::Comparison::Ge, &Expr::integer(0).cast(POSITION));
    let value = results.store(values, Some(&row)).expr().only_if(&is_inside);
    results.bind(column, Binding::Computed(value));
    Ok(())
}
