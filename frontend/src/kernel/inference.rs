//! Finding parameters from the types and shapes of the inputs.

use std::ops::Range;

use mdh::{ScalarType, Size};

use super::parameters::Open;
use super::syntax::{BufferView, Definition};
use super::{Argument, Arguments, KernelFile, counted};
use crate::ast::Name;
use crate::{Diagnostic, Diagnostics, Parsed};

/// No axis of an array is longer.
const LARGEST_INFERRED: i64 = 1 << 48;

/// An array that is to be passed for the buffer `name`.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub name: &'a str,
    pub ty: ScalarType,
    pub shape: &'a [usize],
}

impl KernelFile {
    /// Adds to `arguments` what `inputs` determine, and refuses an input that does not fit them. An
    /// axis determines a parameter once it depends on no other unknown one. If no parameter is left
    /// unknown, each of `inputs` has exactly the type and shape of its buffer.
    ///
    /// Parameters that are left open stay so. Their values for `inputs` are returned, unless there are no inputs.
    pub fn infer(&self, arguments: &mut Arguments, inputs: &[Input]) -> Result<Vec<i64>, Diagnostics> {
        let mut closed = Arguments { open: Vec::new(), ..arguments.clone() };
        arguments.open.iter().for_each(|open| _ = closed.values.remove(&open.name));
        self.definition.infer(&mut closed, inputs).map_err(|mistake| self.located(mistake))?;
        let size = |Open { name, range }: &Open| {
            let problem = match closed.size(name).and_then(Size::constant) {
                Some(size) if range.contains(&size) => return Ok(size),
                Some(size) => format!("is {size} for these arrays, outside {}..{}", range.start(), range.end()),
                None => "is left open, but the arrays do not determine it".into(),
            };
            Err(Diagnostic::new(self.definition.parameter(name)?.span, format!("`{name}` {problem}")))
        };
        let sizes = arguments.open.iter().filter(|_| !inputs.is_empty()).map(size).collect::<Parsed<_>>();
        closed.values.into_iter().for_each(|(name, value)| _ = arguments.values.entry(name).or_insert(value));
        sizes.map_err(|mistake| self.located(mistake))
    }

    /// As [`Self::infer`], where the second axis of a matrix may stand for all of its buffer's but the first.
    pub(super) fn infer_from_matrices(&self, arguments: &mut Arguments, inputs: &[Input]) -> Parsed<()> {
        Inference { definition: &self.definition, arguments, origins: Vec::new(), most_axes: 2 }.run(inputs)
    }
}

impl Definition {
    /// For `arguments` that are all constant.
    pub(super) fn infer(&self, arguments: &mut Arguments, inputs: &[Input]) -> Parsed<()> {
        Inference { definition: self, arguments, origins: Vec::new(), most_axes: usize::MAX }.run(inputs)
    }
}

struct Inference<'a> {
    definition: &'a Definition,
    arguments: &'a mut Arguments,
    /// Each inferred parameter, and the buffer that determined it.
    origins: Vec<(&'a Name, &'a Name)>,
    /// That an input needs. Its last one takes up all further axes of its buffer.
    most_axes: usize,
}

struct Axis<'a> {
    buffer: &'a BufferView,
    /// Those of the buffer that it stands for. It is the input's axis at their start.
    numbers: Range<usize>,
    input: &'a Input<'a>,
    parameters: Vec<&'a Name>,
}

impl<'a> Inference<'a> {
    fn run(&mut self, inputs: &'a [Input]) -> Parsed<()> {
        let mut open = Vec::new();
        for input in inputs {
            let buffer = self.buffer(input)?;
            self.element_type(buffer, input)?;
            let axis = |number: usize| {
                let numbers = number..if number + 1 == input.shape.len() { buffer.rank() } else { number + 1 };
                let used: Vec<_> =
                    numbers.clone().flat_map(|own| self.definition.axis_parameters(buffer, own)).collect();
                let parameters = self.definition.size_parameters.iter().filter(|own| used.contains(own)).collect();
                Axis { buffer, numbers, input, parameters }
            };
            open.extend((0..input.shape.len()).map(axis));
        }
        // The simplest axes are believed, so that a mismatch is blamed on the more involved one.
        open.sort_by_key(|axis| axis.parameters.len());
        loop {
            let before = open.len();
            for axis in std::mem::take(&mut open) {
                if !self.settle(&axis)? {
                    open.push(axis);
                }
            }
            if open.len() == before {
                return Ok(());
            }
        }
    }

    fn buffer(&self, input: &Input) -> Parsed<&'a BufferView> {
        let (name, kernel) = (input.name, &self.definition.name);
        let Some(buffer) = self.definition.inputs.iter().find(|buffer| buffer.name.text == name) else {
            let names = self.definition.inputs.iter().map(|buffer| buffer.name.text.as_str());
            return Err(Diagnostic::new(kernel.span, format!("`{}` has no input `{name}`", kernel.text))
                .suggesting(name, names));
        };
        let message = if buffer.values.is_some() {
            format!("`{name}` is a constant, so it takes no array")
        } else if ![buffer.rank(), buffer.rank().min(self.most_axes)].contains(&input.shape.len()) {
            format!("`{name}` has {}, but its array has the shape {:?}", counted(buffer.rank(), "axis"), input.shape)
        } else if input.shape.contains(&0) {
            format!("the array for `{name}` is empty: it has the shape {:?}", input.shape)
        } else {
            return Ok(buffer);
        };
        Err(Diagnostic::new(buffer.name.span, message))
    }

    fn element_type(&mut self, buffer: &'a BufferView, input: &Input) -> Parsed<()> {
        let name = self.definition.type_name(buffer)?;
        let parameter = self.definition.type_parameters.iter().find(|parameter| parameter.text == name.text);
        if let Some(parameter) = parameter.filter(|parameter| self.arguments.get(&parameter.text).is_none()) {
            self.learn(parameter, Argument::Type(input.ty), buffer);
        }
        let ty = self.arguments.ty(name)?;
        if ty == input.ty {
            return Ok(());
        }
        let message = format!("`{}` must be {ty}, but its array is {}", input.name, input.ty);
        Err(self.explained(Diagnostic::new(buffer.name.span, message), parameter.as_slice()))
    }

    /// Returns whether the axis has nothing more to tell.
    fn settle(&mut self, axis: &Axis<'a>) -> Parsed<bool> {
        let Axis { buffer, ref numbers, input, ref parameters } = *axis;
        let given = input.shape[numbers.start] as i64;
        let unknown: Vec<_> =
            parameters.iter().filter(|parameter| self.arguments.get(&parameter.text).is_none()).collect();
        let problem = match unknown[..] {
            [] => match self.size(axis, self.arguments)? {
                size if size == given => return Ok(true),
                size => format!("it must be {size}"),
            },
            [parameter] => match self.solve(axis, parameter, given)? {
                Solutions::One(value) => {
                    self.learn(parameter, Argument::Size(value.into()), buffer);
                    return Ok(true);
                }
                Solutions::Several => return Ok(false),
                Solutions::None => format!("no value of `{}` gives that", parameter.text),
            },
            _ => return Ok(false),
        };
        let Input { name, shape, .. } = input;
        let subject = match (numbers.start + 1, numbers.end) {
            (first, last) if first == last => format!("axis {first}"),
            (first, last) => format!("the product of the axes {first} to {last}"),
        };
        let message = format!("{subject} of `{name}` is {given} in its array of shape {shape:?}, but {problem}");
        Err(self.explained(Diagnostic::new(buffer.name.span, message), parameters))
    }

    fn size(&self, axis: &Axis, arguments: &Arguments) -> Parsed<i64> {
        let mut sizes = axis.numbers.clone().map(|number| self.definition.axis_size(axis.buffer, number, arguments));
        sizes.try_fold(1, |product: i64, size| Ok(product.saturating_mul(size?.evaluate(&[]))))
    }

    /// Bisects, since an axis grows or shrinks steadily with a parameter in all but contrived kernels.
    fn solve(&self, axis: &Axis, parameter: &Name, wanted: i64) -> Parsed<Solutions> {
        let mut trial = self.arguments.clone();
        let mut size_at = |value: i64| {
            trial.values.insert(parameter.text.clone(), Argument::Size(value.into()));
            self.size(axis, &trial)
        };
        let first = size_at(1)?;
        let mut size_at = |value| size_at(value).unwrap_or(i64::MAX);
        let grows = size_at(LARGEST_INFERRED) >= first;
        let (mut low, mut high) = (1, LARGEST_INFERRED);
        while low < high {
            let middle = low.midpoint(high);
            let is_short = if grows { size_at(middle) < wanted } else { size_at(middle) > wanted };
            (low, high) = if is_short { (middle + 1, high) } else { (low, middle) };
        }
        Ok(match (size_at(low) == wanted, size_at(low + 1) == wanted) {
            (true, false) => Solutions::One(low),
            (true, true) => Solutions::Several,
            (false, _) => Solutions::None,
        })
    }

    fn learn(&mut self, parameter: &'a Name, value: Argument, buffer: &'a BufferView) {
        self.arguments.values.insert(parameter.text.clone(), value);
        self.origins.push((parameter, &buffer.name));
    }

    /// Adds where the values of `parameters` came from.
    fn explained(&self, mistake: Diagnostic, parameters: &[&Name]) -> Diagnostic {
        let describe = |parameter: &&Name| {
            let value = self.arguments.get(&parameter.text)?;
            let origin = self.origins.iter().find(|(inferred, _)| inferred == parameter);
            let origin = origin.map_or("was given".into(), |(_, buffer)| format!("follows from `{}`", buffer.text));
            Some(format!("{}={value} {origin}", parameter.text))
        };
        let known: Vec<_> = parameters.iter().filter_map(describe).collect();
        if known.is_empty() { mistake } else { mistake.with_help(known.join("; ")) }
    }
}

enum Solutions {
    None,
    One(i64),
    Several,
}
