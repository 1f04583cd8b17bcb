//! The tokens of DML. Comments are among them, as a conversion keeps them.

use logos::Logos;

use crate::{Source, Span};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\n\f]+")]
pub enum Token {
    /// With dots, as in `as.scalar`, and with a namespace, as in `affine::forward`.
    #[regex("[A-Za-z][A-Za-z0-9_.]*(::[A-Za-z][A-Za-z0-9_.]*)?")]
    Name,
    #[regex(r"\$[A-Za-z0-9][A-Za-z0-9_]*")]
    Argument,
    #[regex(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?[Ll]?")]
    Number,
    #[regex(r#""([^"\\]|\\(.|\n))*""#)]
    #[regex(r"'([^'\\]|\\(.|\n))*'")]
    Text,
    #[regex(r"#[^\n]*", allow_greedy = true)]
    #[token("/*", rest_of_comment)]
    Comment,
    #[regex(r"[-+*/^!&|<>=()\[\]{},;:.]|%\*%|%/%|%%|&&|\|\||[<>=!+]=|<-")]
    Symbol,
    Stray,
    End,
}

fn rest_of_comment(lexer: &mut logos::Lexer<Token>) -> bool {
    lexer.remainder().find("*/").map(|length| lexer.bump(length + 2)).is_some()
}

/// The last token is [`Token::End`].
pub fn tokenize(source: &Source) -> Vec<(Token, Span)> {
    let (text, mut tokens) = (source.text(), Vec::new());
    let span = |start: usize, end: usize| Span::new(source.base() + start as u32, source.base() + end as u32);
    for (token, range) in Token::lexer(text).spanned() {
        let Ok(token) = token else {
            tokens.push((Token::Stray, span(range.start, text.ceil_char_boundary(range.start + 1))));
            break;
        };
        tokens.push((token, span(range.start, range.end)));
    }
    let end = text.trim_end().len();
    tokens.push((Token::End, span(end, end)));
    tokens
}
