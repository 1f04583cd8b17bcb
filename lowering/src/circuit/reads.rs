//! The input views of a circuit: taps on a stream that has been delayed, and look-ups among cells that are held.

use std::ops::Range;

use cranelift_entity::EntityRef;
use mdh::{Access, Affine, Comparison, Outside, Position, Role, Scalar, ScalarType, Stage};

use super::stages::{FEW_CELLS, MOST_CELLS, Signal, Site, Stream, Wiring, value_at};
use crate::counting::div_ceil;
use crate::kir::{Element, MemoryId, Value};

/// In points. Each takes a register.
const MOST_DELAY: i64 = 4096;
/// The points at either end of a stream that may reach beyond a border.
const EDGE: i64 = 64;

/// What a run of points reads of a stream: the cell that is so far after the first of each one's record. `None` is outside.
type Tap = (Range<i64>, Option<i64>);

impl Wiring<'_> {
    pub fn may_stream(&self, read: &Access) -> bool {
        let cells = |buffer: &mdh::Buffer| buffer.cells(&[]) as i64;
        let buffer = &self.kernel.buffers[read.buffer];
        let in_order = self.kernel.stages.iter().flat_map(Stage::reads).filter(|it| it.affine_positions().is_some());
        let mut inputs = in_order.map(|it| &self.kernel.buffers[it.buffer]).filter(|it| it.role == Role::Input);
        let is_small = cells(buffer) <= FEW_CELLS && inputs.any(|other| cells(other) >= 4 * cells(buffer));
        read.affine_positions().is_some()
            && match self.signals.get(&read.buffer) {
                Some(signal) => matches!(signal, Signal::Stream(_)),
                None => buffer.role == Role::Input && !is_small,
            }
    }

    /// Gives the buffers that the stage reads their signals, and the stage its lag. Says whether it reads a total.
    pub fn connect(&mut self, site: &mut Site) -> Result<bool, String> {
        let (mut reads_total, mut lags) = (false, Vec::new());
        for read in site.stage.reads() {
            let name = &self.kernel.buffers[read.buffer].name;
            let step = self.kernel.address(read, site.extents.len()).map(|address| site.step(&address));
            if !self.signals.contains_key(&read.buffer) {
                let signal = self.source(read, step.filter(|&step| step != 0 && self.may_stream(read)))?;
                self.signals.insert(read.buffer, signal);
            }
            let is_total = match &self.signals[&read.buffer] {
                Signal::Held { is_total, .. } => *is_total,
                Signal::Stream(Stream { flags: Some(_), .. }) => {
                    return Err(format!("a circuit can only send the compacted `{name}` out"));
                }
                Signal::Stream(_) if step == Some(0) => true,
                Signal::Stream(stream) if step == Some(stream.fields.len() as i64) => {
                    let taps = site
                        .points()
                        .iter()
                        .map(|point| self.taps(site, read, point))
                        .collect::<Result<Vec<_>, _>>()?;
                    let cells = taps.into_iter().flatten().filter_map(|(_, cell)| cell);
                    lags.extend(cells.map(|cell| stream.lag + cell.div_euclid(stream.fields.len() as i64)));
                    false
                }
                Signal::Stream(_) => {
                    return Err(format!("a circuit reads `{name}` once, in its order and at one pace"));
                }
            };
            if is_total && site.along.is_some() {
                return Err(format!("a circuit makes one pass, so a stream cannot wait for `{name}`"));
            }
            reads_total |= is_total;
        }
        site.lag = lags.iter().copied().fold(0, i64::max);
        match lags.iter().all(|lag| site.lag - lag <= MOST_DELAY) {
            true => Ok(reads_total),
            false => Err(format!("a circuit's window may span at most {MOST_DELAY} points")),
        }
    }

    /// Of an input or a constant. It is streamed if its records have so many `fields`.
    fn source(&self, read: &Access, fields: Option<i64>) -> Result<Signal, String> {
        let (b, buffer) = (self.beat.b, &self.kernel.buffers[read.buffer]);
        let (name, cells) = (&buffer.name, buffer.cells(&[]) as i64);
        let port = self.kernel.inputs().position(|(id, _)| id == read.buffer).map(MemoryId::new);
        let cell = |cell: i64| match (&buffer.role, port) {
            (Role::Constant(values), _) => b.number(values[cell as usize]),
            (_, port) => b.load(b.address(port.expect("it is an input"), b.index(cell)), buffer.ty, 1, None),
        };
        match fields {
            Some(count @ 1..=MOST_CELLS) => {
                let field = |field| (0..self.beat.lanes).map(|lane| cell(lane * count + field)).collect();
                let (fields, points) = ((0..count).map(field).collect(), div_ceil(cells, count));
                Ok(Signal::Stream(Stream { fields, lag: 0, points, flags: None }))
            }
            Some(..=0) => Err(format!("a circuit cannot read `{name}` backwards")),
            None if cells <= MOST_CELLS => Ok(Signal::Held { cells: (0..cells).map(cell).collect(), is_total: false }),
            _ => {
                Err(format!("`{name}` is not read in its order, and a circuit holds at most {MOST_CELLS} cells of it"))
            }
        }
    }

    /// The cell that an affine access reaches, if any.
    fn cell(&self, read: &Access, point: &[i64]) -> Option<i64> {
        let buffer = &self.kernel.buffers[read.buffer];
        let mut axes = read.affine_positions()?.into_iter().zip(buffer.shape.iter().zip(&buffer.strides));
        axes.try_fold(0, |cell, (position, (size, stride))| {
            let (size, stride) = (size.evaluate(&[]), stride.evaluate(&[]));
            let position = read.outside.moved(value_at(position, point), size);
            (read.outside == Outside::Never || (0..size).contains(&position)).then_some(cell + position * stride)
        })
    }

    fn taps(&self, site: &Site, read: &Access, point: &[i64]) -> Result<Vec<Tap>, String> {
        let along = site.along.expect("it reads along a stream");
        let (length, buffer) = (site.extents[along], &self.kernel.buffers[read.buffer]);
        if read.outside == Outside::Never {
            return Ok(vec![(0..length, self.cell(read, point))]);
        }
        let at = |index| [&point[..along], &[index], &point[along + 1..]].concat();
        let middle = EDGE..length - EDGE;
        let is_inside = |(position, size): (&Affine, &mdh::Size)| {
            let is_inside = |index| (0..size.evaluate(&[])).contains(&value_at(position, &at(index)));
            !position.depends_on(along) || is_inside(middle.start) && is_inside(middle.end - 1)
        };
        if !middle.is_empty() && !read.affine_positions().into_iter().flatten().zip(&buffer.shape).all(is_inside) {
            return Err(format!("a circuit reads at most {EDGE} points beyond the border of `{}`", buffer.name));
        }
        let step = site.step(&self.kernel.address(read, point.len()).expect("a stream's access is affine"));
        let (mut taps, mut index) = (Vec::<Tap>::new(), 0);
        while index < length {
            let end = if middle.contains(&index) { middle.end } else { index + 1 };
            let cell = self.cell(read, &at(index)).map(|cell| cell - step * index);
            match taps.last_mut().filter(|(_, own)| *own == cell) {
                Some((points, _)) => points.end = end,
                None => taps.push((index..end, cell)),
            }
            index = end;
        }
        Ok(taps)
    }

    pub fn index(&self, site: &Site, affine: &Affine, point: &[i64], lane: i64) -> Value {
        let (b, step) = (self.beat.b, site.step(affine));
        let first = b.index(value_at(affine, point) + step * (lane - site.lag));
        b.add(b.mul(b.task(), b.index(step * self.beat.lanes)), first)
    }

    pub fn read(&mut self, site: &Site, read: &Access, point: &[i64], lane: i64) -> Result<Value, String> {
        let Signal::Stream(Stream { fields, lag, .. }) = &self.signals[&read.buffer] else {
            return self.look_up(site, read, point, lane);
        };
        let (b, count, lanes) = (self.beat.b, fields.len() as i64, self.beat.lanes);
        let taps =
            if site.along.is_some() { self.taps(site, read, point)? } else { vec![(0..1, self.cell(read, point))] };
        let mut value = None;
        for (points, cell) in taps {
            let is_tapped = site.along.map_or(site.counts[0], |_| self.beat.has_point(points, site.lag, lane));
            let own = match cell.map(|cell| (&fields[cell.rem_euclid(count) as usize], lag + cell.div_euclid(count))) {
                Some((field, lag)) if site.along.is_some() => self.beat.delayed(field, site.lag - lag, lane),
                Some((field, time)) => self.beat.sampled(field[(time % lanes) as usize], time / lanes),
                None => {
                    if let Outside::Fail(check) = read.outside {
                        self.beat.fail(is_tapped, check);
                    }
                    b.number(self.fill(read))
                }
            };
            value = Some(value.map_or(own, |other| b.select(is_tapped, own, other)));
        }
        Ok(value.expect("a stream has points"))
    }

    fn fill(&self, read: &Access) -> Scalar {
        if let Outside::Fill(value) = read.outside { value } else { self.kernel.buffers[read.buffer].ty.of(0) }
    }

    fn look_up(&mut self, site: &Site, read: &Access, point: &[i64], lane: i64) -> Result<Value, String> {
        let (b, buffer) = (self.beat.b, &self.kernel.buffers[read.buffer]);
        let (mut cell, mut is_inside) = (b.index(0), b.boolean(true));
        for (position, (size, stride)) in read.positions.iter().zip(buffer.shape.iter().zip(&buffer.strides)) {
            let (size, stride) = (size.evaluate(&[]), b.index(stride.evaluate(&[])));
            let mut position = match position {
                Position::Affine(affine) => self.index(site, affine, point, lane),
                Position::Indirect(list) => b.convert(self.read(site, list, point, lane)?, Element::Index),
            };
            match (read.outside, b.known(position)) {
                (Outside::Never, _) => {}
                (Outside::Fill(_) | Outside::Fail(_), _) => {
                    let is_above = b.compare(Comparison::Ge, position, b.index(0));
                    is_inside = b.and(is_inside, b.and(is_above, b.compare(Comparison::Lt, position, b.index(size))));
                }
                (border, Some(known)) => position = b.index(border.moved(known, size)),
                (Outside::Nearest, None) => position = b.clamp(position, b.index(0), b.index(size - 1)),
                _ => return Err(format!("a circuit cannot mirror or wrap a look-up in `{}`", buffer.name)),
            }
            cell = b.add(cell, b.mul(position, stride));
        }
        if let Outside::Fail(check) = read.outside {
            self.beat.fail(b.and(b.not(is_inside), site.counts[lane as usize]), check);
        }
        let Signal::Held { cells, .. } = &self.signals[&read.buffer] else { unreachable!("a stream has taps") };
        let mut choices = match b.known(cell) {
            Some(known) => vec![*cells.get(known as usize).unwrap_or(&cells[0])],
            None => cells.clone(),
        };
        let (cell, number) = (b.convert(cell, Element::Number(ScalarType::Ui32)), |it| b.number(Scalar::Ui32(it)));
        for bit in 0..choices.len().next_power_of_two().ilog2() {
            let is_set = b.compare(Comparison::Ne, b.and(cell, number(1 << bit)), number(0));
            choices = choices
                .chunks(2)
                .map(|pair| pair.get(1).map_or(pair[0], |&it| b.select(is_set, it, pair[0])))
                .collect();
        }
        Ok(b.select(is_inside, choices[0], b.number(self.fill(read))))
    }
}
