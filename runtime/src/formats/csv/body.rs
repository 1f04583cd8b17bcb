//! The records below the header, cut into pieces whose rows are counted.

use super::fields::Field;
use super::header::{self, Table};
use super::records::{Filling, Separator};
use super::sample::Sample;
use crate::formats::meta::Meta;
use crate::formats::text::{Fault, excerpt};
use crate::parallel;

pub struct Body<'a, 's> {
    pub separator: Separator,
    pub header: Option<&'s [Field<'a>]>,
    pub columns: usize,
    pub pieces: Vec<Piece<'a>>,
    /// Records that hold less are not rows.
    least: Filling,
    is_described: bool,
    /// A table without columns has no records, but a `.meta` file may give it rows.
    rows_without_columns: usize,
}

pub struct Piece<'a> {
    pub text: &'a [u8],
    /// Whether each of its lines is a row, and ends in a line feed alone.
    pub is_plain: bool,
    /// Its records, by their filling.
    counts: [usize; 3],
}

impl<'a, 's> Body<'a, 's> {
    /// The stated number of rows decides whether headings and empty records are data.
    pub fn described(sample: &'s Sample<'a>, meta: &Meta) -> Result<Self, Fault<'a>> {
        let below = |headings| Self { is_described: true, ..Self::below(sample, headings, meta.columns) };
        let headings = header::most_headings(sample, meta);
        let mut body = below(headings);
        let (found, mut fits) = (body.rows(), body.fit(meta));
        if !fits && headings > 0 {
            body = below(0);
            fits = body.fit(meta);
        }
        if !fits {
            below(headings).check_widths()?;
            let (plural, place) =
                (if found == 1 { "" } else { "s" }, if headings > 0 { " below its header" } else { "" });
            return Err(Fault::of_file(format!(
                "it has {found} row{plural}{place}, but its .meta file says {}",
                meta.rows
            )));
        }
        let labels = body.header.unwrap_or_default().iter().filter_map(|field| str::from_utf8(field.bytes).ok());
        meta.check_order(&labels.take(meta.columns).map(str::trim).collect::<Vec<_>>())?;
        body.checked()
    }

    pub fn undescribed(sample: &'s Sample<'a>, table: Table) -> Result<Self, Fault<'a>> {
        let body = Self::below(sample, table.headings, table.columns);
        if body.pieces.iter().any(|piece| piece.counts[Filling::Hollow as usize] > 0) {
            // Empty rows may set a title apart, and may follow the table.
            let (separator, is_below_title) = (body.separator, table.headings > 0 && body.header.is_none());
            let records = body.pieces.iter().flat_map(|piece| separator.records(piece.text));
            let is = |filling: Filling| move |record: &&[u8]| separator.filling(record) == filling;
            let mut records = records.skip_while(|record| is_below_title && !is(Filling::Filled)(record));
            if let Some(hollow) = records.find(is(Filling::Hollow))
                && records.any(|record| is(Filling::Filled)(&record))
            {
                let cause = "this row has only empty fields; delete it, or write nan for missing values";
                return Err(Fault::new(hollow, cause));
            }
        }
        body.checked()
    }

    fn below(sample: &'s Sample<'a>, headings: usize, columns: usize) -> Self {
        let (header, text) = sample.split(headings, columns);
        Self { header, ..Self::of_pieces(sample.separator, sample.separator.pieces(text), columns) }
    }

    pub fn of_pieces(separator: Separator, pieces: Vec<&'a [u8]>, columns: usize) -> Self {
        let pieces = parallel::map(pieces, |text| {
            let (mut counts, plain) = ([0; 3], separator.plain_records(text));
            match plain {
                Some(records) => counts[Filling::Filled as usize] = records,
                None => separator.records(text).for_each(|record| counts[separator.filling(record) as usize] += 1),
            }
            Piece { text, counts, is_plain: plain.is_some() }
        });
        Self {
            separator,
            header: None,
            columns,
            pieces,
            least: Filling::Filled,
            is_described: false,
            rows_without_columns: 0,
        }
    }

    fn fit(&mut self, meta: &Meta) -> bool {
        if meta.columns == 0 {
            self.rows_without_columns = meta.rows;
        }
        // Upstream writes a lone empty string as a blank line.
        let blank = (meta.columns == 1 && !meta.has_numbers()).then_some(Filling::Blank);
        [Filling::Filled, Filling::Hollow].into_iter().chain(blank).any(|least| {
            self.least = least;
            self.rows() == meta.rows
        })
    }

    /// Makes sure that the text is long enough for all cells, before they are allocated.
    fn checked(self) -> Result<Self, Fault<'a>> {
        let bytes: usize = self.pieces.iter().map(|piece| piece.text.len()).sum();
        if self.rows().saturating_mul(self.columns) > bytes + 1 {
            self.check_widths()?;
        }
        Ok(self)
    }

    fn check_widths(&self) -> Result<(), Fault<'a>> {
        let mut records = self.pieces.iter().flat_map(|piece| self.records(piece));
        records.try_for_each(|record| self.check_width(record))
    }

    /// Empty fields may follow the last column.
    pub fn check_width(&self, record: &'a [u8]) -> Result<(), Fault<'a>> {
        let (mut length, mut filled) = (0, 0);
        for field in self.separator.fields(record) {
            length += 1;
            filled = if field?.is_empty() { filled } else { length };
        }
        if (filled..=length).contains(&self.columns) {
            return Ok(());
        }
        let source = if self.is_described { "the .meta file says" } else { "the table has" };
        let count = if length < self.columns { length } else { filled };
        let plural = if count == 1 { "" } else { "s" };
        Err(Fault::new(
            record,
            format!("`{}` has {count} field{plural}, but {source} {}", excerpt(record), self.columns),
        ))
    }

    pub fn rows(&self) -> usize {
        self.pieces.iter().map(|piece| self.rows_in(piece)).sum::<usize>() + self.rows_without_columns
    }

    pub fn rows_in(&self, piece: &Piece) -> usize {
        piece.counts[self.least as usize..].iter().sum()
    }

    /// Those that are rows.
    pub fn records(&self, piece: &Piece<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (separator, least) = (self.separator, self.least);
        separator.records(piece.text).filter(move |record| separator.filling(record) >= least)
    }
}
