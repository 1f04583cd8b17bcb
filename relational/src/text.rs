//! The operations on a string's characters.

use std::cell::RefCell;
use std::sync::Arc;

use mdh::Scalar;
use regex::Regex;

use crate::Datum;
use crate::like::is_like;

/// The first operand is the string. Positions count characters, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TextOp {
    /// With a pattern.
    Like {
        escape: Option<char>,
    },
    Upper,
    Lower,
    /// Gives each character one case, whatever stands beside it.
    Fold,
    /// Without the characters of a second string at these ends.
    Trim {
        start: bool,
        end: bool,
    },
    /// To a length, with the characters of a second string. The length comes last.
    Pad {
        at_start: bool,
    },
    Length,
    Reverse,
    Concat,
    /// With a position, and perhaps a count.
    Substring,
    /// Where a second string first occurs in it, or 0.
    Position,
    EndsWith,
    /// Each occurrence of a second string by a third.
    Replace,
    /// With a separator and the number of a part. A negative one counts from the end.
    SplitPart,
    /// Whether a regular expression matches anywhere in it.
    Search,
    /// With a regular expression and the number of a group.
    Capture,
    /// With a regular expression, and a replacement in which `\1` is the first group.
    Substitute {
        is_global: bool,
    },
}

impl TextOp {
    /// As its second operand.
    pub fn has_regex(self) -> bool {
        matches!(self, Self::Search | Self::Capture | Self::Substitute { .. })
    }

    /// No operand is missing.
    pub(crate) fn apply(self, operands: &[Datum]) -> Result<Datum, String> {
        let string = |text: &str| Datum::Text(text.into());
        let truth = |holds: bool| Datum::Number(Scalar::Ui8(holds.into()));
        let count = |count: usize| Datum::Number(Scalar::Si64(count as i64));
        let text = |at: usize| if let Datum::Text(text) = &operands[at] { text } else { unreachable!("it was typed") };
        let number = |at: usize| if let Some(Datum::Number(it)) = operands.get(at) { Some(it.to_i128()) } else { None };
        let own = text(0);
        Ok(match self {
            Self::Like { escape } => truth(is_like(own, text(1), escape)),
            Self::Upper => string(&own.to_uppercase()),
            Self::Lower => string(&own.to_lowercase()),
            Self::Fold => string(&String::from_iter(own.chars().map(folded))),
            Self::Trim { start, end } => string(
                own.trim_start_matches(|it| start && text(1).contains(it))
                    .trim_end_matches(|it| end && text(1).contains(it)),
            ),
            Self::Pad { at_start } => string(&padded(own, text(1), number(2).unwrap_or(0), at_start)?),
            Self::Length => count(own.chars().count()),
            Self::Reverse => string(&String::from_iter(own.chars().rev())),
            Self::Concat => string(&[&**own, text(1)].concat()),
            Self::Substring => string(substring(own, number(1).unwrap_or(1), number(2))),
            Self::Position => count(own.find(&**text(1)).map_or(0, |at| own[..at].chars().count() + 1)),
            Self::EndsWith => truth(own.ends_with(&**text(1))),
            Self::Replace if text(1).is_empty() => operands[0].clone(),
            Self::Replace => string(&own.replace(&**text(1), text(2))),
            Self::SplitPart => {
                let parts =
                    Vec::from_iter(own.split(&**text(1)).filter(|part| !text(1).is_empty() || !part.is_empty()));
                let at = number(2).map(|at| if at < 0 { at + parts.len() as i128 } else { at - 1 });
                string(at.and_then(|at| parts.get(usize::try_from(at).ok()?)).unwrap_or(&""))
            }
            Self::Search => with_regex(text(1), |regex| truth(regex.is_match(own)))?,
            Self::Capture => with_regex(text(1), |regex| {
                let group = || regex.captures(own)?.get(number(2)?.try_into().ok()?);
                string(group().map_or("", |group| group.as_str()))
            })?,
            Self::Substitute { is_global } => with_regex(text(1), |regex| {
                string(
                    &regex.replacen(own, usize::from(!is_global), |groups: &regex::Captures| filled(text(2), groups)),
                )
            })?,
        })
    }
}

/// Each thread keeps its latest, since a pattern seldom changes from row to row.
pub(crate) fn with_regex<T>(pattern: &Arc<str>, work: impl FnOnce(&Regex) -> T) -> Result<T, String> {
    thread_local!(static LATEST: RefCell<Option<Regex>> = const { RefCell::new(None) });
    LATEST.with_borrow_mut(|latest| {
        let known = latest.take().filter(|regex| regex.as_str() == &**pattern);
        let regex = known.map_or_else(|| Regex::new(pattern), Ok).map_err(|why| {
            let why = why.to_string();
            let cause = why.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("`{pattern:.60}` is no regular expression: {cause}")
        })?;
        Ok(work(latest.insert(regex)))
    })
}

fn filled(replacement: &str, groups: &regex::Captures) -> String {
    let (mut symbols, mut text) = (replacement.chars(), String::new());
    while let Some(symbol) = symbols.next() {
        let escaped = (symbol == '\\').then(|| symbols.next()).flatten();
        match escaped.and_then(|digit| digit.to_digit(10)) {
            Some(group) => text.extend(groups.get(group as usize).map(|group| group.as_str())),
            None => text.push(escaped.unwrap_or(symbol)),
        }
    }
    text
}

/// A longer text is cut.
fn padded(text: &str, filler: &str, length: i128, at_start: bool) -> Result<String, String> {
    const MAX_LENGTH: i128 = 1 << 20;
    if length > MAX_LENGTH {
        return Err(format!("a string can be padded to at most {MAX_LENGTH} characters, not {length}"));
    }
    let kept = substring(text, 1, Some(length.max(0)));
    let filler = String::from_iter(filler.chars().cycle().take(length.max(0) as usize - kept.chars().count()));
    Ok(if at_start { filler + kept } else { [kept, &filler].concat() })
}

/// A negative start counts from the end, and a negative count goes backwards.
fn substring(text: &str, start: i128, count: Option<i128>) -> &str {
    let length = text.chars().count() as i128;
    let first = if start < 0 { length + start } else { start - 1 };
    let other = count.map_or(length.max(first), |count| first + count);
    let offset =
        |position: i128| text.char_indices().nth(position.clamp(0, length) as usize).map_or(text.len(), |(at, _)| at);
    &text[offset(first.min(other))..offset(first.max(other))]
}

/// By way of the capital, so that both forms of a small sigma agree.
fn folded(symbol: char) -> char {
    let capital = symbol.to_uppercase().next().filter(|_| symbol.to_uppercase().len() == 1).unwrap_or(symbol);
    capital.to_lowercase().next().unwrap_or(capital)
}
