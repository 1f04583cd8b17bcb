//! Writes the parts of an encoding that has been chosen.

use hashbrown::HashMap;
use ir::{Encoding, Meaning};
use mdh::{Cells, Scalar};
use values::word::{self, Word};
use values::{Array, OutOfMemory, parallel};

use super::profile::{Choice, number, shares, tiles};

/// In the order of [`Encoding::parts`].
pub fn parts(
    cells: Cells,
    [rows, width]: [usize; 2],
    Choice { encoding, columns }: &Choice,
) -> Result<Vec<Array>, OutOfMemory> {
    let &Encoding::Columns { codes, meaning, uncoded } = encoding else { unreachable!("only those are chosen") };
    let zeroed = |(ty, shape)| Array::zeroed(ty, shape);
    let mut parts = encoding.parts(cells.ty, [rows, width]).into_iter().map(zeroed).collect::<Result<Vec<_>, _>>()?;
    let coded = || columns.iter().enumerate().filter_map(|(at, column)| Some((at, column.as_ref()?)));
    let mut positions = vec![HashMap::<Word, Word>::new(); if encoding.looks_up() { width } else { 0 }];
    for (at, column) in coded() {
        match meaning {
            Meaning::Value => {}
            Meaning::Offset => {
                word::scatter(
                    cells.ty,
                    parts[1].bytes_mut(),
                    [(at, word::from_scalar(Scalar::F64(column.least).cast(cells.ty)))],
                );
            }
            Meaning::Position(entries) => {
                let words = column.distinct.iter().flatten().copied();
                word::scatter(cells.ty, parts[1].bytes_mut(), (at * entries..).zip(words.clone()));
                positions[at] = words.zip(0..).collect();
            }
        }
    }
    let (first, later) = parts.split_first_mut().expect("it has codes");
    let mut plain = [].chunks_mut(1);
    if uncoded > 0
        && let [.., numbers, own] = later
    {
        let mut next = 0..;
        let number = |column: &Option<_>| if column.is_some() { Word::MAX } else { next.next().unwrap_or_default() };
        word::scatter(numbers.ty(), numbers.bytes_mut(), columns.iter().map(number).enumerate());
        plain = own.bytes_mut().chunks_mut(Encoding::pitch(rows) * cells.ty.bytes());
    }
    // Each task gets its own rows of each column.
    let mut tasks = Vec::from_iter(shares(rows).map(|share| (share, Vec::new())));
    for (column, all) in columns.iter().zip(first.bytes_mut().chunks_mut(Encoding::pitch(rows) * codes.bytes())) {
        let (mut rest, ty) =
            if column.is_some() { (all, codes) } else { (plain.next().expect("they were counted"), cells.ty) };
        for (share, targets) in &mut tasks {
            targets.push(rest.split_off_mut(..share.len() * ty.bytes()).expect("it has all rows"));
        }
    }
    parallel::map(tasks, |(share, mut targets)| {
        tiles(cells, width, share.clone(), |tile, words| {
            for (at, (column, target)) in columns.iter().zip(&mut targets).enumerate() {
                let own = (tile.start - share.start..).zip(words[at..].iter().step_by(width).copied());
                match (column, meaning) {
                    (None, _) => word::scatter(cells.ty, target, own),
                    (_, Meaning::Value) if codes.is_float() => word::scatter(codes, target, own),
                    (_, Meaning::Position(_)) => {
                        word::scatter(codes, target, own.map(|(row, word)| (row, positions[at][&word])))
                    }
                    (Some(column), _) => {
                        let base = if meaning == Meaning::Offset { column.least } else { 0.0 };
                        word::scatter(
                            codes,
                            target,
                            own.map(|(row, word)| (row, (number(cells.ty, word) - base) as i64 as Word)),
                        );
                    }
                }
            }
        });
    });
    Ok(parts)
}
