//! The tokens of scripts and kernel files.

use logos::{FilterResult, Lexer, Logos};

use crate::Span;

/// Keywords are names: what they mean is each parser's business. `++` is two adjacent [`Token::Plus`].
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
    #[token("(")]
    OpenParen,
    #[token(")")]
    CloseParen,
    #[token("[")]
    OpenBracket,
    #[token("]")]
    CloseBracket,
    #[token("{")]
    OpenBrace,
    #[token("}")]
    CloseBrace,
    #[token(",")]
    Comma,
    #[token(";")]
    Semicolon,
    #[token(":")]
    Colon,
    #[token("::")]
    DoubleColon,
    #[token(".")]
    Dot,
    #[token("$")]
    Dollar,
    #[token("?")]
    Question,
    #[token("=")]
    Assign,
    /// `+=` and its kin.
    #[regex(r"[-+*/%^@]=")]
    Update,
    #[token("!")]
    Not,
    #[token(":=")]
    Define,
    #[token("->")]
    #[token("↦")]
    Arrow,
    #[token("∘")]
    Compose,
    #[token("|")]
    Bar,
    #[token("+")]
    Plus,
    #[token("-")]
    Minus,
    #[token("*")]
    Star,
    #[token("/")]
    Slash,
    #[token("%")]
    Percent,
    #[token("^")]
    Caret,
    #[token("@")]
    At,
    #[token("==")]
    Equal,
    #[token("!=")]
    NotEqual,
    #[token("<")]
    Less,
    #[token("<=")]
    LessEqual,
    #[token(">")]
    Greater,
    #[token(">=")]
    GreaterEqual,
    #[token("&&")]
    And,
    #[token("||")]
    Or,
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
pub fn tokenize(text: &str) -> Vec<(Token, Span)> {
    let mut tokens = Vec::new();
    for (token, range) in Token::lexer(text).spanned() {
        let token = match token {
            Ok(token) => token,
            Err(()) if text[range.start..].starts_with('"') => Token::UnclosedText,
            Err(()) => Token::Stray,
        };
        let unclosed = matches!(token, Token::UnclosedComment | Token::UnclosedText);
        let end = if token == Token::UnclosedText { range.start + 1 } else { text.ceil_char_boundary(range.end) };
        tokens.push((token, Span::new(range.start as u32, end as u32)));
        if unclosed {
            break;
        }
    }
    let end = tokens.last().map_or(0, |(_, span)| span.end);
    tokens.push((Token::End, Span::new(end, end)));
    tokens
}

impl Token {
    /// How a message refers to it when it is missing.
    pub fn description(self) -> &'static str {
        match self {
            Self::Name => "a name",
            Self::Number => "a number",
            Self::Text | Self::UnclosedText => "a string",
            Self::OpenParen => "`(`",
            Self::CloseParen => "`)`",
            Self::OpenBracket => "`[`",
            Self::CloseBracket => "`]`",
            Self::OpenBrace => "`{`",
            Self::CloseBrace => "`}`",
            Self::Comma => "`,`",
            Self::Semicolon => "`;`",
            Self::Colon => "`:`",
            Self::DoubleColon => "`::`",
            Self::Dot => "`.`",
            Self::Dollar => "`$`",
            Self::Question => "`?`",
            Self::Assign => "`=`",
            Self::Update => "`+=`",
            Self::Not => "`!`",
            Self::Define => "`:=`",
            Self::Arrow => "`->`",
            Self::Compose => "`∘`",
            Self::Bar => "`|`",
            Self::Plus => "`+`",
            Self::Minus => "`-`",
            Self::Star => "`*`",
            Self::Slash => "`/`",
            Self::Percent => "`%`",
            Self::Caret => "`^`",
            Self::At => "`@`",
            Self::Equal => "`==`",
            Self::NotEqual => "`!=`",
            Self::Less => "`<`",
            Self::LessEqual => "`<=`",
            Self::Greater => "`>`",
            Self::GreaterEqual => "`>=`",
            Self::And => "`&&`",
            Self::Or => "`||`",
            Self::UnclosedComment => "a comment",
            Self::Stray => "a character",
            Self::End => "the end of the file",
        }
    }
}
