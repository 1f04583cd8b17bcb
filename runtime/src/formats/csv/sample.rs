//! The first records of a file, and the separator that makes the most sense of them.

use ir::ValueType;

use super::fields::Field;
use super::records::{Filling, Separator};
use crate::formats::meta::Meta;
use crate::formats::text;

const MAX_ROWS: usize = 64;
/// Long rows are no titles, so fewer of them are enough.
const MAX_BYTES: usize = 1 << 16;
const MIN_ROWS: usize = 3;
/// Commas come last, since they may be decimal commas beside any other separator.
const SEPARATORS: [u8; 4] = *b";\t|,";

pub struct Sample<'a> {
    pub separator: Separator,
    pub text: &'a [u8],
    /// The first records that are neither blank nor hollow.
    pub rows: Vec<Row<'a>>,
}

pub struct Row<'a> {
    pub record: &'a [u8],
    pub fields: Vec<Field<'a>>,
    /// The text from this record on, and from the next.
    pub onwards: &'a [u8],
    pub below: &'a [u8],
}

impl Row<'_> {
    /// The number of fields up to the last that is not empty.
    pub fn filled(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }
}

impl<'a> Sample<'a> {
    pub fn take(text: &'a [u8], meta: Option<&Meta>) -> Self {
        // Excel's way to state it.
        if let ([b's', b'e', b'p', b'=', separator], rest) = text::split_line(text)
            && SEPARATORS.contains(separator)
        {
            return Self::with(Separator(*separator), rest);
        }
        let [semicolon, tab, bar, comma] = SEPARATORS.map(|separator| Self::with(Separator(separator), text));
        // Of equally good ones, the last is taken.
        let best = match meta {
            Some(meta) => [bar, tab, semicolon, comma].into_iter().max_by_key(|sample| sample.rows_that_fit(meta)),
            None => [comma, bar, tab, semicolon].into_iter().max_by_key(Self::plausibility),
        };
        best.expect("there are candidates")
    }

    fn with(separator: Separator, text: &'a [u8]) -> Self {
        let (mut rows, mut onwards) = (Vec::new(), text);
        let wanted = |rest: &[u8]| if text.len() - rest.len() < MAX_BYTES { MAX_ROWS } else { MIN_ROWS };
        while !onwards.is_empty() && rows.len() < wanted(onwards) {
            let (record, below) = separator.split_record(onwards);
            if separator.filling(record) == Filling::Filled {
                // If this is the file's separator, the fault is found again when the record is parsed.
                let whole = || vec![Field { bytes: record, is_quoted: false }];
                let fields = separator.fields(record).collect::<Result<_, _>>().unwrap_or_else(|_| whole());
                rows.push(Row { record, fields, onwards, below });
            }
            onwards = below;
        }
        Self { separator, text, rows }
    }

    /// The header among so many rows of headings, if one is, and the text below them.
    pub fn split(&self, headings: usize, columns: usize) -> (Option<&[Field<'a>]>, &'a [u8]) {
        let last = self.rows[..headings].last();
        let header = last.filter(|row| row.filled() > 1 || row.filled() == columns);
        (header.map(|row| &row.fields[..]), last.map_or(self.text, |row| row.below))
    }

    /// The most common number of fields. Titles come first, so a later row decides a tie.
    pub fn usual_length(&self) -> usize {
        let lengths = || self.rows.iter().map(|row| row.fields.len());
        lengths().max_by_key(|&length| lengths().filter(|&own| own == length).count()).unwrap_or(0)
    }

    fn rows_that_fit(&self, meta: &Meta) -> (usize, usize) {
        let is_as_wide = |row: &&Row| (row.filled()..=row.fields.len()).contains(&meta.columns);
        let is_typed = |row: &&Row| {
            let mut fields = row.fields[..meta.columns].iter().enumerate();
            fields.all(|(column, field)| meta.type_of(column) == ValueType::Text || !field.is_word())
        };
        let wide = || self.rows.iter().filter(is_as_wide);
        // Any separator that does not occur makes one column.
        let splits = meta.columns > 1 || meta.has_numbers() || self.separator.0 == b',';
        if splits { (wide().filter(is_typed).count(), wide().count()) } else { (0, 0) }
    }

    /// A separator should give nearly all rows one length, and leave as much as possible of them as numbers.
    fn plausibility(&self) -> (bool, usize, usize) {
        let length = self.usual_length();
        if length < 2 {
            return (false, 0, usize::from(self.separator.0 == b','));
        }
        let usual = || self.rows.iter().filter(|row| row.fields.len() == length);
        let below_titles = self.rows.iter().skip_while(|row| row.fields.len() != length).count();
        let numbers = usual().flat_map(|row| &row.fields).filter(|field| field.is_number());
        let digits = numbers.map(|field| field.bytes.trim_ascii().len()).sum();
        (usual().count() * 4 >= below_titles * 3, digits, usual().count() + 1)
    }
}
