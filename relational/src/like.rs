//! The patterns of `LIKE`.

use memchr::memmem::Finder;

/// A pattern that is ready for many strings.
pub struct Like<'a> {
    pattern: &'a str,
    escape: Option<char>,
    /// The text before, between and after its wildcards.
    pieces: Vec<Finder<'static>>,
    /// Whether all its wildcards are `%`, so that finding each piece as early as possible decides.
    is_plain: bool,
}

impl<'a> Like<'a> {
    pub fn new(pattern: &'a str, escape: Option<char>) -> Self {
        let (mut symbols, mut pieces, mut is_plain) = (pattern.chars(), vec![String::new()], true);
        while let Some(symbol) = symbols.next() {
            let own =
                if Some(symbol) == escape { symbols.next() } else { Some(symbol).filter(|it| !"%_".contains(*it)) };
            match own {
                Some(own) => pieces.last_mut().expect("there is a first").push(own),
                None => {
                    is_plain &= symbol == '%' && Some(symbol) != escape;
                    pieces.push(String::new());
                }
            }
        }
        Self { pattern, escape, pieces: pieces.iter().map(|piece| Finder::new(piece).into_owned()).collect(), is_plain }
    }

    /// The longest text that every match contains.
    pub fn required(&self) -> &Finder<'static> {
        self.pieces.iter().max_by_key(|piece| piece.needle().len()).expect("there is a first")
    }

    pub fn matches(&self, text: &str) -> bool {
        let ([first, middle @ .., last], true) = (&self.pieces[..], self.is_plain) else {
            return is_like(text, self.pattern, self.escape);
        };
        // Not by `strip_prefix`: comparing with an empty slice can take the CPU a hundred cycles.
        let (bytes, [first, last]) = (text.as_bytes(), [first, last].map(Finder::needle));
        let has_ends = bytes.iter().zip(first).chain(bytes.iter().rev().zip(last.iter().rev())).all(|(a, b)| a == b);
        let inner = bytes
            .get(first.len()..)
            .filter(|_| has_ends)
            .and_then(|rest| rest.get(..rest.len().checked_sub(last.len())?));
        let after = |rest: &[u8], piece: &Finder| Some(piece.find(rest)? + piece.needle().len());
        inner.is_some_and(|inner| {
            middle.iter().try_fold(inner, |rest, piece| Some(&rest[after(rest, piece)?..])).is_some()
        })
    }
}

/// Only the latest `%` is ever retried, so no pattern takes more than the product of both lengths.
pub(crate) fn is_like(text: &str, pattern: &str, escape: Option<char>) -> bool {
    let (mut text, mut pattern, mut retry) = (text.chars(), pattern.chars(), None);
    loop {
        let fits = match pattern.next() {
            symbol @ Some(_) if symbol == escape => pattern.next().is_some_and(|own| text.next() == Some(own)),
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some(own) => text.next() == Some(own),
            None if text.as_str().is_empty() => return true,
            None => false,
        };
        if !fits {
            let Some((later, rest)) = &mut retry else { return false };
            if later.next().is_none() {
                return false;
            }
            (text, pattern) = (later.clone(), rest.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prepared_pattern_agrees_with_the_definition() {
        let spelt = |number: usize, symbols: &[char]| {
            let digits = std::iter::successors(Some(number), |rest| Some((rest.max(&1) - 1) / symbols.len()));
            String::from_iter(digits.take_while(|&rest| rest > 0).map(|rest| symbols[(rest - 1) % symbols.len()]))
        };
        for pattern in (0..4000).map(|number| spelt(number, &['a', 'ö', '%', '_', '!'])) {
            let like = Like::new(&pattern, Some('!'));
            for text in (0..121).map(|number| spelt(number, &['a', 'ö', '%'])) {
                assert_eq!(like.matches(&text), is_like(&text, &pattern, Some('!')), "{text} {pattern}");
                assert!(!like.matches(&text) || like.required().find(text.as_bytes()).is_some());
            }
        }
    }

    #[test]
    fn patterns_match_characters_and_honour_their_escape() {
        for (text, pattern) in [("", "%"), ("größe", "gr__e"), ("abcabd", "%ab_"), ("aXbXc", "a%X%c"), ("5%", "5!%")]
        {
            assert!(is_like(text, pattern, Some('!')), "{text} {pattern}");
        }
        for (text, pattern) in [("", "_"), ("abc", "ab"), ("Abc", "a%"), ("55", "5!%"), ("a!", "a!")] {
            assert!(!is_like(text, pattern, Some('!')), "{text} {pattern}");
        }
        assert!(!is_like(&"a".repeat(2000), &format!("{}b", "%a".repeat(500)), None));
    }
}
