//! The part of a stage that one of its outputs needs.

use crate::{Combine, Function, FunctionBuilder, Operator, Stage};

impl Stage {
    /// A stage with only this output, whose first result it is.
    #[must_use]
    pub fn with_only_output(&self, component: usize) -> Self {
        let (needed, count) = (self.needed_for(component), self.outputs.len());
        let both: Vec<_> = [0, count].iter().flat_map(|side| needed.iter().map(move |own| side + own)).collect();
        let combine = |combine: &Combine| match combine {
            Combine::Concat => Combine::Concat,
            Combine::Reduce(operator) => Combine::Reduce(Operator(restricted(&operator.0, &both, &needed))),
            Combine::Scan(operator) => Combine::Scan(Operator(restricted(&operator.0, &both, &needed))),
        };
        Self {
            function: restricted(&self.function, &Vec::from_iter(0..self.operands.len()), &needed),
            combine: self.combine.iter().map(combine).collect(),
            outputs: needed.iter().map(|&own| self.outputs[own].clone().filter(|_| own == component)).collect(),
            ..self.clone()
        }
    }

    /// `component`, then those that the operators compute it or any check from.
    fn needed_for(&self, component: usize) -> Vec<usize> {
        let (mut needed, mut done) = (vec![component], 0);
        while let Some(&next) = needed.get(done) {
            for Operator(function) in self.combine.iter().filter_map(Combine::operator) {
                let roots = function.checks().iter().map(|&(violated, _)| violated).chain([function.results()[next]]);
                for (_, position) in roots.flat_map(|root| function.arguments_behind(root, None)) {
                    let source = position % self.outputs.len();
                    needed.extend((!needed.contains(&source)).then_some(source));
                }
            }
            done += 1;
        }
        needed
    }
}

/// With only these arguments and results, in the given order.
fn restricted(function: &Function, arguments: &[usize], results: &[usize]) -> Function {
    let (mut builder, types) = (FunctionBuilder::default(), function.argument_types());
    let mut values: Vec<_> = types.iter().map(|ty| builder.constant(ty.of(0))).collect();
    arguments.iter().for_each(|&position| values[position] = builder.argument(types[position]));
    let all = builder.call(function, &values);
    builder.finish(&Vec::from_iter(results.iter().map(|&result| all[result])))
}
