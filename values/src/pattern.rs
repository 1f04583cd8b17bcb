//! Which cells of a sparse matrix are stored.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ir::WalkPart;
use mdh::ScalarType;

use crate::{Array, OutOfMemory};

/// Compressed lines: rows, or the columns of a transposed matrix. Both arrays stay on the host once a device has them.
#[derive(Debug)]
pub struct Pattern {
    /// For each line and then for the end, the number of its first entry, as an `si64`.
    starts: Arc<Array>,
    /// For each entry, its place in its line, as a `ui32`. They ascend within a line.
    places: Arc<Array>,
    line_length: usize,
    /// If it is another pattern flipped, the number that each entry has there.
    order: Option<Arc<Array>>,
    /// Made when a kernel first needs them.
    lines: OnceLock<Arc<Array>>,
    lasts: OnceLock<Arc<Array>>,
    flipped: OnceLock<Arc<Pattern>>,
}

impl Pattern {
    /// Places are stored in 32 bits, across and, once transposed, down.
    pub const MAX_EXTENT: usize = u32::MAX as usize;

    /// `starts` and `places` must be as the fields describe them, and `shape` within [`Self::MAX_EXTENT`].
    pub fn new(shape: [usize; 2], starts: &[i64], places: &[u32]) -> Result<Self, OutOfMemory> {
        debug_assert!(starts.len() == shape[0] + 1 && starts[shape[0]] as usize == places.len());
        Ok(Self::of_arrays(shape[1], vector(ScalarType::Si64, starts)?, vector(ScalarType::Ui32, places)?))
    }

    /// The same without a copy.
    pub fn of_arrays(line_length: usize, starts: Arc<Array>, places: Arc<Array>) -> Self {
        let (lines, lasts, flipped) = Default::default();
        Self { starts, places, line_length, order: None, lines, lasts, flipped }
    }

    /// The same, if both arrays are as they must be.
    pub fn checked(line_length: usize, starts: Arc<Array>, places: Arc<Array>) -> Option<Self> {
        let are_typed = (starts.ty(), places.ty()) == (ScalarType::Si64, ScalarType::Ui32);
        let pattern = are_typed.then(|| Self::of_arrays(line_length, starts, places))?;
        let (starts, places) = (pattern.starts(), pattern.places());
        let is_line = |ends: &[i64]| {
            let line = places.get(ends[0] as usize..ends[1] as usize);
            line.is_some_and(|line| {
                line.is_sorted_by(|a, b| a < b) && line.last().is_none_or(|&last| (last as usize) < line_length)
            })
        };
        let spans_all = (starts.first(), starts.last()) == (Some(&0), Some(&(places.len() as i64)));
        (spans_all && line_length.max(starts.len() - 1) <= Self::MAX_EXTENT && starts.windows(2).all(is_line))
            .then_some(pattern)
    }

    /// `positions` come line by line, and ascend within each.
    pub fn of_sorted(shape: [usize; 2], positions: impl Iterator<Item = [usize; 2]>) -> Result<Self, OutOfMemory> {
        let (mut starts, mut places) = (Array::zeroed(ScalarType::Si64, vec![shape[0] + 1])?, Vec::new());
        let starts: &mut [i64] = bytemuck::cast_slice_mut(starts.bytes_mut());
        for [line, place] in positions {
            starts[line + 1] += 1;
            places.push(place as u32);
        }
        (0..shape[0]).for_each(|line| starts[line + 1] += starts[line]);
        Self::new(shape, starts, &places)
    }

    /// These ascending runs of its lines (axis 0) or places, with the number that each entry has here.
    pub fn part_of(&self, axis: usize, runs: &[Range<usize>]) -> Result<(Self, Vec<usize>), OutOfMemory> {
        let mut shape = self.shape();
        let all = 0..shape[0];
        let mut firsts = vec![0];
        firsts.extend(runs.iter().scan(0, |taken, run| Some(*taken + run.len()).inspect(|&end| *taken = end)));
        shape[axis] = firsts[runs.len()];
        let moved = |place: usize| {
            let run = runs.partition_point(|run| run.end <= place);
            runs.get(run).filter(|found| found.contains(&place)).map(|found| firsts[run] + place - found.start)
        };
        let (mut positions, mut entries) = (Vec::new(), Vec::new());
        for (new_line, line) in
            if axis == 0 { runs } else { std::slice::from_ref(&all) }.iter().cloned().flatten().enumerate()
        {
            for entry in self.line(line) {
                let place = self.places()[entry] as usize;
                if let Some(place) = if axis == 0 { Some(place) } else { moved(place) } {
                    positions.push([new_line, place]);
                    entries.push(entry);
                }
            }
        }
        Ok((Self::of_sorted(shape, positions.into_iter())?, entries))
    }

    /// The same cells, compressed along the other axis.
    pub fn flipped(&self) -> Result<Arc<Self>, OutOfMemory> {
        cached(&self.flipped, || {
            let [lines, length] = self.shape();
            let mut starts = Array::zeroed(ScalarType::Si64, vec![length + 1])?;
            let starts: &mut [i64] = bytemuck::cast_slice_mut(starts.bytes_mut());
            self.places().iter().for_each(|&place| starts[place as usize + 1] += 1);
            (0..length).for_each(|place| starts[place + 1] += starts[place]);
            let (mut next, mut places, mut order) = (starts.to_vec(), vec![0; self.entries()], vec![0; self.entries()]);
            for (entry, [line, place]) in (0i64..).zip(self.positions()) {
                (places[next[place] as usize], order[next[place] as usize]) = (line as u32, entry);
                next[place] += 1;
            }
            Ok(Self { order: Some(vector(ScalarType::Si64, &order)?), ..Self::new([length, lines], starts, &places)? }
                .into())
        })
    }

    /// If it is another pattern flipped, the number that each entry has there.
    pub fn order(&self) -> Option<Arc<Array>> {
        self.order.clone()
    }

    /// The cells of [`Self::order`].
    pub fn stored_numbers(&self) -> Option<&[i64]> {
        self.order.as_ref().map(|order| bytemuck::cast_slice(order.cells().bytes))
    }

    /// Of a walk over just its entries. Any part but an order.
    pub fn part(&self, part: WalkPart) -> Result<Arc<Array>, OutOfMemory> {
        match part {
            WalkPart::Order(_) => unreachable!("an order belongs to a reading"),
            WalkPart::Starts => Ok(self.starts.clone()),
            WalkPart::Places => Ok(self.places.clone()),
            WalkPart::Lines => cached(&self.lines, || {
                let mut array = Array::zeroed(ScalarType::Ui32, vec![self.entries()])?;
                let lines: &mut [u32] = bytemuck::cast_slice_mut(array.bytes_mut());
                self.starts()
                    .windows(2)
                    .zip(0..)
                    .for_each(|(bounds, line)| lines[bounds[0] as usize..bounds[1] as usize].fill(line));
                Ok(array.into())
            }),
            WalkPart::Lasts => cached(&self.lasts, || {
                let last = |bounds: &[i64]| if bounds[0] < bounds[1] { bounds[1] - 1 } else { -1 };
                vector(ScalarType::Si64, &self.starts().windows(2).map(last).collect::<Vec<_>>())
            }),
        }
    }

    /// Lines, then the cells in each.
    pub fn shape(&self) -> [usize; 2] {
        [self.starts().len() - 1, self.line_length]
    }

    pub fn entries(&self) -> usize {
        self.places().len()
    }

    pub fn starts(&self) -> &[i64] {
        bytemuck::cast_slice(self.starts.cells().bytes)
    }

    pub fn places(&self) -> &[u32] {
        bytemuck::cast_slice(self.places.cells().bytes)
    }

    /// The numbers of a line's entries.
    pub fn line(&self, line: usize) -> Range<usize> {
        self.starts()[line] as usize..self.starts()[line + 1] as usize
    }

    /// The number of a cell's entry, if it has one.
    pub fn find(&self, line: usize, place: usize) -> Option<usize> {
        let entries = self.line(line);
        self.places()[entries.clone()].binary_search(&(place as u32)).ok().map(|found| entries.start + found)
    }

    /// The line and the place of each entry.
    pub fn positions(&self) -> impl Iterator<Item = [usize; 2]> {
        let places = self.places();
        (0..self.shape()[0])
            .flat_map(move |line| places[self.line(line)].iter().map(move |&place| [line, place as usize]))
    }
}

fn cached<T: Clone>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T, OutOfMemory>) -> Result<T, OutOfMemory> {
    cell.get().cloned().map_or_else(|| make().map(|made| cell.get_or_init(|| made).clone()), Ok)
}

pub fn vector(ty: ScalarType, cells: &[impl bytemuck::NoUninit]) -> Result<Arc<Array>, OutOfMemory> {
    let mut array = Array::zeroed(ty, vec![cells.len()])?;
    array.bytes_mut().copy_from_slice(bytemuck::cast_slice(cells));
    Ok(array.into())
}
