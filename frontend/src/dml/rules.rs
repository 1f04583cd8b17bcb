//! The built-ins of DML that `builtins.txt` spells in DaphneDSL.

use std::sync::LazyLock;

use ir::Kind;

use super::code::{GAP, Level, Term};
use super::types::Type;
use crate::ast::Name;
use crate::{Diagnostic, Parsed, Span};

/// SystemDS's built-ins that have no rule, with the reason.
const REFUSED: [(&str, &str); 4] = [
    ("map tokenize", "it runs Java code on the cells of a frame"),
    ("paramserv", "DaphneDSL's own `paramserv` takes functions, and not their names"),
    ("federated lineage local autoDiff", "it needs SystemDS's own runtime"),
    (
        "applySchema colCountDistinctApprox dropInvalidLength dropInvalidType einsum fft fft_linearized freplicate \
         getCategoricalMask ifft ifft_linearized interQuantile quantize_compress range rcm rowClassMeet \
         rowCountDistinctApprox stft tensor transformcolmap transformmeta typeof valueSwap",
        "daphne has no such operation",
    ),
];

const TABLE: &str = include_str!("builtins.txt");

/// An argument, with its name if the call gives one.
pub type Given = (Option<String>, Term);

struct Rule {
    names: Vec<&'static str>,
    /// The name, the sort and the default value of each.
    parameters: Vec<(&'static str, &'static str, Option<&'static str>)>,
    results: Vec<&'static str>,
    template: &'static str,
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let lines = TABLE.lines().filter(|line| line.contains(" => ") && !line.starts_with('#'));
    lines.map(|line| Rule::parse(line).unwrap_or_else(|| panic!("the rule `{line}` is malformed"))).collect()
});

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    RULES.iter().flat_map(|rule| &rule.names).copied()
}

/// The code of the first rule that fits, with the type of each result.
pub fn apply(name: &str, given: &[Given], span: Span) -> Parsed<(Term, Vec<Type>)> {
    if given.iter().any(|(_, term)| term.ty == Type::Mistaken) {
        return Ok((Term::mistaken(), Vec::new()));
    }
    let rules = || RULES.iter().filter(|rule| rule.names.contains(&name));
    rules().find_map(|rule| rule.apply(name, given)).ok_or_else(|| {
        let show = |(name, term): &Given| {
            let kind = if term.ty == Type::Text { "string".into() } else { term.ty.kind().to_string() };
            name.as_ref().map_or(kind.clone(), |name| format!("{name}={kind}"))
        };
        let form = |rule: &Rule| {
            let show = |&(name, sort, default): &(&str, &str, Option<&str>)| match default {
                Some(_) => format!("[{name}: {sort}]"),
                None => format!("{name}: {sort}"),
            };
            format!("{name}({})", Vec::from_iter(rule.parameters.iter().map(show)).join(", "))
        };
        let given = Vec::from_iter(given.iter().map(show)).join(", ");
        Diagnostic::new(span, format!("`{name}` cannot take the arguments ({given})"))
            .with_help(format!("its form is {}", Vec::from_iter(rules().map(form)).join("\nor ")))
    })
}

/// `own` are the names of the file's functions.
pub fn unknown<'a>(Name { text, span }: &Name, own: impl Iterator<Item = &'a str>) -> Diagnostic {
    match REFUSED.iter().find(|(names, _)| names.split(' ').any(|name| name == text)) {
        Some((_, reason)) => Diagnostic::new(*span, format!("`{text}` is not supported: {reason}")),
        None => {
            let meant = ir::closest(text, own.chain(names())).map(|name| format!("did you mean `{name}`? "));
            let path =
                "For those that SystemDS writes in DML, such as `kmeans`, give its `scripts` folder as --dml-path";
            Diagnostic::new(*span, format!("unknown function `{text}`")).with_help(meant.unwrap_or_default() + path)
        }
    }
}

impl Rule {
    fn parse(line: &'static str) -> Option<Self> {
        let (signature, template) = line.split_once(" => ")?;
        let (call, results) = signature.split_once(") ->")?;
        let (names, parameters) = call.split_once('(')?;
        let shared = |name: &str| TABLE.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "));
        let parameter = |text: &'static str| {
            let (name, rest) = text.split_once(": ")?;
            Some(rest.split_once(" = ").map_or((name, rest, None), |(sort, default)| (name, sort, Some(default))))
        };
        let parameters = parameters.split_terminator(", ").flat_map(|text| shared(text).unwrap_or(text).split(", "));
        let parameters = parameters.map(parameter).collect::<Option<_>>()?;
        Some(Self {
            names: names.split('|').collect(),
            parameters,
            results: results.split_whitespace().collect(),
            template,
        })
    }

    fn apply(&self, name: &str, given: &[Given]) -> Option<(Term, Vec<Type>)> {
        let mut operands = vec![None; self.parameters.len()];
        for (position, (label, term)) in given.iter().enumerate() {
            let named = |label: &String| self.parameters.iter().position(|(own, ..)| own == label);
            let at = label.as_ref().map_or(Some(position), named)?;
            operands.get_mut(at)?.replace(fitted(term.clone(), self.parameters[at].1)?).is_none().then_some(())?;
        }
        let or_default = |(operand, &(.., default)): (Option<Term>, &(_, _, Option<&str>))| {
            operand.or_else(|| Some(Term::atom(default?, Type::Scalar)))
        };
        let operands = operands.into_iter().zip(&self.parameters).map(or_default).collect::<Option<Vec<_>>>()?;
        let has_matrix = operands.iter().any(|operand| operand.ty == Type::Matrix);
        let result = |&sort: &&str| match sort {
            "cells" if has_matrix => Type::Matrix,
            "cells" => Type::Double,
            "same" => operands[0].ty,
            "number" => Type::Number,
            "scalar" => Type::Scalar,
            _ => Type::declared(sort, None).expect("a rule names a type"),
        };
        let types = Vec::from_iter(self.results.iter().map(result));
        Some((Term::atom(self.expand(name, &operands), types.first().copied().unwrap_or(Type::Scalar)), types))
    }

    fn expand(&self, name: &str, operands: &[Term]) -> String {
        let (template, mut code) = (self.template.replace('$', name), String::new());
        let is_in_word = |letter: char| letter.is_alphanumeric() || "._".contains(letter);
        for piece in template.split_inclusive(|letter| !is_in_word(letter)) {
            let (word, end) = piece.split_at(piece.find(|letter| !is_in_word(letter)).unwrap_or(piece.len()));
            match self.parameters.iter().position(|(own, ..)| *own == word).filter(|_| !["(", "\""].contains(&end)) {
                Some(at) if code.ends_with(['(', GAP]) && [",", ")"].contains(&end) => code += &operands[at].code,
                Some(at) => code += &operands[at].at(Level::Primary),
                None => code += word,
            }
            if end == " " && code.ends_with(',') { code.push(GAP) } else { code += end }
        }
        code
    }
}

/// Converted as a parameter of this `sort` needs it.
fn fitted(term: Term, sort: &str) -> Option<Term> {
    let (ty, is_scalar) = (term.ty, term.ty.kind() == Kind::Scalar);
    let is_numeric = is_scalar && ty != Type::Text;
    match sort {
        "any" => Some(term.settled()),
        "scalar" => is_scalar.then(|| term.settled()),
        "number" => is_numeric.then(|| term.settled()),
        "cells" => (is_numeric || ty == Type::Matrix).then(|| term.floating()),
        "table" => matches!(ty, Type::Matrix | Type::Frame).then(|| term.settled()),
        "double" => is_numeric.then(|| term.cast(Type::Double)),
        "boolean" => is_scalar.then(|| term.cast(Type::Bool)),
        "string" => is_scalar.then(|| term.cast(Type::Text)),
        _ => (Type::declared(sort.strip_prefix("only ").unwrap_or(sort), None) == Some(ty)).then(|| term.settled()),
    }
}
