//! Finds out the statistics of a column, once.

use mdh::ScalarType;

use crate::statistics::{Statistics, Summary};
use crate::{Vector, parallel, word};

const SAMPLED_CELLS: usize = 1 << 13;

fn summary_of<T: bytemuck::Pod + Ord + Into<i128> + Sync>(cells: &[T]) -> Option<Summary> {
    let of_run = |run: std::ops::Range<usize>| {
        let (earlier, own) = (&cells[run.start - 1..run.end - 1], &cells[run]);
        let (mut least, mut greatest, mut descends, mut changes) = (cells[0], cells[0], false, 0_u32);
        for (&before, &cell) in earlier.iter().zip(own) {
            (least, greatest) = (least.min(cell), greatest.max(cell));
            descends |= cell < before;
            changes += u32::from(cell != before);
        }
        Summary { least: least.into(), greatest: greatest.into(), ascends: !descends, runs: changes as usize }
    };
    let first = (*cells.first()?).into();
    let runs = parallel::runs(cells.len() - 1, crate::RUN).map(|run| run.start + 1..run.end + 1);
    Some(parallel::map(runs, of_run).into_iter().fold(
        Summary { least: first, greatest: first, ascends: true, runs: 1 },
        |all, own| {
            let (least, greatest) = (all.least.min(own.least), all.greatest.max(own.greatest));
            Summary { least, greatest, ascends: all.ascends && own.ascends, runs: all.runs + own.runs }
        },
    ))
}

impl Vector {
    /// `None` for floats, for no cells, and for cells that are not on the host.
    pub fn summary(&self) -> Option<Summary> {
        let compute = || match self.cells.ty() {
            ScalarType::Si8 => summary_of::<i8>(self.slice()),
            ScalarType::Si16 => summary_of::<i16>(self.slice()),
            ScalarType::Si32 => summary_of::<i32>(self.slice()),
            ScalarType::Si64 => summary_of::<i64>(self.slice()),
            ScalarType::Ui8 => summary_of::<u8>(self.slice()),
            ScalarType::Ui16 => summary_of::<u16>(self.slice()),
            ScalarType::Ui32 => summary_of::<u32>(self.slice()),
            ScalarType::Ui64 => summary_of::<u64>(self.slice()),
            _ => None,
        };
        *self.statistics()?.summary.get_or_init(compute)
    }

    /// An estimate of the number of different cells.
    pub fn distinct(&self) -> usize {
        let estimate = || match self.summary() {
            Some(summary) if summary.ascends => summary.runs,
            summary => {
                self.sampled_distinct().min(summary.map_or(usize::MAX, |it| it.span().min(it.runs as u128) as usize))
            }
        };
        self.statistics().map_or(self.rows(), |statistics| *statistics.distinct.get_or_init(estimate))
    }

    fn statistics(&self) -> Option<&Statistics> {
        self.cells.is_on_host().then(|| &**self.cells.statistics.get_or_init(Box::default))
    }

    /// By Chao's estimator, from the cells that a sample has once and twice.
    fn sampled_distinct(&self) -> usize {
        let (rows, count) = (self.rows() as u64, self.rows().min(SAMPLED_CELLS) as u64);
        let jitter = |at: u64| (at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % (rows / count);
        let mut sample = Vec::from_iter((0..count).map(|at| at * rows / count + jitter(at)));
        word::gather(self.cells.ty(), self.cells.cells().bytes, &mut sample);
        sample.sort_unstable();
        let seen = |times: usize| sample.chunk_by(PartialEq::eq).filter(|run| times == 0 || run.len() == times).count();
        let unseen = if count < rows { seen(1) * seen(1) / (2 * seen(2) + 1) } else { 0 };
        (seen(0) + unseen).min(self.rows())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ir::ColumnType;

    use super::*;

    #[test]
    fn a_summary_crosses_runs_and_ends_with_a_write() {
        let mut vector = Vector::copy_of(ColumnType::SI64, &Vec::from_iter((0..50_i64).map(|at| at / 3 - 4))).unwrap();
        assert_eq!(vector.summary(), Some(Summary { least: -4, greatest: 12, ascends: true, runs: 17 }));
        bytemuck::cast_slice_mut(Arc::get_mut(&mut vector.cells).unwrap().bytes_mut())[9] = -7_i64;
        assert_eq!(vector.summary(), Some(Summary { least: -7, greatest: 12, ascends: false, runs: 18 }));
        assert_eq!(vector.distinct(), 18);
    }
}
