//! Values that are codes in a dictionary. Each column has its own, so they must be translated where two meet.

use mdh::Scalar;
use relational::{Column, Datum, Expr, Op};
use values::{Dictionary, Strings};

use super::Outcome;
use super::flow::{Binding, Flow};
use super::vector::{CODE, Vector};

pub fn code(number: usize) -> Expr {
    Expr::number(Scalar::Ui32(number as u32))
}

impl Flow {
    /// Of a value that has been lowered.
    pub fn dictionary(&self, value: &Expr) -> Dictionary {
        match value.op() {
            Op::Column(column) => match &self.bindings[&column.id] {
                Binding::Stored { vector, .. } => vector.dictionary(),
                Binding::Coded { dictionary, .. } => dictionary.clone(),
                Binding::Computed(definition) => self.dictionary(definition),
                Binding::Row | Binding::Digits(_) => unreachable!("it is a number"),
            },
            Op::If => {
                let [then, otherwise] = [1, 2].map(|arm| self.dictionary(&value.operands()[arm]));
                if matches!(&then, Dictionary::Strings(strings) if strings.count() == 1) { otherwise } else { then }
            }
            Op::Literal(_) => Dictionary::default(),
            _ => self.dictionary(&value.operands()[0]),
        }
    }

    /// A value of `like`'s type from its code.
    pub fn decoded(&mut self, code: Expr, like: &Expr, dictionary: Dictionary) -> Expr {
        self.bind(&Column::new("decoded", like.ty()), Binding::Coded { code, dictionary })
    }

    /// A literal, in a dictionary of its own.
    pub fn coded_literal(&mut self, literal: &Expr, text: &str) -> Outcome<Expr> {
        let mut strings = Strings::default();
        let own = code(strings.intern(text)? as usize);
        Ok(self.decoded(own, literal, strings.into()))
    }

    /// Its codes as positions in a table. A missing value has 0.
    pub fn code_column(&mut self, value: &Expr) -> Column {
        match value.as_column() {
            Some(column) if matches!(self.bindings[&column.id], Binding::Stored { .. }) => column.clone(),
            _ => {
                let column = Column::new("code", CODE);
                self.bind(&column, Binding::Computed(value.cast(CODE).or_else(&code(0))));
                column
            }
        }
    }

    fn recoded(&mut self, value: &Expr, new_codes: &[u32]) -> Outcome<Expr> {
        if let Op::Column(column) = value.op()
            && let Binding::Coded { code: own, .. } = &self.bindings[&column.id]
            && let Some(Datum::Number(own)) = own.as_literal()
        {
            return Ok(code(new_codes[own.bits() as usize] as usize));
        }
        let via = self.code_column(value);
        let recoded = self.store(Vector::copy_of(CODE, new_codes)?, Some(&via)).expr();
        Ok(if self.may_be_null(value) { recoded.only_if(&value.is_null().negated()) } else { recoded })
    }

    /// The first code of each of its strings in `target`, or one that no string has there.
    pub fn codes_in(&mut self, value: &Expr, target: &Dictionary) -> Outcome<Expr> {
        let (own, strings) = (self.dictionary(value), target.strings());
        if own.is(target) {
            return strings.first_codes()?.map_or(Ok(value.cast(CODE)), |firsts| self.recoded(value, firsts));
        }
        let found = own.strings().iter().map(|text| Ok(strings.find(text)?.unwrap_or(strings.count() as u32)));
        values::memory::admit(own.strings().count(), 2 * size_of::<u32>())?;
        self.recoded(value, &found.collect::<Outcome<Vec<_>>>()?)
    }

    /// A value that has been lowered, as a number that is equal where it is. A code comes with its dictionary.
    pub fn identifying(&mut self, value: &Expr) -> Outcome<(Expr, Option<Dictionary>)> {
        let dictionary = value.ty().is_coded().then(|| self.dictionary(value));
        Ok((dictionary.as_ref().map_or(Ok(value.clone()), |own| self.codes_in(value, own))?, dictionary))
    }

    /// Codes that are equal where the values are.
    pub fn comparable_codes(&mut self, values: &[Expr]) -> Outcome<Vec<Expr>> {
        let dictionaries = values.iter().map(|value| self.dictionary(value));
        let largest = dictionaries.max_by_key(|own| own.strings().count()).expect("there are two");
        values.iter().map(|value| self.codes_in(value, &largest)).collect()
    }

    /// The same values, in one dictionary.
    pub fn in_one_dictionary(&mut self, values: &[Expr]) -> Outcome<Vec<Expr>> {
        let (merged, new_codes) =
            Dictionary::merged(&Vec::from_iter(values.iter().map(|value| self.dictionary(value))))?;
        if new_codes.iter().all(Option::is_none) {
            return Ok(values.to_vec());
        }
        let moved = |(value, new_codes): (&Expr, Option<Vec<u32>>)| {
            let code = new_codes.map_or(Ok(value.cast(CODE)), |new_codes| self.recoded(value, &new_codes))?;
            Ok(self.decoded(code, value, merged.clone()))
        };
        values.iter().zip(new_codes).map(moved).collect()
    }
}
