//! DaphneDSL as it is being written. Unicode's noncharacters mark where each piece comes from, and where a line may break.

use std::ops::Range;

use super::types::Type;
use crate::Span;

const OPEN: char = '\u{fdd0}';
const START: char = '\u{fdd1}';
const CLOSE: char = '\u{fdd2}';
/// A space, or the end of a line.
pub const GAP: char = '\u{fdd3}';
pub const MARKS: [char; 4] = [OPEN, START, CLOSE, GAP];
pub const INDENT: &str = "    ";
const WIDTH: usize = 120;

/// How tightly an expression holds together, in DaphneDSL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Conditional,
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Remainder,
    Power,
    MatrixProduct,
    Unary,
    Primary,
}

/// An expression.
#[derive(Clone)]
pub struct Term {
    pub code: String,
    pub level: Level,
    pub ty: Type,
    /// Whether it is 1 or 0 in some other value type than its own. See [`Self::settled`].
    pub is_loose: bool,
    /// If it is a literal.
    pub integer: Option<i64>,
    /// If it is a string that is known before the run.
    pub text: Option<String>,
}

/// Finished text, with the DML that its parts come from.
pub struct Mapped {
    pub text: String,
    /// Inner ones come before those around them.
    origins: Vec<(Range<usize>, Span)>,
}

impl Term {
    pub fn new(code: impl Into<String>, level: Level, ty: Type) -> Self {
        Self { code: code.into(), level, ty, is_loose: false, integer: None, text: None }
    }

    pub fn atom(code: impl Into<String>, ty: Type) -> Self {
        Self::new(code, Level::Primary, ty)
    }

    pub fn mistaken() -> Self {
        Self::atom("0", Type::Mistaken)
    }

    pub fn of_integer(value: i64) -> Self {
        let level = if value < 0 { Level::Unary } else { Level::Primary };
        Self { integer: Some(value), ..Self::new(value.to_string(), level, Type::Int) }
    }

    pub fn of_text(text: &str) -> Self {
        let escaped = [("\\", "\\\\"), ("\"", "\\\""), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t")];
        let code = escaped.iter().fold(text.to_owned(), |code, (plain, escape)| code.replace(plain, escape));
        Self { text: Some(text.into()), ..Self::atom(format!("\"{code}\""), Type::Text) }
    }

    pub fn call(function: &str, arguments: impl IntoIterator<Item = Self>, ty: Type) -> Self {
        Self::atom(format!("{function}({})", commas(arguments.into_iter().map(|it| it.settled().code))), ty)
    }

    /// In parentheses, unless it has at least this `level`.
    pub fn at(&self, level: Level) -> String {
        if self.level < level { format!("({})", self.code) } else { self.code.clone() }
    }

    /// With the value type that DML gives a comparison or a logical operation.
    pub fn settled(self) -> Self {
        let cast = if self.ty == Type::Bool { "as.bool" } else { "as.f64" };
        if self.is_loose { Self::atom(format!("{cast}({})", self.code), self.ty) } else { self }
    }

    /// As DML's casts convert it, also to another kind.
    pub fn cast(self, to: Type) -> Self {
        let plain = |this: Self| Self { is_loose: false, ..this };
        let function = match (self.ty, to) {
            (from, _) if from == to || from == Type::Mistaken => return self.settled(),
            (Type::Int, Type::Double) if let Some(value) = self.integer => {
                return Self::new(format!("{value}.0"), self.level, to);
            }
            (_, Type::Matrix) => "as.matrix<f64>",
            (_, Type::Frame) => return Self::call("dml.asFrame", [self], to),
            (_, Type::List) => return Self::call("createList", [self], to),
            (Type::Matrix, _) => return Self::call("as.scalar", [self], Type::Double).cast(to),
            (Type::Frame | Type::List, _) => return Self::call("as.scalar", [self], Type::Scalar).cast(to),
            (_, Type::Int) => "as.si64",
            (_, Type::Double) => "as.f64",
            (Type::Text | Type::Scalar, Type::Bool) => "dml.asBoolean",
            (_, Type::Bool) => "as.bool",
            (_, Type::Text) => return Self { text: self.text.clone(), ..Self::call("dml.text", [self], to) },
            _ => return self.settled(),
        };
        Self::call(function, [plain(self)], to)
    }

    /// A matrix as it is, and a scalar as a float.
    pub fn floating(self) -> Self {
        if self.ty == Type::Matrix { self.settled() } else { self.cast(Type::Double) }
    }

    #[must_use]
    pub fn from(self, span: Span) -> Self {
        Self { code: marked(&self.code, span), ..self }
    }
}

pub fn marked(code: &str, span: Span) -> String {
    format!("{OPEN}{} {}{START}{code}{CLOSE}", span.start, span.end)
}

pub fn commas(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_owned())).join(&format!(",{GAP}"))
}

impl Mapped {
    /// Takes the marks out, and breaks long lines.
    pub fn of(code: &str) -> Self {
        let (mut text, mut origins, mut open) = (String::new(), Vec::new(), Vec::new());
        for line in code.split_inclusive('\n') {
            let (mut rest, indent) = (line, line.len() - line.trim_start_matches(' ').len());
            while let Some((plain, marked)) = rest.find(MARKS).map(|at| rest.split_at(at)) {
                text += plain;
                rest = &marked[OPEN.len_utf8()..];
                match marked.chars().next() {
                    Some(OPEN) => {
                        let (span, inner) = rest.split_once(START).expect("a mark is whole");
                        let mut ends = span.split(' ').map(|end| end.parse().expect("it was a number"));
                        open.push((text.len(), Span::new(ends.next().unwrap_or(0), ends.next().unwrap_or(0))));
                        rest = inner;
                    }
                    Some(CLOSE) => origins.extend(open.pop().map(|(start, span)| (start..text.len(), span))),
                    _ if text.len() - text.rfind('\n').map_or(0, |at| at + 1) + piece(rest) < WIDTH => text.push(' '),
                    _ => text += &format!("\n{}{INDENT}{INDENT}", " ".repeat(indent)),
                }
            }
            text += rest;
        }
        Self { text, origins }
    }

    /// The innermost DML whose code holds `place`.
    pub fn origin(&self, place: Range<usize>) -> Option<Span> {
        let later = &self.origins[self.origins.partition_point(|(code, _)| code.end < place.end)..];
        later.iter().find(|(code, _)| code.start <= place.start).map(|&(_, span)| span)
    }
}

/// How wide the code up to the next gap is, without a comment that follows it.
fn piece(code: &str) -> usize {
    let code = code.split(GAP).next().and_then(|code| code.split("  #").next()).unwrap_or_default();
    code.split(OPEN).map(|part| part.rsplit(START).next().unwrap_or_default().replace(CLOSE, "").len()).sum()
}
