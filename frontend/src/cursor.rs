//! A position in a file's tokens: what the recursive-descent parsers are written on.

use crate::ast::Name;
use crate::{Diagnostic, Source, Span, Token, lexer};

/// How deep statements and expressions may nest. It bounds the stack of everything that walks a tree.
pub const MAX_NESTING: usize = 256;

/// The text of [`Token::End`].
pub const END: &str = "";

pub type Parsed<T> = Result<T, Diagnostic>;

/// What a language refuses, and in which words.
pub struct Language {
    pub max_nesting: usize,
    pub nesting_help: Option<&'static str>,
    /// As [`lexer::unexpected`].
    pub unexpected: fn(Token, &str, &str) -> String,
}

const DAPHNE: Language = Language {
    max_nesting: MAX_NESTING,
    nesting_help: Some("each operator of a chain counts as a level; split it into smaller parts"),
    unexpected: lexer::unexpected,
};

/// A keyword or a symbol is asked for by its text, and any other token by its kind.
pub struct Cursor<'a> {
    source: &'a Source,
    language: Language,
    tokens: Vec<(Token, Span)>,
    position: usize,
    nesting: usize,
}

impl<'a> Cursor<'a> {
    /// For a script, a kernel file or a strategy.
    pub fn new(source: &'a Source) -> Self {
        Self::of_tokens(source, DAPHNE, lexer::tokenize(source))
    }

    /// The last of the `tokens` is [`Token::End`].
    pub fn of_tokens(source: &'a Source, language: Language, tokens: Vec<(Token, Span)>) -> Self {
        Self { source, language, tokens, position: 0, nesting: 0 }
    }

    pub fn peek(&self) -> Token {
        self.peek_at(0)
    }

    pub fn peek_at(&self, ahead: usize) -> Token {
        self.tokens.get(self.position + ahead).map_or(Token::End, |&(token, _)| token)
    }

    /// Of the next token.
    pub fn text(&self) -> &'a str {
        self.text_at(0)
    }

    pub fn text_at(&self, ahead: usize) -> &'a str {
        self.tokens.get(self.position + ahead).map_or(END, |&(_, span)| self.source.excerpt(span))
    }

    /// How far ahead the token is that follows the `]` for the `[` at `ahead`. Looks no further than the statement.
    pub fn past_brackets(&self, mut ahead: usize) -> Option<usize> {
        let mut depth = 0;
        loop {
            match self.text_at(ahead) {
                "[" if depth < 2 * MAX_NESTING => depth += 1,
                "]" if depth <= 1 => return Some(ahead + 1),
                "]" => depth -= 1,
                "[" | ";" | END => return None,
                _ => {}
            }
            ahead += 1;
        }
    }

    /// Of the next token.
    pub fn span(&self) -> Span {
        self.tokens[self.position].1
    }

    /// Of the last token taken.
    pub fn previous(&self) -> Span {
        self.tokens[self.position.saturating_sub(1)].1
    }

    /// From `start` to the last token taken.
    pub fn since(&self, start: Span) -> Span {
        start.to(self.previous())
    }

    /// Whether a line ends between the last token taken and the next.
    pub fn starts_line(&self) -> bool {
        self.source.between(self.previous().end, self.span().start).contains('\n')
    }

    /// `↦` is another way to write `->`.
    pub fn at(&self, text: &str) -> bool {
        self.text() == text || text == "->" && self.text() == "↦"
    }

    /// Takes the next token, unless it is the end.
    pub fn advance(&mut self) -> Span {
        let span = self.span();
        self.position += usize::from(self.peek() != Token::End);
        span
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.at(text).then(|| self.advance()).is_some()
    }

    /// Takes `symbol` twice with nothing between, as in `++`.
    pub fn eat_doubled(&mut self, symbol: &str) -> bool {
        let is_doubled =
            self.at(symbol) && self.text_at(1) == symbol && self.tokens[self.position + 1].1.start == self.span().end;
        self.position += 2 * usize::from(is_doubled);
        is_doubled
    }

    pub fn expect(&mut self, text: &str) -> Parsed<Span> {
        if self.at(text) { Ok(self.advance()) } else { Err(self.unexpected(&format!("`{text}`"))) }
    }

    /// A token of this kind, which a message calls `description`.
    pub fn take(&mut self, kind: Token, description: &str) -> Parsed<Name> {
        if self.peek() != kind {
            return Err(self.unexpected(description));
        }
        Ok(Name { text: self.text().into(), span: self.advance() })
    }

    pub fn name(&mut self) -> Parsed<Name> {
        self.take(Token::Name, "a name")
    }

    /// Takes a name and the `symbol` after it, as in `axis=`, if both come next.
    pub fn label(&mut self, symbol: &str) -> Option<Name> {
        self.attempt(|cursor| cursor.name().ok().filter(|_| cursor.eat(symbol)))
    }

    /// Items separated by commas, up to and including `close`. A comma may follow the last.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.at(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// One or more, with commas between.
    pub fn separated<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Parses one level deeper, within the language's limit.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting == self.language.max_nesting {
            return Err(self.too_deep());
        }
        self.nesting += 1;
        let result = parse(self);
        self.nesting -= 1;
        result
    }

    /// Goes back to where it was if `parse` gives nothing.
    pub fn attempt<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.position;
        let result = parse(self);
        if result.is_none() {
            self.position = start;
        }
        result
    }

    /// Says that the next token is not the `expected` one.
    pub fn unexpected(&self, expected: &str) -> Diagnostic {
        Diagnostic::new(self.span(), (self.language.unexpected)(self.peek(), self.text(), expected))
    }

    pub fn too_deep(&self) -> Diagnostic {
        let message = format!("this is nested more than {} levels deep", self.language.max_nesting);
        Diagnostic { help: self.language.nesting_help.map(String::from), ..Diagnostic::new(self.span(), message) }
    }
}
