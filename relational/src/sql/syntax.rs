//! The parser's dialect, and the places and spellings of what it has parsed.

use std::ops::Range;

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{self, Spanned};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::{Bound, Mistake};

const MAX_BYTES: usize = 1 << 20;
/// Of tokens that may each make a tree one level deeper.
const MAX_OPERATORS: usize = 10_000;
const MAX_NESTING: usize = 200;

#[derive(Debug)]
struct Daphne;

impl Dialect for Daphne {
    fn is_identifier_start(&self, symbol: char) -> bool {
        symbol.is_alphabetic() || symbol == '_'
    }

    fn is_identifier_part(&self, symbol: char) -> bool {
        symbol.is_alphanumeric() || symbol == '_'
    }

    fn is_delimited_identifier_start(&self, symbol: char) -> bool {
        symbol == '`' || symbol == '"'
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_limit_comma(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn supports_cte_materialization(&self) -> bool {
        true
    }

    fn supports_order_by_all(&self) -> bool {
        true
    }

    fn supports_select_wildcard_exclude(&self) -> bool {
        true
    }

    /// `GROUP BY` takes `*` and `t.*`.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<ast::Expr, ParserError>> {
        match parser.peek_tokens_ref::<3>().map(|token| &token.token) {
            [Token::Mul, ..] => Some(Ok(ast::Expr::Wildcard(AttachedToken(parser.next_token())))),
            [Token::Word(_), Token::Period, Token::Mul] => Some(parser.parse_identifier().map(|table| {
                parser.next_token();
                ast::Expr::QualifiedWildcard(vec![table].into(), AttachedToken(parser.next_token()))
            })),
            _ => None,
        }
    }
}

pub struct Parsed<'a> {
    text: &'a str,
    /// Without spaces and comments.
    tokens: Vec<TokenWithSpan>,
    /// For each line, where each of its characters starts.
    offsets: Vec<Vec<usize>>,
}

impl<'a> Parsed<'a> {
    pub fn new(text: &'a str) -> Bound<(Self, Box<ast::Query>)> {
        if text.len() > MAX_BYTES {
            return Err(Mistake { message: "a query may be at most 1 MiB long".into(), place: 0..0 });
        }
        let mut parsed = Self { text, tokens: Vec::new(), offsets: vec![Vec::new()] };
        for (offset, symbol) in text.char_indices() {
            parsed.offsets.last_mut().expect("there is a first line").push(offset);
            parsed.offsets.extend((symbol == '\n').then(Vec::new));
        }
        let tokens = Tokenizer::new(&Daphne, text).tokenize_with_location();
        let tokens =
            tokens.map_err(|error| parsed.at(Span::new(error.location, error.location), lower(&error.message)))?;
        parsed.tokens.extend(tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))));
        // These are common labels, and are keywords only before a literal.
        for at in 0..parsed.tokens.len() {
            let next = parsed.tokens.get(at + 1).map(|next| &next.token);
            if !matches!(next, Some(Token::Number(..) | Token::SingleQuotedString(_) | Token::LParen))
                && let Token::Word(word) = &mut parsed.tokens[at].token
                && matches!(word.keyword, Keyword::TOP | Keyword::INTERVAL)
            {
                word.keyword = Keyword::NoKeyword;
            }
        }
        let tree = parsed.parse()?;
        Ok((parsed, tree))
    }

    fn parse(&self) -> Bound<Box<ast::Query>> {
        let is_operand =
            |token: &Token| matches!(token, Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma);
        if let Some(excess) = self.tokens.iter().filter(|token| !is_operand(&token.token)).nth(MAX_OPERATORS) {
            return Err(self.at(excess.span, format!("a query may have at most {MAX_OPERATORS} words and operators")));
        }
        if let Some(TokenWithSpan { token: Token::Word(first), span }) = self.tokens.first()
            && !matches!(first.keyword, Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::NoKeyword)
        {
            return Err(self.at(
                *span,
                format!("{} is not supported: a query starts with SELECT or WITH", first.value.to_uppercase()),
            ));
        }
        // Among the arguments, the parser would take `IGNORE NULLS` to be about the last if that is a call.
        let mut tokens = self.tokens.clone();
        for at in 0..tokens.len().saturating_sub(2) {
            if let [Token::Word(first), Token::Word(second), Token::RParen] =
                [0, 1, 2].map(|step| &tokens[at + step].token)
                && matches!((first.keyword, second.keyword), (Keyword::IGNORE | Keyword::RESPECT, Keyword::NULLS))
            {
                tokens[at..at + 3].rotate_right(1);
            }
        }
        let mut parser = Parser::new(&Daphne).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
        let tree = parser.parse_query().map_err(|error| self.misparsed(&error, parser.get_current_token().span))?;
        let is_closed = parser.consume_token(&Token::SemiColon);
        match parser.peek_token() {
            TokenWithSpan { token: Token::EOF, .. } => Ok(tree),
            next if is_closed => Err(self.at(next.span, "`sql` takes one query at a time")),
            next => Err(self.at(next.span, format!("expected the end of the query, found `{}`", next.token))),
        }
    }

    /// The parser gives a place only as the end of its message.
    fn misparsed(&self, error: &ParserError, current: Span) -> Mistake {
        let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
            return self.at(current, format!("a query may nest at most {MAX_NESTING} levels deep"));
        };
        let located = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            let start = Location::new(line.parse().ok()?, column.parse().ok()?);
            Some((message, self.tokens.iter().find(|token| token.span.start == start)?.span))
        });
        let (message, span) = located.unwrap_or((message, self.tokens.last().map_or(current, |last| last.span)));
        self.at(
            span,
            lower(&message.replace("Expected:", "expected").replace("found:", "found").replace("EOF", "the end")),
        )
    }

    pub fn words(&self) -> Vec<String> {
        let word = |token: &TokenWithSpan| match &token.token {
            Token::Word(word) => Some(word.value.clone()),
            Token::SingleQuotedString(text) => Some(text.clone()),
            _ => None,
        };
        self.tokens.iter().filter_map(word).collect()
    }

    fn bytes(&self, span: Span) -> Range<usize> {
        let offset = |Location { line, column }: Location| {
            let line = self.offsets.get((line as usize).checked_sub(1)?)?;
            Some(line.get((column as usize).checked_sub(1)?).copied().unwrap_or(self.text.len()))
        };
        offset(span.start).zip(offset(span.end)).map_or(0..self.text.len(), |(start, end)| start..end.max(start))
    }

    pub fn at(&self, span: Span, message: impl Into<String>) -> Mistake {
        Mistake { message: message.into(), place: self.bytes(span) }
    }

    pub fn about(&self, part: &impl Spanned, message: impl Into<String>) -> Mistake {
        self.at(part.span(), message)
    }

    /// `name` starts with the keyword that is pointed at: the first such from `part` on.
    pub fn refusal(&self, name: &str, part: &impl Spanned) -> Mistake {
        let (keyword, span) = (name.split(' ').next().unwrap_or(name), part.span());
        let is_keyword = |token: &&TokenWithSpan| matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword));
        let mut uses = self.tokens.iter().filter(is_keyword);
        let found = uses.clone().find(|token| token.span.start >= span.start).or_else(|| uses.next_back());
        self.at(found.map_or(span, |token| token.span), format!("{name} is not supported"))
    }

    /// Refuses the first of the named clauses that is there.
    pub fn refuse_any(&self, clauses: &[(&str, bool)], part: &impl Spanned) -> Bound<()> {
        clauses.iter().find(|(_, is_there)| *is_there).map_or(Ok(()), |(name, _)| Err(self.refusal(name, part)))
    }

    /// The text of each item of a select list, without its spaces.
    pub fn spellings(&self, select: &ast::Select) -> Vec<String> {
        use Keyword::{
            ALL, DISTINCT, EXCEPT, FETCH, FROM, GROUP, HAVING, INTERSECT, LIMIT, OFFSET, ORDER, QUALIFY, UNION, WHERE,
            WINDOW,
        };
        let keyword =
            |at: usize| if let Token::Word(word) = &self.tokens[at].token { word.keyword } else { Keyword::NoKeyword };
        let first = self.tokens.partition_point(|token| token.span.start <= select.select_token.0.span.start);
        let (mut items, mut depth) = (vec![String::new()], 0);
        for (at, token) in self.tokens.iter().enumerate().skip(first) {
            let is_name =
                matches!(self.tokens[at - 1].token, Token::Period) || matches!(keyword(at - 1), Keyword::AS | DISTINCT);
            let ends =
                matches!(
                    keyword(at),
                    FROM | WHERE
                        | GROUP
                        | HAVING
                        | ORDER
                        | LIMIT
                        | OFFSET
                        | FETCH
                        | UNION
                        | INTERSECT
                        | EXCEPT
                        | QUALIFY
                        | WINDOW
                ) && self.tokens.get(at + 1).is_some_and(|next| keyword(at) != GROUP || next.token != Token::LParen);
            match token.token {
                Token::RParen | Token::SemiColon if depth == 0 => break,
                _ if depth == 0 && ends && !is_name => break,
                _ if at == first && matches!(keyword(at), DISTINCT | ALL) => continue,
                Token::Comma if depth == 0 => {
                    items.push(String::new());
                    continue;
                }
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                _ => {}
            }
            items.last_mut().expect("there is a first").push_str(&self.text[self.bytes(token.span)]);
        }
        items
    }
}

fn lower(message: &str) -> String {
    let mut symbols = message.chars();
    symbols.next().into_iter().flat_map(char::to_lowercase).chain(symbols).collect()
}
