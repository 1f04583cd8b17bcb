//! Finding the table in the first lines: what titles stand above it, its separator, and whether it has a header.

use std::sync::Arc;

use ir::ColumnType;

use super::fields::{Field, Spelling};
use super::records::{Filling, NO_SEPARATOR, Records};
use super::source::Source;
use crate::meta::Meta;
use crate::text::{MAX_RECORD_BYTES, excerpt};
use crate::{Columns, Problem, ReadOptions, text};

const SAMPLED_BYTES: usize = 1 << 16;
const SAMPLED_LINES: usize = 64;
const MAX_TITLES: usize = 32;
/// More lines than this above an empty one are a table of their own.
const MAX_TITLES_LIKE_ROWS: usize = 5;

#[derive(Default)]
pub struct Layout {
    pub separator: u8,
    pub width: usize,
    /// Where the titles start, then the table's first record, and then its second: the byte and the line of each.
    pub starts: [(usize, u64); 3],
    /// Under a `.meta` file this is only what the first record looks like, until the rows are counted.
    pub has_header: bool,
    /// Whether an option says so.
    pub is_header_stated: bool,
    pub quotes_everything: bool,
    pub doubts: Vec<Problem>,
    first: Vec<Field<'static>>,
    first_text: String,
}

/// A line of the sample that holds something.
struct Line<'a> {
    onwards: &'a [u8],
    number: u64,
    follows_gap: bool,
}

/// The records from one line on, under one separator.
struct Reading<'a> {
    separator: u8,
    records: Vec<Vec<Field<'a>>>,
    /// The text after the first, and the line that it starts in.
    below: (&'a [u8], u64),
}

struct Sample<'a> {
    lines: Vec<Line<'a>>,
    separators: Vec<u8>,
    /// If something states it.
    width: Option<usize>,
    spelling: Spelling<'a>,
    meta: Option<&'a Meta>,
    is_matrix: bool,
}

/// The number of fields up to the last that is not empty.
pub fn filled(fields: &[Field]) -> usize {
    fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
}

/// Empty fields may follow the last column.
pub fn has_width(fields: &[Field], width: usize) -> bool {
    (filled(fields)..=fields.len()).contains(&width)
}

impl Line<'_> {
    fn text(&self) -> &[u8] {
        text::split_line(self.onwards).0
    }

    fn doubt(&self, reading: &str) -> Problem {
        Problem::at(self.number, format!("`{}` {reading}", excerpt(self.text())))
    }
}

impl<'a> Reading<'a> {
    fn new(line: &Line<'a>, separator: u8) -> Result<Self, Problem> {
        let mut reader = Records::new(line.onwards, separator, line.number);
        reader.advance()?;
        let (mut records, below) = (vec![reader.fields.clone()], (reader.rest, reader.line));
        // A fault is found again when the whole file is read, unless it only comes from the sample's end.
        while let Some(filling) = reader.advance().ok().flatten().filter(|_| records.len() < SAMPLED_LINES) {
            records.extend((filling == Filling::Filled).then(|| reader.fields.clone()));
        }
        Ok(Self { separator, records, below })
    }

    fn first(&self) -> &[Field<'a>] {
        &self.records[0]
    }

    fn width(&self) -> usize {
        let alike = self.records.iter().filter(|record| record.len() == self.first().len());
        alike.map(|record| filled(record)).fold(1, usize::max)
    }
}

impl<'a> Sample<'a> {
    /// The separators that split this line, and most below it, into equally many fields. The likeliest is first.
    fn readings(&self, line: usize) -> Vec<Reading<'a>> {
        let is_consistent = |reading: &Reading| {
            let width = self.width.unwrap_or_else(|| reading.width());
            let fitting = reading.records[1..].iter().filter(|record| has_width(record, width)).count();
            reading.first().len() > 1 && has_width(reading.first(), width) && 2 * fitting + 1 >= reading.records.len()
        };
        let all = self.separators.iter().filter_map(|&separator| Reading::new(&self.lines[line], separator).ok());
        let mut readings: Vec<_> = all.filter(is_consistent).collect();
        let separators = Vec::from_iter(readings.iter().map(|reading| reading.separator));
        readings.sort_by_cached_key(|reading| match self.meta {
            Some(meta) => (reading.records.iter().filter(|record| !self.is_typed(record, meta)).count(), 0, 0),
            // A bar often joins the values of one field.
            None => (
                usize::from(reading.separator == b'|' && !self.is_matrix),
                self.unsplit(reading, &separators),
                !reading.first().len(),
            ),
        });
        readings
    }

    /// The words of the first record that hold another of `separators`.
    fn unsplit(&self, reading: &Reading, separators: &[u8]) -> usize {
        let holds_one = |field: &&Field| !field.is_quoted && field.bytes.iter().any(|byte| separators.contains(byte));
        reading.first().iter().filter(holds_one).filter(|field| !self.spelling.is_number(field)).count()
    }

    /// If no separator fits the lines below, the one that splits this line most shows where they do not.
    fn reading(&self, line: usize) -> Result<Reading<'a>, Problem> {
        let is_whole = self.width == Some(1) && self.meta.is_none_or(|meta| meta.type_of(0) == ColumnType::Text);
        if let Some(reading) = self.readings(line).into_iter().next().filter(|_| !is_whole) {
            return Ok(reading);
        }
        let all = self.separators.iter().map(|&separator| Reading::new(&self.lines[line], separator));
        let most = all.rev().max_by_key(|reading| reading.as_ref().map_or(0, |reading| reading.first().len()));
        match most.expect("there are separators") {
            Ok(reading) if reading.first().len() > 1 && self.width != Some(1) => Ok(reading),
            Ok(reading) if self.separators.len() == 1 && self.width != Some(1) => Ok(reading),
            _ => Reading::new(&self.lines[line], NO_SEPARATOR),
        }
    }

    fn is_typed(&self, record: &[Field], meta: &Meta) -> bool {
        let is_value = |(column, field)| {
            meta.type_of(column) == ColumnType::Text || self.spelling.value(field, meta.type_of(column)).is_ok()
        };
        record.iter().take(meta.columns).enumerate().all(is_value)
    }

    fn has_stated_labels(&self, record: &[Field]) -> bool {
        let Some(meta) = self.meta.filter(|meta| filled(record) == meta.columns) else { return false };
        let sorted = |mut labels: Vec<Vec<u8>>| {
            labels.sort_unstable();
            labels
        };
        let label = |column| meta.label(column).map_or_else(|| format!("col_{column}"), str::to_owned);
        sorted((0..meta.columns).map(|column| label(column).as_bytes().trim_ascii().to_ascii_lowercase()).collect())
            == sorted(record[..meta.columns].iter().map(|field| field.trimmed().to_ascii_lowercase()).collect())
    }

    fn has_word(&self, record: &[Field]) -> bool {
        record.iter().any(|field| self.spelling.is_word(field))
    }

    fn has_number(&self, record: &[Field]) -> bool {
        record.iter().any(|field| self.spelling.is_number(field))
    }

    /// Whether each line from this one on is a single number, and some have a decimal comma.
    fn are_decimal_commas(&self, from: usize) -> bool {
        let (mut lines, spelling) = (self.lines[from..].iter(), Spelling { decimal: Some(b','), ..self.spelling });
        let is_number = |line: &Line| spelling.is_number(&Field { bytes: line.text().into(), is_quoted: false });
        lines.clone().all(is_number) && lines.any(|line| line.text().contains(&b','))
    }

    /// How many lines are titles. They start with words, and a header or an empty line follows them.
    fn titles(&self) -> usize {
        let starts_with_word =
            |line: usize| self.reading(line).is_ok_and(|reading| self.spelling.is_word(&reading.first()[0]));
        if self.reading(0).is_ok_and(|reading| self.has_stated_labels(reading.first())) {
            return 0;
        }
        let is_one_line = |line: usize| self.reading(line).is_ok_and(|own| own.below.1 == self.lines[line].number + 1);
        let most = (self.lines.len() - 1).min(MAX_TITLES);
        let last = (0..most).find(|&line| !starts_with_word(line) || !is_one_line(line)).unwrap_or(most);
        let is_row =
            |line: usize| self.readings(line).first().is_some_and(|own| filled(own.first()) > 1 || own.width() == 1);
        let first_row = (0..=last).find(|&line| is_row(line)).filter(|&line| line > 0);
        let is_table = |&line: &usize| {
            let are_single = || (0..line).all(|title| self.reading(title).is_ok_and(|own| filled(own.first()) == 1));
            let is_stated = self.width.is_some() || self.separators.len() == 1;
            self.lines[line].follows_gap
                || self.lines[..line].iter().all(|title| title.onwards.starts_with(b"#"))
                || self
                    .reading(line)
                    .is_ok_and(|own| self.spelling.is_word(&own.first()[0]) && !self.has_number(own.first()))
                || self.reading(line).is_ok_and(|own| {
                    self.has_word(own.first()) && own.records.get(1).is_some_and(|next| !self.has_word(next))
                })
                || are_single() && (is_stated || self.is_matrix && !self.are_decimal_commas(line))
        };
        let heads_numbers = |line: usize| {
            self.reading(line).is_ok_and(|own| {
                own.first()[..own.width().min(own.first().len())].iter().all(|field| self.spelling.is_word(field))
                    && own.records.get(1).is_some_and(|next| self.has_number(next))
            })
        };
        // Titles may also have as many fields as the table, or stand above a single column.
        let is_set_apart = |&line: &usize| self.lines[line].follows_gap && heads_numbers(line);
        let comments = self.lines[..most].iter().take_while(|line| line.onwards.starts_with(b"#")).count();
        let found = (1..=last.min(MAX_TITLES_LIKE_ROWS)).find(is_set_apart).max(first_row.filter(is_table));
        found.max(Some(comments).filter(|&line| heads_numbers(line))).unwrap_or(0)
    }

    /// Whether the lines above `table` cannot be its rows: comments, or single words that stand apart from a wider table.
    fn are_plain_titles(&self, table: usize) -> bool {
        let Ok(reading) = self.reading(table) else { return false };
        let stands_apart = table == 1 || self.lines[table].follows_gap;
        let is_word = |own: Reading| filled(own.first()) == 1 && (stands_apart || own.first().len() == 1);
        self.lines[..table].iter().all(|title| {
            title.onwards.starts_with(b"#")
                || reading.width() > 1 && Reading::new(title, reading.separator).is_ok_and(is_word)
        })
    }

    /// Whether a line above `table` has its width.
    fn may_be_rows(&self, table: usize) -> bool {
        let Ok(reading) = self.reading(table) else { return false };
        let fits = |own: Reading| has_width(own.first(), reading.width());
        self.lines[..table].iter().any(|title| Reading::new(title, reading.separator).is_ok_and(fits))
    }

    /// Whether it is `,0,1,2`, as pandas writes the header of an array.
    fn is_default_header(record: &[Field]) -> bool {
        let is_own = |(position, field): (usize, &Field)| field.trimmed() == position.to_string().as_bytes();
        matches!(record, [index, labels @ ..] if index.is_empty() && !labels.is_empty() && labels.iter().enumerate().all(is_own))
    }

    /// What is open about the separator of the table that starts in this line.
    fn doubt_about_separator(&self, line: usize, reading: &Reading, has_header: bool) -> Option<Problem> {
        let (others, first_row) = (self.readings(line), line + usize::from(has_header));
        let name = |separator: u8| format!(r#"sep="{}""#, [separator].escape_ascii());
        if self.width.is_some() || self.separators.len() == 1 || first_row >= self.lines.len() {
            return None;
        } else if self.spelling.decimal.is_none()
            && (!has_header || reading.width() == 1)
            && self.are_decimal_commas(first_row)
        {
            let reading = if reading.width() == 1 { "one" } else { "two" };
            let doubt = format!(
                r#"may be two numbers or one with a decimal comma, and was read as {reading}; sep="," or decimal="," settles it"#
            );
            return self.lines[first_row..]
                .iter()
                .find(|line| line.text().contains(&b','))
                .map(|line| line.doubt(&doubt));
        } else if reading.separator == NO_SEPARATOR {
            let below = self.readings(first_row).into_iter().find(|own| {
                self.unsplit(
                    &Reading::new(&self.lines[first_row], NO_SEPARATOR).ok().expect("it has one field"),
                    &[own.separator],
                ) > 0
            })?;
            let doubt = format!(
                "may be a title, but was read as the header of a single column; {} or columns=1 settles it",
                name(below.separator)
            );
            return Some(self.lines[line].doubt(&doubt));
        }
        let is_open = |other: &&Reading| reading.separator == b'|' || self.unsplit(reading, &[other.separator]) > 0;
        let other = others.get(1).filter(is_open)?;
        Some(self.lines[line].doubt(&format!(
            "was split as by {}, but {} would fit too",
            name(reading.separator),
            name(other.separator)
        )))
    }

    /// What is open about the first record, as far as that shows without the columns' types.
    fn doubt_about_header(&self, line: usize, reading: &Reading, has_header: bool) -> Option<Problem> {
        let (first, line) = (&reading.first()[..filled(reading.first())], &self.lines[line]);
        if !has_header {
            // As pandas labels the columns of an array, or as years are.
            let whole = first.iter().map(|field| str::from_utf8(field.trimmed()).ok()?.parse::<u16>().ok());
            let whole = whole.collect::<Option<Vec<_>>>()?;
            let counts_up = whole.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(1));
            let has_fractions = reading.records.get(1)?.iter().any(|field| field.bytes.contains(&b'.'));
            let are_years = whole.is_sorted_by(|a, b| a < b) && whole.iter().all(|year| (1800..2200).contains(year));
            let is_run = counts_up && (are_years || whole.first() == Some(&0)) && (whole.len() > 1 || has_fractions)
                || has_fractions && whole.len() > 1 && (are_years || counts_up && whole[0] == 1);
            return is_run
                .then(|| line.doubt("may be a header, but was read as a row; header=true or header=false settles it"));
        }
        let is_label = |field: &Field| {
            field.is_empty()
                || self.spelling.is_word(field)
                    && !matches!(field.trimmed(), [b'0'..=b'9' | b'-' | b'$', ..] | [b'#', .., b'!' | b'?'])
        };
        match first {
            _ if !self.is_matrix => None,
            [index, ..] if index.is_empty() => Some(line.doubt("has no label for its first column, which may only number the rows, but was read with the others; `columns` chooses those to read")),
            _ if first.iter().all(is_label) => None,
            _ => Some(line.doubt("may be a row with a faulty number, but was skipped as the header; header=true or header=false settles it")),
        }
    }
}

impl Layout {
    pub fn find(source: &Source, options: &ReadOptions, meta: Option<&Meta>, is_matrix: bool) -> Result<Self, Problem> {
        let (mut window, mut length) = (source.window(0)?, SAMPLED_BYTES);
        text::check_not_packed(window.fill(length)?)?;
        let has_records = |text: &[u8]| {
            super::records::pieces(text, b',', false).len() > 3 || {
                let mut records = Records::new(text, b',', 1);
                (0..4).all(|_| matches!(records.advance(), Ok(Some(_))))
            }
        };
        while !window.is_last
            && length < MAX_RECORD_BYTES
            && !has_records(after_lines(window.text(), options.skip.unwrap_or(0)))
        {
            length *= 4;
            window.fill(length)?;
        }
        let all = window.text();
        let all =
            if window.is_last { all } else { &all[..memchr::memrchr2(b'\n', b'\r', all).map_or(0, |end| end + 1)] };
        // Excel's way to state the separator.
        let stated =
            if let [b's', b'e', b'p', b'=', separator] = text::split_line(all).0 { Some(*separator) } else { None };
        let skipped = options.skip.unwrap_or(0).max(stated.is_some().into());
        let text = after_lines(all, skipped);
        let separators = options.separator.or(stated).map_or_else(|| b",\t;|".to_vec(), |stated| vec![stated]);
        let separators = Vec::from_iter(
            separators.iter().copied().filter(|&own| separators.len() == 1 || Some(own) != options.decimal),
        );
        let width =
            if let Columns::Count(count) = options.columns { Some(count) } else { meta.map(|meta| meta.columns) };
        let (origin, spelling) = ((all.len() - text.len(), 1 + skipped as u64), Spelling::of(options));
        let sample = Sample { lines: lines(text, origin.1), separators, width, spelling, meta, is_matrix };
        if sample.lines.is_empty() {
            let width = meta.map(|meta| meta.columns).ok_or_else(|| Problem::new("it holds no row"))?;
            return Ok(Self { separator: sample.separators[0], width, starts: [origin; 3], ..Self::default() });
        }
        let titles = if options.skip.is_some() { 0 } else { sample.titles() };
        // One who speaks of the header means the first line that could be it.
        let are_plain = sample.are_plain_titles(titles);
        let titles = if options.header.is_some() && !are_plain && sample.may_be_rows(titles) { 0 } else { titles };
        let (reading, line) = (sample.reading(titles)?, &sample.lines[titles]);
        let looks_like_header = match meta {
            Some(meta) => {
                sample.has_stated_labels(reading.first())
                    || sample.has_word(reading.first()) && !sample.is_typed(reading.first(), meta)
            }
            None => sample.has_word(reading.first()) || Sample::is_default_header(reading.first()),
        };
        let has_header = options.header.unwrap_or(looks_like_header);
        let mut doubts = Vec::from_iter(sample.doubt_about_separator(titles, &reading, has_header));
        if meta.is_none() && options.header.is_none() {
            doubts.extend(sample.doubt_about_header(titles, &reading, has_header));
        }
        if meta.is_none() && options.header != Some(true) && titles > 0 {
            let is_sure = are_plain
                && (line.follows_gap
                    || sample.lines[0].onwards.starts_with(b"#") && !has_header
                    || reading.records.get(1).is_some_and(|next| has_header && sample.has_number(next)));
            let (start, above) = (line.number, line.number - 1);
            let doubt = format!(
                "was skipped as a title, since the table seems to start in line {start}; skip={above} confirms that, and skip=0 keeps it"
            );
            doubts.extend((!is_sure).then(|| sample.lines[0].doubt(&doubt)));
        }
        let is_quoted_number = |field: &Field| field.is_quoted && spelling.is_number(field);
        let rows = &reading.records[usize::from(has_header)..];
        let owned = |field: &Field| Field { bytes: field.bytes.to_vec().into(), is_quoted: field.is_quoted };
        // Empty rows above a table without titles or a header are its own.
        let first = if titles == 0 && !has_header && meta.is_none() {
            origin
        } else {
            (all.len() - line.onwards.len(), line.number)
        };
        Ok(Self {
            separator: reading.separator,
            width: width.unwrap_or_else(|| reading.width()),
            starts: [origin, first, (all.len() - reading.below.0.len(), reading.below.1)],
            has_header,
            is_header_stated: options.header.is_some(),
            quotes_everything: rows.iter().flatten().all(|field| field.is_quoted)
                && rows.iter().flatten().any(is_quoted_number),
            doubts,
            first: reading.first().iter().map(owned).collect(),
            first_text: excerpt(line.text()),
        })
    }

    /// Those of the header, if it has one.
    pub fn labels(&self) -> Result<Vec<Arc<str>>, Problem> {
        let label = |field: &Field| {
            field.string().map(|label| label.trim().into()).map_err(|why| Problem::at(self.starts[1].1, why))
        };
        self.first.iter().take(if self.has_header { self.width } else { 0 }).map(label).collect()
    }

    pub fn doubt(&self, reading: &str) -> Problem {
        Problem::at(self.starts[1].1, format!("`{}` {reading}", self.first_text))
    }

    /// A header that would also be a row of the columns with these positions and types is ambiguous.
    pub fn doubt_about_labels(&self, columns: &[(usize, ColumnType)], spelling: &Spelling) -> Option<Problem> {
        let fits = |&(position, ty): &(usize, ColumnType)| {
            let value = |field| {
                spelling.value(field, if ty.is_integer() && ty != ColumnType::Bool { ColumnType::F64 } else { ty })
            };
            ty == ColumnType::Text || self.first.get(position).is_some_and(|field| value(field).is_ok())
        };
        let reading =
            "may be a row like the others, but was read as the header; header=true or header=false settles it";
        (self.has_header && columns.iter().all(fits)).then(|| self.doubt(reading))
    }
}

fn after_lines(text: &[u8], count: usize) -> &[u8] {
    (0..count.min(text.len())).fold(text, |text, _| text::split_line(text).1)
}

/// The first that hold more than separators and spaces.
fn lines(mut text: &[u8], first_number: u64) -> Vec<Line<'_>> {
    let (mut lines, mut follows_gap) = (Vec::new(), false);
    for number in first_number.. {
        if text.is_empty() || lines.len() == SAMPLED_LINES {
            break;
        }
        let (line, rest) = text::split_line(text);
        let mut symbols = line.iter().filter(|&&byte| byte != b' ');
        let is_void =
            symbols.next().is_none_or(|first| b",;\t|".contains(first) && symbols.all(|later| later == first));
        lines.extend((!is_void).then_some(Line { onwards: text, number, follows_gap }));
        (text, follows_gap) = (rest, is_void);
    }
    lines
}
