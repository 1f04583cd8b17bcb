//! Subscripts of tensors, and `einsum`.

use ir::{Constant, Kind, ValueId};
use mdh::Scalar;

use super::subscripts::Axis;
use super::{Translated, Translator};
use crate::ast::Argument;
use crate::{Diagnostic, Span};

const MOST_OPERANDS: usize = 64;

impl Translator<'_> {
    /// Calls `builtin` with the bounds of the `axes` after its `operands`.
    pub fn of_part(&mut self, builtin: &str, mut operands: Vec<ValueId>, axes: &[Axis], span: Span) -> Translated {
        let (start, end) = (self.integer(0), self.program.constant(Constant::number(Scalar::F64(f64::INFINITY))));
        for &axis in axes {
            let (from, to, is_single) = match axis {
                Axis::All => (start, end, false),
                Axis::Range(from, to) => (from.unwrap_or(start), to.unwrap_or(end), false),
                Axis::At(at) if self.kind(at) == Kind::Scalar => (at, end, true),
                _ => return self.report(Diagnostic::new(span, "an axis of a tensor takes one position or a range")),
            };
            operands.extend([from, to, self.program.constant(Constant::bool(is_single))]);
        }
        self.apply(builtin, &operands, span)
    }

    /// The operands are multiplied from left to right, and an axis is summed as soon as no later one has it.
    pub fn einsum(&mut self, arguments: &[Argument], span: Span) -> Translated {
        let values = self.values(arguments.iter().map(|argument| &argument.value))?;
        let first = values.first().filter(|_| arguments.iter().all(|argument| argument.name.is_none()));
        let Some(Constant::Text(text)) = first.and_then(|&first| self.program.values[first].constant.clone()) else {
            let message =
                "`einsum` takes a string such as \"ik,kj->ij\", which is known before the run, and then its operands";
            return self.report(Diagnostic::new(span, message));
        };
        let (inputs, output) = match subscripts(&text, values.len() - 1) {
            Ok(parsed) => parsed,
            Err(message) => return self.report(Diagnostic::new(arguments[0].value.span, message)),
        };
        let mut operands = Vec::from_iter(values[1..].iter().copied().zip(inputs));
        if let [_] = operands[..] {
            operands.push((self.program.constant(Constant::bool(true)), Vec::new()));
        }
        let (mut product, mut labels) = operands[0].clone();
        for (at, (operand, own)) in operands.iter().enumerate().skip(1) {
            let is_needed =
                |label: &u8| output.contains(label) || operands[at + 1..].iter().any(|it| it.1.contains(label));
            let mut kept = Vec::new();
            for label in labels.iter().chain(own).copied().filter(is_needed) {
                kept.extend((!kept.contains(&label)).then_some(label));
            }
            let kept = if at + 1 == operands.len() { output.clone() } else { kept };
            let numbers =
                [&labels, own, &kept].map(|all| [all.len() as i64].into_iter().chain(all.iter().map(|&it| it.into())));
            let numbers = Vec::from_iter(numbers.into_iter().flatten().map(|number| self.integer(number)));
            (product, labels) = (self.apply("[contract]", &[vec![product, *operand], numbers].concat(), span)?, kept);
        }
        if output.is_empty() { self.apply("as.scalar", &[product], span) } else { Some(product) }
    }
}

/// The letters of each operand, and those of the result. Without `->`, it has those that occur once, in alphabetical order.
fn subscripts(text: &str, operands: usize) -> Result<(Vec<Vec<u8>>, Vec<u8>), String> {
    let text = text.replace(' ', "");
    let (left, right) = text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
    let inputs = Vec::from_iter(left.split(',').map(|letters| letters.as_bytes().to_vec()));
    let (all, count) = (inputs.concat(), inputs.len());
    let single = (b'A'..=b'z').filter(|letter| all.iter().filter(|own| *own == letter).count() == 1);
    let output = right.map_or_else(|| single.collect(), |letters| letters.as_bytes().to_vec());
    if !all.iter().chain(&output).all(u8::is_ascii_alphabetic) {
        Err("the axes of `einsum` are single letters, as in \"bik,bkj->bij\"; `...` is not supported".into())
    } else if count != operands || count > MOST_OPERANDS {
        Err(format!(
            "this names the axes of {count} operands, but {operands} are given; at most {MOST_OPERANDS} can be"
        ))
    } else if output.iter().enumerate().any(|(at, letter)| !all.contains(letter) || output[..at].contains(letter)) {
        Err("each axis of the result must be an axis of an operand, and be named once".into())
    } else {
        Ok((inputs, output))
    }
}
