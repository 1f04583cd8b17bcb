//! `transformencode` and its kin. What was learnt of each column is kept as strings, in a frame that a script can store.

use formats::mtd;
use hashbrown::HashMap;
use ir::{Accepts, Returns, ValueType};
use values::{Frame, Matrix, Value, memory};

use super::cells::{self, Cell, double, spelt, spelt_double, string};
use super::transform_spec::{self, Coding, Imputation, Treatment};
use crate::library::frames::giving_frame;
use crate::library::{Entry, Outcome};

/// Between a value and its code, or between the bounds of a bin.
const DOT: char = '·';
/// Before what stands for a missing value.
const IMPUTED: &str = "#Meta·MV·";

pub(super) fn all() -> Vec<Entry> {
    let (target, spec, meta) = (("target", Accepts::Frame), ("spec", Accepts::Text), ("meta", Accepts::Frame));
    vec![
        Entry::new("dml.transformencode", &[target, spec], &[Returns::Matrix, Returns::Frame], |x, _| {
            let meta = learn(x[0].frame(), x[1].text())?;
            Ok(vec![apply(x[0].frame(), x[1].text(), &meta)?.into(), meta.into()])
        })
        .gives("A frame as numbers, by `recode`, `dummycode`, `bin`, `hash`, `impute` and `omit`; and the codes"),
        Entry::pure("dml.transformapply", &[target, spec, meta], Returns::Matrix, |x| {
            Ok(apply(x[0].frame(), x[1].text(), x[2].frame())?.into())
        })
        .gives("The same with codes that are given"),
        giving_frame("dml.transformdecode", &[("target", Accepts::Matrix), spec, meta], |x| {
            decode(x[0].matrix(), x[1].text(), x[2].frame())
        })
        .gives("The frame that such numbers stand for. A bin gives its middle"),
    ]
}

/// What the frame of codes says of one column.
#[derive(Default)]
struct Codes {
    tokens: HashMap<String, usize>,
    bins: Vec<[f64; 2]>,
    imputed: Cell,
    count: usize,
}

fn token(cell: &Cell) -> Option<String> {
    let is_nan = matches!(cell, Some(number @ Value::Scalar(..)) if number.scalar().to_f64().is_nan());
    cell.as_ref().map(spelt).filter(|token| !token.is_empty() && !is_nan)
}

/// The columns without the rows that are omitted.
fn kept(frame: &Frame, treatments: &[Treatment]) -> Outcome<Vec<Vec<Cell>>> {
    let columns = cells::of_frame(frame)?;
    let guards = Vec::from_iter(columns.iter().zip(treatments).filter(|(_, own)| own.omits).map(|(column, _)| column));
    let stays = Vec::from_iter((0..frame.rows).map(|row| guards.iter().all(|column| token(&column[row]).is_some())));
    let rest =
        |column: Vec<Cell>| column.into_iter().zip(&stays).filter(|(_, stays)| **stays).map(|(cell, _)| cell).collect();
    Ok(columns.into_iter().map(rest).collect())
}

/// From all rows, even those that are omitted.
fn learn(frame: &Frame, spec: &str) -> Outcome<Frame> {
    let treatments = transform_spec::parse(spec, frame)?;
    let each = frame.columns.iter().zip(&treatments).map(|(it, own)| learn_column(&cells::of_column(&it.values)?, own));
    let lines = each.collect::<Outcome<Vec<_>>>()?;
    let rows = lines.iter().map(Vec::len).max().unwrap_or(0);
    let column = |(own, lines): (&values::Column, Vec<String>)| {
        let padded = Vec::from_iter((0..rows).map(|row| lines.get(row).map(|line| string(line))));
        Ok(own.with_values(cells::column(&padded, Some(ValueType::Text))?))
    };
    Ok(Frame::new(rows, frame.columns.iter().zip(lines).map(column).collect::<Outcome<_>>()?)?)
}

fn learn_column(column: &[Cell], own: &Treatment) -> Outcome<Vec<String>> {
    let numbers = || {
        let all = column.iter().map(cells::number).filter(|number| !number.as_ref().is_ok_and(|it| it.is_nan()));
        all.collect::<Outcome<Vec<_>>>()
    };
    let counted = |extra: Option<&String>| {
        let (mut places, mut counts) = (HashMap::new(), Vec::<(String, usize)>::new());
        for token in column.iter().filter_map(|cell| token(cell).or(extra.cloned())) {
            let at = *places.entry(token).or_insert_with_key(|token| {
                counts.push((token.clone(), 0));
                counts.len() - 1
            });
            counts[at].1 += 1;
        }
        counts
    };
    let imputed = match &own.imputation {
        Some(Imputation::Mean) => Some(numbers().map(|all| spelt_double(all.iter().sum::<f64>() / all.len() as f64))?),
        Some(Imputation::Mode) => {
            counted(None).into_iter().rev().max_by_key(|&(_, count)| count).map(|(token, _)| token)
        }
        Some(Imputation::Constant(value)) => Some(value.clone()),
        None => None,
    };
    let lines: Vec<_> = match own.coding {
        Coding::Plain => Vec::new(),
        Coding::Hash(count) => vec![count.to_string()],
        Coding::Recode => {
            counted(imputed.as_ref()).iter().zip(1..).map(|((it, _), code)| format!("{it}{DOT}{code}")).collect()
        }
        Coding::Bin { count, has_equal_heights } => {
            let mut sorted = numbers()?;
            sorted.sort_unstable_by(f64::total_cmp);
            let (&least, &most) = sorted.first().zip(sorted.last()).ok_or("a column without numbers has no bins")?;
            let count = if least == most && !has_equal_heights { 1 } else { count };
            memory::admit(count, 100)?;
            let bound = |bin: usize| match has_equal_heights {
                true => sorted[(sorted.len() * bin).div_ceil(count).max(1) - 1],
                false => least + bin as f64 * (most - least) / count as f64,
            };
            (0..count).map(|bin| format!("{}{DOT}{}", spelt_double(bound(bin)), spelt_double(bound(bin + 1)))).collect()
        }
    };
    Ok(lines.into_iter().chain(imputed.map(|value| format!("{IMPUTED}{value}"))).collect())
}

impl Codes {
    fn of(meta: &Frame, treatments: &[Treatment]) -> Outcome<Vec<Self>> {
        if meta.columns.len() != treatments.len() {
            return Err(format!("`meta` has {} columns, and the frame {}", meta.columns.len(), treatments.len()).into());
        }
        let read = |(column, own): (&values::Column, &Treatment)| {
            let mut codes = Self::default();
            for line in cells::of_column(&column.values)?.iter().filter_map(token) {
                codes
                    .add(&line, own.coding)
                    .ok_or_else(|| column.about(format!("{line:?} is no code of this `spec`")))?;
            }
            codes.count =
                if let Coding::Hash(count) = own.coding { count } else { codes.tokens.len() + codes.bins.len() };
            Ok(codes)
        };
        meta.columns.iter().zip(treatments).map(read).collect()
    }

    fn add(&mut self, line: &str, coding: Coding) -> Option<()> {
        match (line.strip_prefix(IMPUTED), coding, line.rsplit_once(DOT)) {
            (Some(value), ..) => self.imputed = Some(string(value)),
            (_, Coding::Recode, parts) => _ = self.tokens.insert(parts?.0.into(), parts?.1.parse().ok()?),
            (_, Coding::Bin { .. }, parts) => self.bins.push([parts?.0.parse().ok()?, parts?.1.parse().ok()?]),
            _ => {}
        }
        Some(())
    }

    /// NaN for a value that is missing or was never seen.
    fn encode(&self, cell: &Cell, coding: Coding) -> Outcome<f64> {
        let cell = if self.imputed.is_some() && token(cell).is_none() { &self.imputed } else { cell };
        let code = match coding {
            Coding::Plain => return cells::number(cell),
            Coding::Recode => token(cell).and_then(|token| self.tokens.get(&token).copied()),
            // As Java hashes a string.
            Coding::Hash(count) => token(cell).map(|token| {
                let hash =
                    token.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
                hash.unsigned_abs() as usize % count + 1
            }),
            Coding::Bin { has_equal_heights, .. } => {
                let number = Some(cells::number(cell)?).filter(|number| !number.is_nan());
                number.zip(self.bins.first().zip(self.bins.last())).map(|(number, (&[least, _], &[_, most]))| {
                    let bin = match has_equal_heights {
                        true => self.bins.partition_point(|&[_, end]| end < number) + 1,
                        false => ((number - least) / (most - least) * self.count as f64).ceil() as usize,
                    };
                    bin.clamp(1, self.count)
                })
            }
        };
        Ok(code.map_or(f64::NAN, |code| code as f64))
    }

    fn width(&self, own: &Treatment) -> usize {
        if own.is_one_hot { self.count } else { 1 }
    }
}

fn apply(frame: &Frame, spec: &str, meta: &Frame) -> Outcome<Matrix> {
    let treatments = transform_spec::parse(spec, frame)?;
    let (all, columns) = (Codes::of(meta, &treatments)?, kept(frame, &treatments)?);
    let (rows, mut width, mut entries) = (columns.first().map_or(0, Vec::len), 0, Vec::new());
    for (at, (codes, own)) in all.iter().zip(&treatments).enumerate() {
        memory::reserve(&mut entries, rows)?;
        for (row, cell) in columns[at].iter().enumerate() {
            match codes.encode(cell, own.coding).map_err(|why| frame.columns[at].about(why))? {
                code if !own.is_one_hot => entries.push(([row, width], code)),
                code if (1.0..=codes.count as f64).contains(&code) => {
                    entries.push(([row, width + code as usize - 1], 1.0))
                }
                _ => {}
            }
        }
        width += codes.width(own);
    }
    Ok(mtd::of_entries([rows, width], entries.iter().copied())?)
}

fn decode(matrix: &Matrix, spec: &str, meta: &Frame) -> Outcome<Frame> {
    let treatments = transform_spec::parse(spec, meta)?;
    let (all, [rows, columns]) = (Codes::of(meta, &treatments)?, matrix.ty.shape);
    let (needed, mut start) = (all.iter().zip(&treatments).map(|(codes, own)| codes.width(own)).sum::<usize>(), 0);
    if needed != columns {
        return Err(format!("`meta` describes {needed} columns, but the matrix has {columns}").into());
    }
    memory::admit(rows * all.len(), size_of::<Cell>())?;
    cells::mapped(meta, |at, _| {
        let (codes, own, first) = (&all[at], &treatments[at], start);
        let tokens = HashMap::<_, _>::from_iter(codes.tokens.iter().map(|(token, &code)| (code, token)));
        start += codes.width(own);
        let cell = |row| {
            let hot =
                || (0..codes.count).position(|it| matrix.get(row, first + it).is_true()).map(|it| it as f64 + 1.0);
            let code = if own.is_one_hot { hot()? } else { matrix.get(row, first).to_f64() };
            match own.coding {
                Coding::Plain | Coding::Hash(_) => Some(double(code)),
                Coding::Recode => tokens.get(&(code as usize)).map(|token| string(token)),
                Coding::Bin { .. } => {
                    codes.bins.get((code as usize).checked_sub(1)?).map(|[a, b]| double((a + b) / 2.0))
                }
            }
        };
        Ok((0..rows).map(cell).collect())
    })
}
