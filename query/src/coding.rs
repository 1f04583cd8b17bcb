//! Numbers the groups, so that a kernel can add each row to its own. Where it can, the kernel computes that number too.

use ir::ColumnType;
use mdh::{BinaryOp, Comparison, ScalarType};
use relational::{Column, Expr};
use values::Dictionary;
use values::table::groups::Groups;
use values::table::keys;

use super::codes::code;
use super::flow::{Binding, Flow, Partner};
use super::kernels::Total;
use super::vector::{CODE, Vector, keys_of};
use super::{Outcome, Runner};

/// There may be this many numbers, used or not, however few the rows are.
const FEW_GROUPS: usize = 1024;
const MOST_GROUPS: usize = 1 << 26;

/// A group's number has a digit for each of these, the first most significant.
#[derive(Default)]
pub struct Coding(Vec<Digit>);

/// Stands for some of the keys.
struct Digit {
    code: Expr,
    base: usize,
    meaning: Meaning,
}

enum Meaning {
    /// The keys, each with its value for every code.
    Listed(Vec<(Column, Vector)>),
    /// One key, counted from `least`. If it may be missing, the last code says so.
    Counted { key: Column, least: i64, has_null: bool, dictionary: Option<Dictionary> },
}

impl Coding {
    pub fn count(&self) -> usize {
        self.0.iter().map(|digit| digit.base).fold(1, usize::saturating_mul)
    }

    /// Of each row's group. `None` without keys.
    pub fn number(&self) -> Option<Expr> {
        let (first, later) = self.0.split_first()?;
        let append = |number: Expr, digit: &Digit| {
            number.binary(BinaryOp::Mul, &code(digit.base)).binary(BinaryOp::Add, &digit.code)
        };
        Some(later.iter().fold(first.code.clone(), append))
    }

    /// Binds the keys in a flow that has a row for each number.
    pub fn decode(self, groups: &mut Flow) {
        let (number, mut weight) = (groups.row_number(), 1);
        for Digit { base, meaning, .. } in self.0.into_iter().rev() {
            let (mut value, base) = (number.clone(), base.max(1) as i64);
            if weight > 1 {
                value = value.binary(BinaryOp::Div, &Expr::integer(weight));
            }
            weight *= base;
            if weight < groups.rows as i64 {
                value = value.binary(BinaryOp::Rem, &Expr::integer(base));
            }
            let digit = Column::new("digit", ColumnType::SI64);
            let value = groups.bind(&digit, Binding::Computed(value));
            match meaning {
                Meaning::Listed(keys) => keys.into_iter().for_each(|(key, vector)| {
                    _ = groups.bind(&key, Binding::Stored { vector, via: Some(digit.clone()) })
                }),
                Meaning::Counted { key, least, has_null, dictionary } => {
                    let is_there = if has_null {
                        value.compared(Comparison::Lt, &Expr::integer(base - 1))
                    } else {
                        Expr::truth(true)
                    };
                    let value = value.binary(BinaryOp::Add, &Expr::integer(least));
                    let binding = match dictionary {
                        Some(dictionary) => Binding::Coded { code: value.cast(CODE).only_if(&is_there), dictionary },
                        None => Binding::Computed(value.cast(key.ty).only_if(&is_there)),
                    };
                    groups.bind(&key, binding);
                }
            }
        }
    }
}

impl Runner<'_> {
    /// It may compact `flow`.
    pub(crate) fn coding(&mut self, flow: &mut Flow, keys: &[(Column, Expr)]) -> Outcome<Coding> {
        if keys.is_empty() {
            return Ok(Coding::default());
        }
        if self.planner.optimizes_queries() && flow.rows > 0 {
            let mut coded = flow.clone();
            let coding = self.computed(&mut coded, keys.to_vec())?;
            if let Some(coding) = coding.filter(|coding| coding.count() <= flow.rows.clamp(FEW_GROUPS, MOST_GROUPS)) {
                self.explain(|| format!("group by computed numbers below {}", coding.count()));
                *flow = coded;
                return Ok(coding);
            }
        }
        *flow = self.compacted(std::mem::take(flow))?;
        let (groups, meaning) = self.distinct(flow, keys)?;
        self.explain(|| format!("group by hashing {} rows into {} groups", groups.of_row.len(), groups.count()));
        let code = flow.store(Vector::copy_of(CODE, &groups.of_row)?, None).expr();
        Ok(Coding(vec![Digit { code, base: groups.count(), meaning }]))
    }

    fn distinct(&mut self, flow: &Flow, keys: &[(Column, Expr)]) -> Outcome<(Groups, Meaning)> {
        let (groups, vectors) = self.hashed(flow, &Vec::from_iter(keys.iter().map(|(_, value)| value.clone())))?;
        let listed = |((key, _), vector): (&(Column, Expr), &Vector)| {
            Ok((key.clone(), crate::vector::gathered(vector, bytemuck::cast_slice(&groups.first_rows))?))
        };
        let meaning = Meaning::Listed(keys.iter().zip(&vectors).map(listed).collect::<Outcome<_>>()?);
        Ok((groups, meaning))
    }

    /// The groups of all rows by `values`, and those values.
    pub(crate) fn hashed(&mut self, flow: &Flow, values: &[Expr]) -> Outcome<(Groups, Vec<Vector>)> {
        let vectors = self.evaluate(flow, values)?;
        let columns = keys_of(vectors.iter().map(|vector| (vector, vector.key_flags().is_some())))?;
        Ok((Groups::new(flow.rows, keys::packed(columns))?, vectors))
    }

    /// Without a table of the rows, if each key depends on one partner alone or is an integer or a string.
    fn computed(&mut self, flow: &mut Flow, mut keys: Vec<(Column, Expr)>) -> Outcome<Option<Coding>> {
        let (mut digits, partners, rows) = (Vec::new(), flow.partners.clone(), flow.rows);
        for partner in partners.iter().filter(|partner| (1..=rows).contains(&partner.survivors.rows())) {
            let (columns, mut own) = (partner.flow.columns(), Vec::new());
            keys.retain(|(key, value)| {
                let value = value.replaced(&|part| {
                    partner.equal.iter().find(|[probed, _]| probed == part).map(|[_, indexed]| indexed.clone())
                });
                let is_own = value.reads_only(&columns);
                own.extend(is_own.then(|| (key.clone(), value)));
                !is_own
            });
            if !own.is_empty() {
                digits.push(self.of_partner(flow, partner, &own)?);
            }
        }
        if keys.iter().any(|(key, _)| key.ty.is_float()) {
            return Ok(None);
        }
        for (_, value) in &mut keys {
            *value = self.lowered(flow, value)?;
            if value.ty().is_coded() {
                let dictionary = flow.dictionary(value);
                let code = flow.codes_in(value, &dictionary)?;
                *value = flow.decoded(code, value, dictionary);
            }
        }
        Ok(self.counted(flow, &keys)?.map(|counted| Coding(digits.into_iter().chain(counted).collect())))
    }

    /// A group-join: the lookup that finds the partner finds the group.
    fn of_partner(&mut self, flow: &mut Flow, partner: &Partner, keys: &[(Column, Expr)]) -> Outcome<Digit> {
        let (groups, meaning) = self.distinct(&partner.flow.only(&partner.survivors), keys)?;
        let (via, length, places) = match &partner.lookup {
            Some(lookup) => (&lookup.slot, lookup.slot_count, &lookup.slots[..]),
            None => (&partner.row, partner.flow.rows, partner.survivors.slice()),
        };
        // From 1, so that 0 stands for no partner. Bytes keep a table in the cache.
        let entries = places.iter().zip(&groups.of_row).map(|(&place, &group)| (place as usize, group + 1));
        let table = match groups.count() < 256 {
            true => Vector::build(ColumnType::Number(ScalarType::Ui8), length, |table| {
                entries.for_each(|(at, code)| table[at] = code as u8)
            })?,
            false => Vector::build(CODE, length, |table| entries.for_each(|(at, code)| table[at] = code))?,
        };
        let entry = flow.store(table, Some(via)).expr().cast(CODE);
        let is_found = partner.lookup.as_ref().map(|lookup| &lookup.is_found);
        for condition in flow.conditions.iter_mut().filter(|condition| Some(&**condition) == is_found) {
            *condition = entry.cast(ColumnType::Bool);
        }
        Ok(Digit { code: entry.binary(BinaryOp::Sub, &code(1)), base: groups.count(), meaning })
    }

    /// A digit for each, unless the values of one lie far apart.
    fn counted(&mut self, flow: &Flow, keys: &[(Column, Expr)]) -> Outcome<Option<Vec<Digit>>> {
        let bounds = |(_, value): &(Column, Expr)| {
            [(BinaryOp::Min, i64::MAX), (BinaryOp::Max, i64::MIN)].map(|(op, identity)| {
                let term = flow.unfailing(value).cast(ColumnType::SI64);
                Total { op, term: if flow.may_be_null(&term) { term.or_else(&Expr::integer(identity)) } else { term } }
            })
        };
        // Over all rows, which spares their conditions.
        let all = Flow { conditions: Vec::new(), ..flow.clone() };
        let bounds = self.reduce("bounds", &all, None, &Vec::from_iter(keys.iter().flat_map(bounds)))?;
        let digit = |((key, value), bounds): (&(Column, Expr), &[Vector])| {
            let [least, greatest] = [0, 1].map(|end| bounds[end].slice::<i64>()[0]);
            let values = if least > greatest {
                0
            } else {
                Some(greatest.abs_diff(least)).filter(|&span| span < MOST_GROUPS as u64)? as usize + 1
            };
            let (has_null, distance) = (
                flow.may_be_null(value),
                value.cast(ColumnType::SI64).binary(BinaryOp::Sub, &Expr::integer(least)).cast(CODE),
            );
            let code = if has_null { distance.or_else(&code(values)) } else { distance };
            Some(Digit {
                code,
                base: values + usize::from(has_null),
                meaning: Meaning::Counted {
                    key: key.clone(),
                    least,
                    has_null,
                    dictionary: key.ty.is_coded().then(|| flow.dictionary(value)),
                },
            })
        };
        Ok(keys.iter().zip(bounds.chunks(2)).map(digit).collect())
    }
}
