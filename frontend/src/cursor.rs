//! A position in a file's tokens: what the recursive-descent parsers are written on.

use crate::ast::Name;
use crate::lexer::tokenize;
use crate::{Diagnostic, Source, Span, Token};

/// How deep statements and expressions may nest. It bounds the stack of everything that walks a tree.
pub const MAX_NESTING: usize = 256;

pub type Parsed<T> = Result<T, Diagnostic>;

pub struct Cursor<'a> {
    source: &'a Source,
    tokens: Vec<(Token, Span)>,
    position: usize,
    nesting: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source) -> Self {
        let mut tokens = tokenize(source.text());
        for (_, span) in &mut tokens {
            *span = Span::new(span.start + source.base(), span.end + source.base());
        }
        Self { source, tokens, position: 0, nesting: 0 }
    }

    pub fn peek(&self) -> Token {
        self.peek_at(0)
    }

    pub fn peek_at(&self, ahead: usize) -> Token {
        self.tokens.get(self.position + ahead).map_or(Token::End, |&(token, _)| token)
    }

    /// How far ahead the token is that follows the `]` for the `[` at `ahead`. Looks no further than the statement.
    pub(crate) fn past_brackets(&self, mut ahead: usize) -> Option<usize> {
        let mut depth = 0;
        loop {
            match self.peek_at(ahead) {
                Token::OpenBracket if depth < 2 * MAX_NESTING => depth += 1,
                Token::CloseBracket if depth <= 1 => return Some(ahead + 1),
                Token::CloseBracket => depth -= 1,
                Token::OpenBracket | Token::Semicolon | Token::End => return None,
                _ => {}
            }
            ahead += 1;
        }
    }

    /// Of the next token.
    pub fn span(&self) -> Span {
        self.tokens[self.position].1
    }

    /// Of the next token.
    pub fn text(&self) -> &'a str {
        &self.source.text()[self.source.range(self.span())]
    }

    /// From `start` to the last token taken.
    pub fn since(&self, start: Span) -> Span {
        start.to(self.tokens[self.position.saturating_sub(1)].1)
    }

    /// Whether a line ends between the last token taken and the next.
    pub(crate) fn starts_line(&self) -> bool {
        let gap =
            Span::new(self.tokens[self.position.saturating_sub(1)].1.end.min(self.span().start), self.span().start);
        self.source.text()[self.source.range(gap)].contains('\n')
    }

    pub fn at(&self, token: Token) -> bool {
        self.peek() == token
    }

    pub fn at_word(&self, word: &str) -> bool {
        self.at(Token::Name) && self.text() == word
    }

    /// Takes the next token, unless it is the end.
    pub fn advance(&mut self) -> Span {
        let span = self.span();
        self.position += usize::from(!self.at(Token::End));
        span
    }

    pub fn eat(&mut self, token: Token) -> bool {
        self.take(usize::from(self.at(token)))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.take(usize::from(self.at_word(word)))
    }

    /// Takes `token` twice with nothing between, as in `++`.
    pub fn eat_doubled(&mut self, token: Token) -> bool {
        let doubled = self.at(token)
            && self
                .tokens
                .get(self.position + 1)
                .is_some_and(|next| next.0 == token && next.1.start == self.span().end);
        self.take(2 * usize::from(doubled))
    }

    pub fn expect(&mut self, token: Token) -> Parsed<Span> {
        if self.at(token) { Ok(self.advance()) } else { Err(self.unexpected(token.description())) }
    }

    pub fn expect_word(&mut self, word: &str) -> Parsed<Span> {
        if self.at_word(word) { Ok(self.advance()) } else { Err(self.unexpected(&format!("`{word}`"))) }
    }

    pub fn name(&mut self) -> Parsed<Name> {
        Ok(Name { text: self.text().to_owned(), span: self.expect(Token::Name)? })
    }

    /// Items separated by commas, up to and including `close`. A comma may follow the last.
    pub fn list<T>(&mut self, close: Token, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(Token::Comma) && !self.at(close) {
                return Err(self.unexpected(&format!("`,` or {}", close.description())));
            }
        }
        Ok(items)
    }

    /// Parses one level deeper, within [`MAX_NESTING`].
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting == MAX_NESTING {
            return Err(too_deep(self.span()));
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
        let message = match self.peek() {
            Token::UnclosedComment => "this comment is never closed by `*/`".to_owned(),
            Token::UnclosedText => "this string is never closed by `\"`".to_owned(),
            Token::Stray if self.text() == "'" => {
                "unexpected character `'`; a string stands in double quotes".to_owned()
            }
            Token::Stray if self.text() == "\\" => "unexpected character `\\`".to_owned(),
            Token::Stray => format!("unexpected character `{}`", self.text().escape_debug()),
            found @ (Token::End | Token::Text) => format!("expected {expected}, found {}", found.description()),
            _ => format!("expected {expected}, found `{:.60}`", self.text()),
        };
        Diagnostic::new(self.span(), message)
    }

    fn take(&mut self, count: usize) -> bool {
        self.position = (self.position + count).min(self.tokens.len() - 1);
        count > 0
    }
}

pub(crate) fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("this is nested more than {MAX_NESTING} levels deep"))
        .with_help("each operator of a chain counts as a level; split it into smaller parts")
}
