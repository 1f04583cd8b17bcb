//! Lists the points of a [`Walk`] from the patterns of its matrices. No cell's value is read.

use std::sync::Arc;

use ir::{Mapping, Points, Reading, Walk, WalkPart};
use values::memory::reserve;
use values::{Array, OutOfMemory, Pattern, vector};

use super::Slots;
use query::LaunchError;

pub struct Visit {
    pub points: Arc<Pattern>,
    /// Of a result with a cell for each point or, for pairs, for each line.
    pub result: Arc<Pattern>,
    orders: Vec<Arc<Array>>,
}

impl Visit {
    /// `earlier` are those of the walks before it.
    pub fn of(walk: &Walk, earlier: &[Self], slots: &Slots) -> Result<Self, LaunchError> {
        if let Some(is_flipped) = walk.flips_one_pattern() {
            let points = slots[walk.readings[0].value].matrix().oriented_pattern(is_flipped)?;
            return Ok(Self { orders: points.order().into_iter().collect(), result: points.clone(), points });
        }
        let [lines, length] = walk.shape;
        let source = |number: usize, shape| Source::new(&walk.readings[number], shape, slots);
        Ok(match walk.points {
            Points::All => all(&walk.readings[0], walk.shape, slots)?,
            Points::Stored { drivers, first_gaps } => {
                let sources = (0..walk.readings.len()).map(|number| source(number, walk.shape));
                stored(walk.shape, &sources.collect::<Result<Vec<_>, _>>()?, drivers, first_gaps)?
            }
            Points::MaskedPairs { mask } => {
                let factor = |reading: &Reading| {
                    let is_flipped = reading.coordinates[0].0 == 1;
                    slots[reading.value].matrix().oriented_pattern(is_flipped).map(|pattern| (pattern, is_flipped))
                };
                masked_pairs(&earlier[mask].points, [factor(&walk.readings[0])?, factor(&walk.readings[1])?])?
            }
            Points::Pairs { inner } => {
                pairs([lines, inner, length], &source(0, [lines, inner])?, &source(1, [inner, length])?)?
            }
        })
    }

    pub fn part(&self, part: WalkPart) -> Result<Arc<Array>, OutOfMemory> {
        match part {
            WalkPart::Order(reading) => Ok(self.orders[reading].clone()),
            part => self.points.part(part),
        }
    }

    fn new(points: Pattern, orders: &[Vec<i64>]) -> Result<Self, OutOfMemory> {
        let orders = orders.iter().map(|order| vector(mdh::ScalarType::Si64, order)).collect::<Result<_, _>>()?;
        let points = Arc::new(points);
        Ok(Self { result: points.clone(), points, orders })
    }
}

/// A place in a line of the plane, and where its cell is stored.
type Cell = (u32, i64);

/// The position in a matrix for each index along an axis of the plane.
enum Positions {
    Shifted { offset: i64, step: i64, extent: usize },
    Listed(Vec<usize>),
}

impl Positions {
    fn new(mapping: Mapping, extent: usize, slots: &Slots) -> Result<Self, LaunchError> {
        match mapping {
            Mapping::Shifted { offset, is_reversed } => {
                Ok(Self::Shifted { offset, step: if is_reversed { -1 } else { 1 }, extent })
            }
            Mapping::Listed(list, check) => {
                let list = slots[list].storage()?;
                let cells = list.fetch()?;
                let position = |index| usize::try_from(cells.get(index).to_i128()).ok().filter(|&at| at < extent);
                (0..cells.len())
                    .map(position)
                    .collect::<Option<_>>()
                    .map(Self::Listed)
                    .ok_or(LaunchError::Failed(check))
            }
        }
    }

    fn at(&self, index: usize) -> Option<usize> {
        match *self {
            Self::Shifted { offset, step, extent } => {
                usize::try_from(offset + step * index as i64).ok().filter(|&at| at < extent)
            }
            Self::Listed(ref positions) => Some(positions[index]),
        }
    }
}

/// A reading, ready to be taken by the lines of its plane.
struct Source {
    /// With its lines along the plane's. A dense matrix has none.
    pattern: Option<Arc<Pattern>>,
    is_flipped: bool,
    shape: [usize; 2],
    lines: Positions,
    places: Positions,
    /// If the places are listed: each with its index, ascending.
    listed: Vec<(usize, u32)>,
    length: usize,
}

impl Source {
    fn new(reading: &Reading, [_, length]: [usize; 2], slots: &Slots) -> Result<Self, LaunchError> {
        let (matrix, is_flipped) = (slots[reading.value].matrix(), reading.coordinates[0].0 == 1);
        let pattern = matrix.pattern.is_some().then(|| matrix.oriented_pattern(is_flipped)).transpose()?;
        let [lines, places] = [is_flipped, !is_flipped]
            .map(usize::from)
            .map(|own| Positions::new(reading.coordinates[own].1, reading.shape[own], slots));
        let (lines, places) = (lines?, places?);
        let mut listed = match &places {
            Positions::Listed(positions) => positions.iter().copied().zip(0..).collect(),
            Positions::Shifted { .. } => Vec::new(),
        };
        listed.sort_unstable();
        Ok(Self { pattern, is_flipped, shape: reading.shape, lines, places, listed, length })
    }

    /// Replaces `cells` by those of a line of the plane, ascending.
    fn line(&self, index: usize, cells: &mut Vec<Cell>) {
        cells.clear();
        let Some(line) = self.lines.at(index) else { return };
        let mut add = |place: usize, stored: i64| match self.places {
            Positions::Shifted { offset, step, .. } => {
                let index = usize::try_from((place as i64 - offset) * step).ok().filter(|&index| index < self.length);
                cells.extend(index.map(|index| (index as u32, stored)));
            }
            Positions::Listed(_) => {
                let found = &self.listed[self.listed.partition_point(|&(listed, _)| listed < place)..];
                cells.extend(found.iter().take_while(|(listed, _)| *listed == place).map(|&(_, at)| (at, stored)));
            }
        };
        let [lines, length] = self.shape;
        match &self.pattern {
            Some(pattern) => {
                let (places, order) = (pattern.places(), pattern.stored_numbers().filter(|_| self.is_flipped));
                for entry in pattern.line(line) {
                    add(places[entry] as usize, order.map_or(entry as i64, |order| order[entry]));
                }
            }
            None if self.is_flipped => (0..lines).for_each(|place| add(place, (place * length + line) as i64)),
            None => (0..length).for_each(|place| add(place, (line * length + place) as i64)),
        }
        cells.sort_unstable();
    }
}

fn all(reading: &Reading, shape: [usize; 2], slots: &Slots) -> Result<Visit, LaunchError> {
    let pattern = slots[reading.value].matrix().oriented_pattern(false)?;
    let [lines, places] = [0, 1].map(|own| Positions::new(reading.coordinates[own].1, reading.shape[own], slots));
    let (lines, places, [line_axis, place_axis]) = (lines?, places?, reading.coordinates.map(|(axis, _)| axis));
    let mut order = Vec::new();
    reserve(&mut order, shape[0] * shape[1])?;
    for point in (0..shape[0]).flat_map(|line| (0..shape[1]).map(move |place| [line, place])) {
        let cell = lines.at(point[line_axis]).zip(places.at(point[place_axis]));
        order.push(cell.and_then(|(line, place)| pattern.find(line, place)).map_or(-1, |entry| entry as i64));
    }
    Ok(Visit::new(Pattern::new([0, 0], &[0], &[])?, &[order])?)
}

fn stored(shape: [usize; 2], sources: &[Source], drivers: usize, first_gaps: bool) -> Result<Visit, OutOfMemory> {
    let (mut starts, mut places, mut own) = (vec![0], Vec::new(), Vec::new());
    let (mut orders, mut cells) = (vec![Vec::new(); sources.len()], vec![Vec::new(); sources.len()]);
    reserve(&mut starts, shape[0])?;
    for line in 0..shape[0] {
        sources.iter().zip(&mut cells).for_each(|(source, cells)| source.line(line, cells));
        own.clear();
        own.extend(cells[..drivers].iter().flatten().map(|&(place, _)| place));
        // A stable sort merges the runs that it finds.
        own.sort();
        own.dedup();
        if first_gaps && own.len() < shape[1] {
            let gap = (0..).zip(&own).take_while(|(expected, place)| expected == *place).count();
            own.insert(gap, gap as u32);
        }
        for (order, cells) in orders.iter_mut().zip(&cells) {
            let mut cells = cells.iter().peekable();
            reserve(order, own.len())?;
            order.extend(own.iter().map(|&place| {
                while cells.next_if(|cell| cell.0 < place).is_some() {}
                cells.next_if(|cell| cell.0 == place).map_or(-1, |cell| cell.1)
            }));
        }
        reserve(&mut places, own.len())?;
        places.extend_from_slice(&own);
        starts.push(places.len() as i64);
    }
    Visit::new(Pattern::new(shape, &starts, &places)?, &orders)
}

fn pairs([lines, inner, length]: [usize; 3], left: &Source, right: &Source) -> Result<Visit, OutOfMemory> {
    let (mut result_starts, mut result_places) = (vec![0], Vec::new());
    let (mut starts, mut places, mut orders) = (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
    let (mut lefts, mut rights, mut terms) = (Vec::new(), Vec::new(), Vec::new());
    reserve(&mut result_starts, lines)?;
    for line in 0..lines {
        left.line(line, &mut lefts);
        terms.clear();
        for &(shared, first) in &lefts {
            right.line(shared as usize, &mut rights);
            reserve(&mut terms, rights.len())?;
            terms.extend(rights.iter().map(|&(place, second)| (place, shared, [first, second])));
        }
        terms.sort_by_key(|&(place, ..)| place);
        for cell in terms.chunk_by(|a, b| a.0 == b.0) {
            reserve(&mut result_places, 1)?;
            reserve(&mut starts, 2)?;
            reserve(&mut places, cell.len())?;
            result_places.push(cell[0].0);
            starts.push(places.len() as i64);
            places.extend(cell.iter().map(|term| term.1));
        }
        for (factor, order) in orders.iter_mut().enumerate() {
            reserve(order, terms.len())?;
            order.extend(terms.iter().map(|term| term.2[factor]));
        }
        result_starts.push(result_places.len() as i64);
    }
    starts.push(places.len() as i64);
    let result = Pattern::new([lines, length], &result_starts, &result_places)?.into();
    Ok(Visit { result, ..Visit::new(Pattern::new([result_places.len(), inner], &starts, &places)?, &orders)? })
}

/// The factors have the mask's lines and its places as their own lines. Each says whether it was flipped for that.
fn masked_pairs(mask: &Pattern, factors: [(Arc<Pattern>, bool); 2]) -> Result<Visit, OutOfMemory> {
    /// A line that is this many times longer than the other is searched, and not walked.
    const LOPSIDED: usize = 8;
    let (mut starts, mut places, mut orders) = (vec![0], Vec::new(), [Vec::new(), Vec::new()]);
    reserve(&mut starts, mask.entries())?;
    let all = factors.each_ref().map(|(pattern, _)| pattern.places());
    let numbers = factors.each_ref().map(|(pattern, is_flipped)| pattern.stored_numbers().filter(|_| *is_flipped));
    for point in mask.positions() {
        let mut rest = [0, 1].map(|side| factors[side].0.line(point[side]));
        let (short, long) = if rest[0].len() <= rest[1].len() { (0, 1) } else { (1, 0) };
        let (most, searches) = (rest[short].len(), rest[long].len() > LOPSIDED * rest[short].len());
        reserve(&mut places, most)?;
        orders.iter_mut().try_for_each(|order| reserve(order, most))?;
        for entry in rest[short].clone() {
            let (place, others) = (all[short][entry], &all[long][rest[long].clone()]);
            let skipped = if searches {
                others.partition_point(|&other| other < place)
            } else {
                others.iter().take_while(|&&other| other < place).count()
            };
            rest[long].start += skipped;
            if others.get(skipped) == Some(&place) {
                places.push(place);
                for (side, entry) in [(short, entry), (long, rest[long].start)] {
                    orders[side].push(numbers[side].map_or(entry as i64, |numbers| numbers[entry]));
                }
            }
        }
        starts.push(places.len() as i64);
    }
    Visit::new(Pattern::new([mask.entries(), factors[0].0.shape()[1]], &starts, &places)?, &orders)
}
