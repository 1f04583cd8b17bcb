//! The algebraic rules as strategy files call them: "multiply by one" is `multiplyByOne`.

use elevate::{Arguments, Domain, Failure, Fit, Signature, Word};

use super::{FAMILIES, applied, available, equated};
use crate::Options;
use crate::expression::Expr;

const ANY: &str = "anyRule";
const IS_CALL: &str = "isCall";

pub(super) struct Rules<'a>(pub Options<'a>);

pub fn signatures() -> Vec<Signature> {
    let rules = FAMILIES.iter().flat_map(|(.., rules)| *rules).map(|(name, _)| camel_case(name));
    let names = rules.chain(FAMILIES.iter().map(|family| family.0.into())).chain([ANY.into()]);
    names.map(|name| (name.into(), 0..=0)).chain([(IS_CALL.into(), 1..=1)]).collect()
}

impl<'a> Domain for Rules<'a> {
    type Term = Expr<'a>;

    fn apply(&self, name: &str, arguments: &mut Arguments<'_>, &term: &Expr<'a>) -> Result<Option<Expr<'a>>, Failure> {
        if name == IS_CALL {
            let wanted = arguments.word(0)?;
            let holds = term.as_call().is_some_and(|(builtin, _)| wanted == Word::Name(builtin.name.clone()));
            return holds.then_some(None).ok_or_else(|| arguments.refusal(Fit::Unwanted, "does not hold"));
        }
        let mut meant =
            available(self.0).filter(|(family, rule)| name == ANY || name == *family || name == camel_case(rule.0));
        let own = self.0.equations.iter().filter(|equation| name == ANY || name == equation.name);
        let equated = own.clone().find_map(|equation| Some((equation.name, equated(equation, term)?)));
        match equated.or_else(|| meant.find_map(|(_, rule)| Some((rule.0, applied(rule, term)?)))) {
            Some((rule, result)) => {
                arguments.trace_as(rule);
                Ok(Some(result))
            }
            None if own.count() > 0 || signatures().iter().any(|(known, _)| known == name) => {
                Err(arguments.refusal(Fit::OtherTerm, "does not apply"))
            }
            None => Err(arguments.invalid(format!("`{name}` is no algebraic rule"))),
        }
    }
}

fn camel_case(name: &str) -> String {
    let capitalised = |(number, word): (usize, &str)| {
        if number == 0 { word.to_owned() } else { word[..1].to_uppercase() + &word[1..] }
    };
    name.split(' ').enumerate().map(capitalised).collect()
}
