//! Random matrices. A seed gives the numbers that upstream DAPHNE gives, which come from libstdc++'s distributions.

mod twister;

use std::borrow::BorrowMut;

use bytemuck::cast_slice_mut;
use hashbrown::HashSet;
use ir::infer::{Fact, Sparsity};
use ir::{Accepts, Returns, ValueType, extent};
use mdh::Scalar;
use values::word::{self, Element};
use values::{Array, Matrix, Pattern, Share, Value};

use super::{Entry, Mode, Outcome, foresight, promoted};
use crate::Source;
use twister::Twister;

const ANY_SEED: i64 = -1;
/// How many different ones there are.
const DRAWS: f64 = (1_u64 << 32) as f64;
/// For each value of a sample: itself, its place in the set of those drawn, and its cell.
const SAMPLING_BYTES: usize = 64;
/// Upstream draws distinct integers by visiting their whole range. Past this, a small sample is drawn directly.
const MAX_VISITED: usize = 1 << 26;
/// So many repeats in a row show that a type of floats has run out of values.
const MAX_REPEATS: usize = 256;

pub(super) fn all(mode: Mode) -> Vec<Entry> {
    let of_rand = ["numRows", "numCols", "min", "max", "sparsity", "seed"].map(|name| (name, Accepts::Scalar));
    let rand = Entry::new("rand", &of_rand, &[Returns::Matrix], move |operands, _| {
        Ok(vec![rows_of(operands.as_slice(), Share { number: 0, count: 1 }, mode)?.0.into()])
    });
    // Whether it is sparse depends on the mode, which ranks are not told.
    let rand = if mode == Mode::Plain { rand.made_by_ranks(Source::Random) } else { rand };
    let parameters = ["range", "size", "withReplacement", "seed"].map(|name| (name, Accepts::Scalar));
    let sample = Entry::pure("sample", &parameters, Returns::Matrix, |x| {
        let (element, size) = (promoted(&x[..1]).arithmetic(), extent("size", x[1].scalar())?);
        let mut generator = Twister::new(seed_of(x[3].scalar().to_i128() as i64));
        values::memory::admit(size, SAMPLING_BYTES)?;
        let values = sample(&mut generator, x[0].scalar().cast(element.storage()), size, x[2].is_true())?;
        Ok(Matrix::collect(element, [size, 1], values.into_iter())?.into())
    });
    let rand = rand.foreseeing(|x| {
        let (element, shape) = (foresight::promoted(&x[2..4])?, [foresight::extent(x[0])?, foresight::extent(x[1])?]);
        let sparsity = x[4].number().map_or(Sparsity::UNKNOWN, |share| Sparsity::about(share.to_f64()));
        let check = || {
            Some(check_range(
                [x[2].number()?, x[3].number()?].map(|bound| bound.cast(element.storage())),
                x[4].number()?.to_f64(),
            ))
        };
        Some(check().unwrap_or(Ok(())).map(|()| Fact::matrix(element, shape).with(sparsity)))
    });
    let sample = sample.foreseeing(|x| {
        Some(Ok(Fact::matrix(foresight::promoted(&x[..1])?.arithmetic(), [foresight::extent(x[1])?, 1])))
    });
    let of_dml = Entry::new("dml.uniform", &of_rand, &[Returns::Matrix], |x, _| Ok(vec![for_dml(x)?.into()]));
    let of_dml = of_dml.foreseeing(|x| {
        let sparsity = x[4].number().map_or(Sparsity::UNKNOWN, |share| Sparsity::about(share.to_f64()));
        let shape = [foresight::extent(x[0])?, foresight::extent(x[1])?];
        let is_zero = x[2..4].iter().any(|bound| bound.number().is_none()) || x[2] == x[3];
        Some(Ok(Fact::matrix(ValueType::F64, shape).with(if is_zero { Sparsity::UNKNOWN } else { sparsity })))
    });
    vec![
        of_dml.gives("As `rand`, but always `f64`, and sparse if it is large and few of its cells are not 0"),
        rand.gives(
            "Uniform values in the type of `min` and `max`, of which the share `sparsity` are not 0. Seed -1 is random",
        ),
        sample.gives(
            "A column of `size` uniform values from 0 up to, but without, `range`, in its type. Seed -1 is random",
        ),
    ]
}

/// DML takes 0 for both bounds.
fn for_dml(mut x: Vec<Value>) -> Outcome<Matrix> {
    let [low, high] = [2, 3].map(|at| x[at].scalar().cast(mdh::ScalarType::F64));
    let is_zero = !low.is_true() && !high.is_true();
    (x[2], x[3]) = (Value::number(ValueType::F64, low), Value::number(ValueType::F64, high));
    if is_zero {
        (x[3], x[4]) = (Value::integer(1), Value::integer(0));
    }
    let shape = [extent("rows", x[0].scalar())?, extent("cols", x[1].scalar())?];
    let entries = shape[0] as f64 * shape[1] as f64 * x[4].scalar().to_f64();
    let mode = if formats::mtd::is_sparse(shape, entries as usize) { Mode::SelectSparse } else { Mode::Plain };
    Ok(rows_of(&x, Share { number: 0, count: 1 }, mode)?.0)
}

/// A share of what `rand` gives for these operands, and the rows of all of it.
pub(super) fn rows_of(operands: &[Value], share: Share, mode: Mode) -> Outcome<(Matrix, usize)> {
    let [rows, columns, low, high, density, seed] = [0, 1, 2, 3, 4, 5].map(|at| operands[at].scalar());
    let (shape, element) = ([extent("numRows", rows)?, extent("numCols", columns)?], promoted(&operands[2..4]));
    Ok((matrix(element, (shape, share), [low, high], density.to_f64(), seed.to_i128() as i64, mode)?, shape[0]))
}

pub(super) fn dense_bytes(operands: &[Value]) -> Option<usize> {
    let [rows, columns] = [0, 1].map(|at| extent("", operands[at].scalar()).ok());
    rows?.checked_mul(columns?)?.checked_mul(promoted(&operands[2..4]).storage().bytes())
}

/// So that all ranks draw from one sequence.
pub(super) fn settle_seed(operands: &mut [Value]) {
    operands[5] = Value::integer(seed_of(operands[5].scalar().to_i128() as i64).into());
}

fn seed_of(seed: i64) -> u32 {
    if seed == ANY_SEED { rand::random() } else { seed as u32 }
}

fn check_range([low, high]: [Scalar; 2], density: f64) -> Outcome<()> {
    let width = Scalar::F64(high.to_f64() - low.to_f64()).cast(low.ty());
    if !width.to_f64().is_finite() || mdh::Comparison::Gt.apply(low, high) {
        return Err(format!("`rand` needs a finite range from `min` up to `max`, but got {low} and {high}").into());
    }
    if !low.is_true() && !high.is_true() {
        return Err("`min` and `max` of `rand` cannot both be 0; a sparsity of 0 gives zeros".into());
    }
    if !(0.0..=1.0).contains(&density) {
        return Err(format!("the sparsity of `rand` must lie between 0 and 1, but is {density}").into());
    }
    Ok(())
}

/// Exactly the share `density` of all its cells are not zero. A sparse one is always whole.
fn matrix(
    element: ValueType,
    (shape, share): ([usize; 2], Share),
    range: [Scalar; 2],
    density: f64,
    seed: i64,
    mode: Mode,
) -> Outcome<Matrix> {
    let ty = element.storage();
    let [low, high] = range.map(|bound| bound.cast(ty));
    check_range([low, high], density)?;
    let seed = seed_of(seed);
    let mut values = Twister::new(seed);
    let values = std::iter::repeat_with(|| uniform(&mut values, low, high)).filter(|value| value.is_true());
    let cells = shape[0].saturating_mul(shape[1]);

    // Whichever of the zeros and the others are fewer are picked.
    let count = (density.min(1.0 - density) * shape[1] as f64 * shape[0] as f64).round() as usize;
    let positions = Twister::new(seed.wrapping_mul(3));
    if mode.selects(density) && shape.iter().all(|&extent| extent <= Pattern::MAX_EXTENT) {
        values::memory::admit(count, SAMPLING_BYTES)?;
        let picked =
            if cells <= MAX_VISITED { pick(positions, cells, count).collect() } else { few(positions, cells, count) };
        return Ok(Matrix::of_entries(element, shape, &Vec::from_iter(picked.into_iter().zip(values)))?);
    }
    let rows = share.of(shape[0]);
    let mut array = Array::zeroed(ty, vec![rows.len(), shape[1]])?;
    let own = rows.start * shape[1]..rows.end * shape[1];
    let (picked, values) =
        (pick(positions, cells, count).take_while(|&cell| cell < own.end), values.map(word::from_scalar));
    let within = |(cell, value): (usize, _)| Some((cell.checked_sub(own.start)?, value));
    if density >= 0.5 {
        if !fill(Twister::new(seed), [low, high], own.start, array.bytes_mut()) {
            word::scatter(ty, array.bytes_mut(), (0..own.end).zip(values).filter_map(within));
        }
        word::scatter(ty, array.bytes_mut(), picked.map(|cell| (cell, 0)).filter_map(within));
    } else {
        word::scatter(ty, array.bytes_mut(), picked.zip(values).filter_map(within));
    }
    Ok(Matrix::dense(element, [rows.len(), shape[1]], array))
}

fn sample(generator: &mut Twister, range: Scalar, size: usize, with_replacement: bool) -> Outcome<Vec<Scalar>> {
    let ty = range.ty();
    let highest = match range {
        _ if !(range.to_f64() > 0.0 && range.to_f64().is_finite()) => {
            return Err(format!("the range of `sample` must be positive and finite, but is {range}").into());
        }
        _ if ty.is_float() => Scalar::from_bits(ty, range.bits() - 1),
        _ => Scalar::Ui64(range.to_i128() as u64 - 1).cast(ty),
    };
    if with_replacement {
        return Ok((0..size).map(|_| uniform(generator, ty.of(0), highest)).collect());
    }
    let too_few = || format!("`sample` cannot draw {size} distinct values of {ty} below {range}");
    let choices = range.to_i128() as usize;
    if !ty.is_float() && choices < size {
        return Err(too_few().into());
    }
    if !ty.is_float() && choices <= MAX_VISITED.max(4 * size) {
        let mut values: Vec<_> = pick(&mut *generator, choices, size).map(|value| ty.of(value as i64)).collect();
        shuffle(generator, &mut values);
        return Ok(values);
    }
    let mut drawn = HashSet::new();
    let mut fresh =
        || (0..MAX_REPEATS).map(|_| uniform(generator, ty.of(0), highest)).find(|&value| drawn.insert(value));
    Ok((0..size).map(|_| fresh().ok_or_else(too_few)).collect::<Result<_, _>>()?)
}

/// Fisher and Yates's, upwards. While one draw has the bits for two swaps it serves both, as in libstdc++.
fn shuffle(generator: &mut Twister, values: &mut [Scalar]) {
    let count = values.len();
    let singly = if count > u16::MAX.into() { count } else { count.min(2 - count % 2) };
    for at in 1..singly {
        values.swap(at, up_to(generator, at as u64) as usize);
    }
    for at in (singly..count).step_by(2) {
        let both = up_to(generator, ((at + 1) * (at + 2) - 1) as u64) as usize;
        values.swap(at, both / (at + 2));
        values.swap(at + 1, both % (at + 2));
    }
}

/// `count` of the numbers below `cells`, ascending, by selection sampling.
fn pick(mut generator: impl BorrowMut<Twister>, cells: usize, count: usize) -> impl Iterator<Item = usize> {
    let mut missing = count;
    let chosen = move |&cell: &usize| {
        let chosen = up_to(generator.borrow_mut(), cells as u64 - 1) as usize % (cells - cell) < missing;
        missing -= usize::from(chosen);
        chosen
    };
    (0..cells).filter(chosen).take(count)
}

/// As [`pick`], without visiting all numbers. `count` must be a small part of them.
fn few(mut generator: Twister, cells: usize, count: usize) -> Vec<usize> {
    let mut picked = Vec::with_capacity(count);
    while picked.len() < count {
        picked.resize_with(count, || up_to(&mut generator, cells as u64 - 1) as usize);
        picked.sort_unstable();
        picked.dedup();
    }
    picked
}

/// With the values of [`uniform`] that are not 0, after `skipped` of them. It says whether it could: each value must take a fixed number of draws.
fn fill(generator: Twister, [low, high]: [Scalar; 2], skipped: usize, bytes: &mut [u8]) -> bool {
    fn unless_zero<T: Default + PartialEq>(value: T) -> (T, bool) {
        let is_kept = value != T::default();
        (value, is_kept)
    }
    match (low, high, u32::try_from(high.to_i128().saturating_sub(low.to_i128()))) {
        (Scalar::F64(low), Scalar::F64(high), _) => {
            generator.fill(skipped, cast_slice_mut(bytes), |draws| unless_zero(f64_between(low, high, draws)))
        }
        (Scalar::F32(low), Scalar::F32(high), _) => {
            generator.fill(skipped, cast_slice_mut(bytes), |[draw]| unless_zero(f32_between(low, high, draw)))
        }
        (_, _, Ok(most)) if !low.ty().is_float() => {
            let (offset, first) = (scaled_to(most), low.to_i128() as u64);
            mdh::with_type!(low.ty(), T => generator.fill(skipped, cast_slice_mut(bytes), |[draw]| {
                let (offset, is_fair) = offset(draw);
                let value = first.wrapping_add(offset);
                (T::from_word(value).to_le_bytes(), is_fair && value != 0)
            }));
        }
        _ => return false,
    }
    true
}

#[inline(always)]
fn f64_between(low: f64, high: f64, [first, second]: [u32; 2]) -> f64 {
    ((f64::from(first) + f64::from(second) * DRAWS) / (DRAWS * DRAWS)).min(1.0_f64.next_down()) * (high - low) + low
}

#[inline(always)]
fn f32_between(low: f32, high: f32, draw: u32) -> f32 {
    (draw as f32 / DRAWS as f32).min(1.0_f32.next_down()) * (high - low) + low
}

/// Lemire's method: from a draw to a number in `0..=most`, and whether that is to be taken.
fn scaled_to(most: u32) -> impl Fn(u32) -> (u64, bool) + Copy {
    let choices = u64::from(most) + 1;
    let unfair = ((1 << 32) % choices) as u32;
    move |draw| ((u64::from(draw) * choices) >> 32, (u64::from(draw) * choices) as u32 >= unfair)
}

fn uniform(generator: &mut Twister, low: Scalar, high: Scalar) -> Scalar {
    match (low, high) {
        (Scalar::F64(low), Scalar::F64(high)) => {
            Scalar::F64(f64_between(low, high, [generator.next_u32(), generator.next_u32()]))
        }
        (Scalar::F32(low), Scalar::F32(high)) => Scalar::F32(f32_between(low, high, generator.next_u32())),
        _ if low.ty().is_half() => {
            uniform(generator, low.cast(mdh::ScalarType::F32), high.cast(mdh::ScalarType::F32)).cast(low.ty())
        }
        _ => {
            let offset = up_to(generator, (high.to_i128() - low.to_i128()) as u64);
            Scalar::Ui64((low.to_i128() as u64).wrapping_add(offset)).cast(low.ty())
        }
    }
}

/// Uniform in `0..=most`: by Lemire's method if one draw is enough, else by rejection from two.
fn up_to(generator: &mut Twister, most: u64) -> u64 {
    loop {
        if most > u32::MAX.into() {
            let candidate = up_to(generator, most >> 32) << 32 | u64::from(generator.next_u32());
            if candidate <= most {
                return candidate;
            }
        } else if let (value, true) = scaled_to(most as u32)(generator.next_u32()) {
            return value;
        }
    }
}

#[cfg(test)]
mod tests {
    use mdh::ScalarType::{F32, F64, Si8, Si64, Ui32};

    use super::*;

    #[test]
    fn ranks_threads_and_vectors_give_the_cells_that_single_draws_do() {
        let ranges =
            [(F64, -1, 1), (F32, 0, 7), (Si64, 0, 1), (Si8, -3, 100), (Ui32, 0, 3_000_000_000), (Si64, 0, 1 << 40)];
        for ((ty, low, high), cells) in
            ranges.into_iter().flat_map(|range| [1, 625, 1_200_007].map(|cells| (range, cells)))
        {
            let ([low, high], mut generator) = ([low, high].map(|bound| ty.of(bound)), Twister::new(7));
            let share = |number| {
                let shape = ([cells, 1], Share { number, count: 3 });
                let made = matrix(ValueType::Number(ty), shape, [low, high], 1.0, 7, Mode::Plain).unwrap();
                (0..made.ty.shape[0]).map(move |row| made.get(row, 0))
            };
            let drawn = std::iter::repeat_with(|| uniform(&mut generator, low, high)).filter(|value| value.is_true());
            assert!((0..3).flat_map(share).eq(drawn.take(cells)), "{cells} of {ty}");
        }
    }
}
