//! The text that a macro stands for.

/// Arguments may be macros that repeat their own.
const MAX_BYTES: usize = 1 << 16;

pub struct Macro {
    /// `None` for one that is used without parentheses.
    pub parameters: Option<Vec<String>>,
    pub value: String,
}

pub fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

impl Macro {
    pub fn expansion(&self, arguments: &[&str]) -> Result<String, String> {
        let parameters = self.parameters.as_deref().unwrap_or_default();
        if parameters.len() != arguments.len() {
            return Err(format!("this macro takes {} arguments, and is given {}", parameters.len(), arguments.len()));
        }
        let mut text = String::new();
        for pasted in self.value.split("##") {
            for piece in pasted.trim().split_inclusive(|letter| !is_in_name(letter)) {
                let (word, rest) = piece.split_at(piece.find(|letter| !is_in_name(letter)).unwrap_or(piece.len()));
                // A space keeps `-` and `-1` two tokens.
                let space =
                    if text.ends_with(['-', '+']) && !word.is_empty() && parameters.iter().any(|own| own == word) {
                        " "
                    } else {
                        ""
                    };
                text.extend([
                    space,
                    parameters.iter().position(|own| own == word).map_or(word, |at| arguments[at]),
                    rest,
                ]);
                if text.len() > MAX_BYTES {
                    return Err(format!("a macro may stand for at most {MAX_BYTES} bytes"));
                }
            }
        }
        Ok(text)
    }
}

/// Whether a line of `text` defines or undefines one.
pub fn are_changed_by(text: &str) -> bool {
    let directives = text.lines().filter_map(|line| line.trim_start().strip_prefix('#'));
    directives.map(str::trim_start).any(|rest| rest.starts_with("define") || rest.starts_with("undef"))
}
