//! Drops the rows that do not count. Conditions are tested in stages, so that the costly ones see few rows.
//!
//! A sample says how many rows each passes. It is the same on every run.

use std::collections::HashSet;

use relational::{ColumnId, Expr, Op};

use super::flow::{Binding, Flow};
use super::vector::{POSITION, Position, Vector, gathered, tabulate, true_positions};
use super::{Outcome, Runner};

const SAMPLED_ROWS: usize = 1024;
/// For fewer, one more kernel costs more than any order of conditions saves.
const MANY_ROWS: usize = 1 << 15;
const NEAR_BYTES: usize = 32 << 10;

// In nanoseconds for a row.
const BYTE: f64 = 0.07;
const OPERATION: f64 = 0.1;
const HOST_OPERATION: f64 = 10.0;
const GATHER: f64 = 2.0;
/// From a column of at most [`NEAR_BYTES`], which the first cache holds.
const NEAR_GATHER: f64 = 0.3;
/// Of a cell that is alone in its cache line.
const SPARSE_GATHER: f64 = 4.0;
const COMPACTION: f64 = 0.8;

impl Flow {
    /// Without the columns that are `paid` for, which gains those that it reads.
    fn cost(&self, value: &Expr, is_compacted: bool, paid: &mut HashSet<ColumnId>) -> f64 {
        let (own, sources) = match value.op() {
            Op::Literal(_) => return 0.0,
            Op::Column(column) if !paid.insert(column.id) => return 0.0,
            Op::Column(column) => match &self.bindings[&column.id] {
                Binding::Stored { via: None, .. } if is_compacted => (SPARSE_GATHER, Vec::new()),
                Binding::Stored { vector, via: None } => (BYTE * vector.cells.ty().bytes() as f64, Vec::new()),
                Binding::Stored { vector, .. } if vector.rows() == 1 => return 0.0,
                stored @ Binding::Stored { vector, .. } => {
                    let is_near = vector.rows() * vector.cells.ty().bytes() <= NEAR_BYTES;
                    (if is_near { NEAR_GATHER } else { GATHER }, Vec::from_iter(stored.source()))
                }
                other => (0.0, Vec::from_iter(other.source())),
            },
            Op::Host(_) => (HOST_OPERATION, value.operands().to_vec()),
            _ => (OPERATION, value.operands().to_vec()),
        };
        own + sources.iter().map(|source| self.cost(source, is_compacted, paid)).sum::<f64>()
    }

    /// Whether `work` is cheaper on a compacted `share` of the rows than on all.
    fn repays_compaction(&self, work: &[Expr], share: f64, paid: &HashSet<ColumnId>) -> bool {
        let total =
            |is_compacted, mut paid| work.iter().map(|value| self.cost(value, is_compacted, &mut paid)).sum::<f64>();
        COMPACTION + share * (1.0 + total(true, HashSet::new())) < total(false, paid.clone())
    }
}

impl Runner<'_> {
    /// The positions of the rows that count.
    pub(crate) fn survivors(&mut self, flow: &Flow) -> Outcome<Vector> {
        let (mut flow, mut all) = (flow.clone(), None::<Vector>);
        while let Some(stage) = self.next_stage(&flow, None)? {
            let (passed, later) = self.tested(&flow, &stage)?;
            all = Some(all.map_or(Ok(passed.clone()), |earlier| gathered(&earlier, passed.slice()))?);
            if later.is_empty() {
                break;
            }
            flow = Flow { conditions: later, ..flow.only(&passed)? };
        }
        Ok(all.map_or_else(|| tabulate(POSITION, flow.rows, |row| row as Position), Ok)?)
    }

    /// The same table, in which every row counts.
    pub(crate) fn compacted(&mut self, flow: Flow) -> Outcome<Flow> {
        Ok(Flow { conditions: Vec::new(), ..self.in_stages(flow, None)? })
    }

    /// The same table, compacted as far as that makes `work` cheaper.
    pub(crate) fn thinned(&mut self, flow: Flow, work: &[Expr]) -> Outcome<Flow> {
        self.in_stages(flow, Some(work))
    }

    /// Of the rows that count.
    pub(crate) fn estimate(&mut self, flow: &Flow) -> Outcome<f64> {
        if flow.conditions.is_empty() || flow.rows == 0 || flow.is_spread() {
            return Ok(flow.rows as f64);
        }
        let sample = self.sampled(flow, &[flow.unfailing(&flow.counts())])?.remove(0);
        Ok((passing(sample.slice()) + 0.5) / (sample.rows() as f64 + 0.5) * flow.rows as f64)
    }

    fn in_stages(&mut self, mut flow: Flow, work: Option<&[Expr]>) -> Outcome<Flow> {
        while let Some(stage) = self.next_stage(&flow, work)? {
            let (passed, conditions) = self.tested(&flow, &stage)?;
            flow = Flow { conditions, ..flow.only(&passed)? };
        }
        Ok(flow)
    }

    /// The rows that pass the conditions at these positions, and the other conditions.
    fn tested(&mut self, flow: &Flow, stage: &[usize]) -> Outcome<(Vector, Vec<Expr>)> {
        let of = |is_now| {
            flow.conditions
                .iter()
                .enumerate()
                .filter(move |(at, _)| stage.contains(at) == is_now)
                .map(|(_, it)| it.clone())
        };
        let now = Flow { conditions: of(true).collect(), ..flow.clone() };
        Ok((true_positions(&self.map("filter", &now, &[now.counts().is_true()])?[0])?, of(false).collect()))
    }

    fn sampled(&mut self, flow: &Flow, conditions: &[Expr]) -> Outcome<Vec<Vector>> {
        // Multiples of the golden ratio fall into no pattern of rows.
        let row = |sample: u32| ((u64::from(sample.wrapping_mul(0x9e37_79b9)) * flow.rows as u64) >> 32) as Position;
        let sample = match flow.rows > SAMPLED_ROWS {
            true => &flow.taken(Vector::copy_of(POSITION, &Vec::from_iter((0..SAMPLED_ROWS as u32).map(row)))?)?,
            false => flow,
        };
        self.evaluate(sample, &Vec::from_iter(conditions.iter().map(Expr::is_true)))
    }

    /// The conditions to test before the next compaction, if there is to be one. Without `work`, all must be tested in the end.
    fn next_stage(&mut self, flow: &Flow, work: Option<&[Expr]>) -> Outcome<Option<Vec<usize>>> {
        let all = || Vec::from_iter(0..flow.conditions.len());
        // One that may fail must wait for all others, which may make that not matter.
        let safe = Vec::from_iter(all().into_iter().filter(|&at| !flow.may_fail(&flow.conditions[at])));
        let has_choice = !safe.is_empty() && (work.is_some() || flow.conditions.len() > 1);
        if flow.conditions.is_empty() || flow.rows == 0 {
            return Ok(None);
        } else if !has_choice || flow.rows < MANY_ROWS || flow.is_spread() || !self.planner.optimizes_queries() {
            return Ok(work.is_none().then(all));
        }
        let outcomes = self.sampled(flow, &Vec::from_iter(safe.iter().map(|&at| flow.conditions[at].clone())))?;
        let mut open = Vec::from_iter(safe.iter().copied().zip(outcomes.iter().map(Vector::slice::<u8>)));
        let (mut stage, mut alive, mut paid) = (Vec::new(), vec![1; SAMPLED_ROWS], HashSet::new());
        let share = |alive: &[u8]| (passing(alive) + 0.5) / (SAMPLED_ROWS as f64 + 0.5);
        let both = |alive: &[u8], own: &[u8]| Vec::from_iter(alive.iter().zip(own).map(|(a, b)| a & b));
        while !open.is_empty() {
            let rank = |&(at, outcome): &(usize, &[u8])| {
                let dropped = 1.001 - share(&both(&alive, outcome)) / share(&alive);
                flow.cost(&flow.conditions[at], false, &mut paid.clone()) / dropped
            };
            let (best, _) = open.iter().map(rank).enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is one");
            let (at, outcome) = open.remove(best);
            let later = Vec::from_iter(
                [at].into_iter().chain(open.iter().map(|(at, _)| *at)).map(|at| flow.conditions[at].clone()),
            );
            let is_cut = |count| flow.repays_compaction(&later[..count], share(&alive), &paid);
            if !stage.is_empty() && is_cut(1) && is_cut(later.len()) {
                return Ok(Some(stage));
            }
            flow.cost(&flow.conditions[at], false, &mut paid);
            alive = both(&alive, outcome);
            stage.push(at);
        }
        Ok(work.is_none_or(|work| flow.repays_compaction(work, share(&alive), &paid)).then(all))
    }
}

fn passing(outcomes: &[u8]) -> f64 {
    outcomes.iter().map(|&holds| u32::from(holds)).sum::<u32>().into()
}
