//! The tokens of scripts and kernel files.

use logos::{FilterResult, Lexer, Logos};

use crate::{Source, Span};

/// Keywords are names: what they mean is each parser's business. `++` is two adjacent symbols.
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\n\f]+")]
#[logos(skip(r"(#|//)[^\n]*", allow_greedy = true))]
pub enum Token {
    #[regex("[A-Za-z_][A-Za-z0-9_]*")]
    Name,
    /// Anything that starts like a number, so that a malformed one is reported whole.
    #[regex(r"[0-9][0-9_']*(\.[0-9_']*)?([eE][+-])?[A-Za-z0-9_]*")]
    Number,
    #[regex(r#""([^"\\]|\\(.|\n))*""#)]
    Text,
    #[regex(r"[-+*/%^@!<>=|()\[\]{},;:.$?]|[<>=!:]=|::|->|&&|\|\||↦|∘")]
    Symbol,
    /// `+=` and its kin.
    #[regex(r"[-+*/%^@]=")]
    Update,
    /// DML's `$name` or `$1`.
    Argument,
    #[token("/*", skip_comment)]
    UnclosedComment,
    #[token("\"")]
    UnclosedText,
    /// A character that starts no token.
    Stray,
    End,
}

fn skip_comment(lexer: &mut Lexer<Token>) -> FilterResult<(), ()> {
    match lexer.remainder().find("*/") {
        Some(length) => {
            lexer.bump(length + 2);
            FilterResult::Skip
        }
        None => FilterResult::Emit(()),
    }
}

/// The last token is [`Token::End`], placed just after the one before it.
pub fn tokenize(source: &Source) -> Vec<(Token, Span)> {
    let (text, mut tokens) = (source.text(), Vec::new());
    for (token, range) in Token::lexer(text).spanned() {
        let token = match token {
            Ok(token) => token,
            Err(()) if text[range.start..].starts_with('"') => Token::UnclosedText,
            Err(()) => Token::Stray,
        };
        let unclosed = matches!(token, Token::UnclosedComment | Token::UnclosedText);
        let end = if token == Token::UnclosedText { range.start + 1 } else { text.ceil_char_boundary(range.end) };
        tokens.push((token, source.span(range.start..end)));
        if unclosed {
            break;
        }
    }
    let end = tokens.last().map_or(source.base(), |(_, span)| span.end);
    tokens.push((Token::End, Span::new(end, end)));
    tokens
}

/// Says that `found`, which is spelt `text`, is not the `expected` token.
pub fn unexpected(found: Token, text: &str, expected: &str) -> String {
    match (found, text) {
        (Token::UnclosedComment, _) => "this comment is never closed by `*/`".into(),
        (Token::UnclosedText, _) => "this string is never closed by `\"`".into(),
        (Token::Stray, "'") => "unexpected character `'`; a string stands in double quotes".into(),
        (Token::Stray, "\\") => "unexpected character `\\`".into(),
        (Token::Stray, _) => format!("unexpected character `{}`", text.escape_debug()),
        (Token::End, _) => format!("expected {expected}, found the end of the file"),
        (Token::Text, _) => format!("expected {expected}, found a string"),
        _ => format!("expected {expected}, found `{text:.60}`"),
    }
}
