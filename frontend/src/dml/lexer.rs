//! The tokens of DML, and its comments, which a conversion keeps.

use logos::Logos;

use crate::{Source, Span, Token};

#[derive(Logos)]
#[logos(skip r"[ \t\n\f]+")]
enum Lexeme {
    // A name has dots, as in `as.scalar`, and a namespace, as in `affine::forward`.
    #[regex("[A-Za-z][A-Za-z0-9_.]*(::[A-Za-z][A-Za-z0-9_.]*)?", |_| Token::Name)]
    #[regex(r"\$[A-Za-z0-9][A-Za-z0-9_]*", |_| Token::Argument)]
    #[regex(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?[Ll]?", |_| Token::Number)]
    #[regex(r#""([^"\\]|\\(.|\n))*""#, |_| Token::Text)]
    #[regex(r"'([^'\\]|\\(.|\n))*'", |_| Token::Text)]
    #[regex(r"[-+*/^!&|<>=()\[\]{},;:.]|%\*%|%/%|%%|&&|\|\||[<>=!+]=|<-", |_| Token::Symbol)]
    Code(Token),
    #[regex(r"#[^\n]*", allow_greedy = true)]
    #[token("/*", rest_of_comment)]
    Comment,
}

fn rest_of_comment(lexer: &mut logos::Lexer<Lexeme>) -> bool {
    lexer.remainder().find("*/").map(|length| lexer.bump(length + 2)).is_some()
}

/// The tokens, of which the last is [`Token::End`], and the comments.
pub fn tokenize(source: &Source) -> (Vec<(Token, Span)>, Vec<Span>) {
    let (text, mut tokens, mut comments) = (source.text(), Vec::new(), Vec::new());
    for (lexeme, range) in Lexeme::lexer(text).spanned() {
        match lexeme {
            Ok(Lexeme::Code(token)) => tokens.push((token, source.span(range))),
            Ok(Lexeme::Comment) => comments.push(source.span(range)),
            Err(()) => {
                // The `/` of an unclosed comment must not pass for a division.
                let length = if text[range.start..].starts_with("/*") { 2 } else { 1 };
                tokens.push((Token::Stray, source.span(range.start..text.ceil_char_boundary(range.start + length))));
                break;
            }
        }
    }
    let end = text.trim_end().len();
    tokens.push((Token::End, source.span(end..end)));
    (tokens, comments)
}

/// As [`crate::lexer::unexpected`].
pub fn unexpected(found: Token, text: &str, expected: &str) -> String {
    match (found, text) {
        (Token::Stray, "\"" | "'") => "this string is never closed".into(),
        (Token::Stray, "/*") => "this comment is never closed by `*/`".into(),
        (Token::Stray, _) => format!("unexpected character `{}`", text.escape_debug()),
        (Token::End, _) => format!("expected {expected}, found the end of the file"),
        _ => format!("expected {expected}, found `{text:.60}`"),
    }
}
