//! Calls of other kernels, once or for many rounds. The callee's stages become the caller's.

use mdh::{Access, Buffer, BufferId, Combine, Operand, Repeat, Role, Size, StageBuilder};

use super::functions::Functions;
use super::instance::{Builder, Frame, MAX_STAGES, listed};
use super::syntax::Call;
use super::{Argument, Arguments, Input, collect};
use crate::ast::{Expr, ExprKind, Name};
use crate::{Diagnostic, Parsed};

impl Builder {
    pub(super) fn call(&mut self, frame: &mut Frame, call: &Call) -> Parsed<()> {
        let supplied = Vec::from_iter(call.arguments.iter().map(|name| frame.buffers[&name.text]));
        let arguments = self.arguments(frame, call, &supplied)?;
        let first = self.graph.buffers.len();
        let results = match &call.rounds {
            None => self.run(&call.callee, &arguments, Some(&supplied))?,
            Some(rounds) => match frame.arguments.integer(rounds)?.constant() {
                Some(count @ 0..) if count <= MAX_STAGES as i64 => self.repeat(call, &arguments, supplied, count)?,
                _ => {
                    let message = format!("the number of rounds must be fixed, and from 0 to {MAX_STAGES}");
                    return Err(Diagnostic::new(rounds.span, message)
                        .with_help(format!("the parameters are {}", frame.arguments)));
                }
            },
        };
        let owner = &call.results[0].text;
        self.graph.buffers.values_mut().skip(first).for_each(|it| it.name = format!("{owner}.{}", it.name));
        for (name, result) in call.results.iter().zip(results) {
            self.graph.buffers[result].name.clone_from(&name.text);
            frame.buffers.insert(name.text.clone(), result);
        }
        Ok(())
    }

    /// The outputs of each round take the place of the first inputs.
    fn repeat(
        &mut self,
        call: &Call,
        arguments: &Arguments,
        mut supplied: Vec<BufferId>,
        rounds: i64,
    ) -> Parsed<Vec<BufferId>> {
        let count = call.results.len();
        if rounds == 0 {
            return collect(&supplied[..count], |&buffer| self.copy(buffer, &call.name));
        }
        let (outer, mut repeat) = (self.repeats.len(), None::<Repeat>);
        for _ in 0..rounds {
            let first_stage = self.graph.nodes.len();
            let results = self.run(&call.callee, arguments, Some(&supplied))?;
            for ((&result, &input), (name, _)) in results.iter().zip(&supplied).zip(&call.callee.outputs) {
                self.check_alike(result, &self.graph.buffers[input], name, &call.name)?;
            }
            if repeat.is_none() && (0..count).all(|at| !supplied[at + 1..].contains(&supplied[at])) {
                let (stages_a_round, carried) =
                    (self.graph.nodes.len() - first_stage, vec![supplied[..count].to_vec()]);
                repeat = Some(Repeat { first_stage, stages_a_round, carried });
            }
            supplied[..count].copy_from_slice(&results);
            repeat.iter_mut().for_each(|repeat| repeat.carried.push(results.clone()));
        }
        if let Some(repeat) = repeat.filter(|repeat| repeat.rounds() > 1) {
            self.repeats.truncate(outer);
            self.repeats.push(repeat);
        }
        Ok(supplied[..count].to_vec())
    }

    fn copy(&mut self, source: BufferId, name: &Name) -> Parsed<BufferId> {
        let (Buffer { shape, ty, .. }, mut b) = (self.graph.buffers[source].clone(), StageBuilder::default());
        let cell = b.read(Operand::Read(Access::of_dims(source, shape.len(), &Vec::from_iter(0..shape.len()))), ty);
        Ok(self.keep(b.finish(shape.into_iter().map(|size| (size, Combine::Concat)), &[cell]), "copy", name.span)?[0])
    }

    fn check_alike(&self, given: BufferId, wanted: &Buffer, name: &Name, callee: &Name) -> Parsed<()> {
        let [given, wanted] = [&self.graph.buffers[given], wanted].map(|it| format!("{}{}", it.ty, listed(&it.shape)));
        let message = format!("`{}` is {given}, but `{}` needs {wanted} there", name.text, callee.text);
        if given == wanted { Ok(()) } else { Err(Diagnostic::new(callee.span, message)) }
    }

    /// The callee's parameters: those that the call gives, and the rest from its inputs.
    fn arguments(&mut self, frame: &Frame, call: &Call, supplied: &[BufferId]) -> Parsed<Arguments> {
        let Call { callee, name, .. } = call;
        let at_call = |mistake: Diagnostic| Diagnostic { span: name.span, ..mistake };
        let mut arguments = Arguments::default();
        for (parameter, value) in &call.parameters {
            let own = callee.parameter(&parameter.text).map_err(at_call)?;
            let value = self.argument(frame, value, callee.type_parameters.contains(own))?;
            arguments.values.insert(parameter.text.clone(), value);
        }
        // Inference takes numbers. How its answers move with each open size gives them as functions of those.
        let inferred_at = |sizes: &[i64]| {
            let mut known = arguments.clone();
            for value in known.values.values_mut() {
                if let Argument::Size(size) = value {
                    *size = size.evaluate(sizes).into();
                }
            }
            let buffers = supplied.iter().map(|&buffer| &self.graph.buffers[buffer]);
            let shape = |it: &Buffer| Vec::from_iter(it.shape.iter().map(|size| size.evaluate(sizes) as usize));
            let forms = Vec::from_iter(buffers.map(|it| (it.ty, shape(it))));
            let inputs =
                callee.supplied().zip(&forms).map(|(own, (ty, shape))| Input { name: &own.name.text, ty: *ty, shape });
            callee
                .infer(&mut known, &Vec::from_iter(inputs))
                .and_then(|()| callee.require_all(&known))
                .map_err(at_call)?;
            Parsed::Ok(known)
        };
        let base = Vec::from_iter(self.open.iter().map(|open| *open.range.end()));
        let moved =
            |open: usize| Vec::from_iter(base.iter().enumerate().map(|(at, size)| size + i64::from(at == open)));
        let (first, others) = (inferred_at(&base)?, collect(0..base.len(), |open| inferred_at(&moved(open)))?);
        for (parameter, mut value) in first.values {
            if let Argument::Size(size) = &mut value {
                let start = size.clone();
                for (open, other) in others.iter().enumerate() {
                    let slope = other.size(&parameter).map_or(0.into(), |other| other.clone() - &start);
                    *size = size.clone() + (Size::argument(open) - base[open]) * slope;
                }
            }
            arguments.values.entry(parameter).or_insert(value);
        }
        let inside = Frame { definition: callee, arguments: &arguments, buffers: Default::default() };
        for ((input, &given), argument) in callee.supplied().zip(supplied).zip(&call.arguments) {
            let wanted = self.described(&inside, input, Role::Input)?;
            self.check_alike(given, &wanted, argument, name)?;
        }
        Ok(arguments)
    }

    fn argument(&mut self, frame: &Frame, value: &Expr, is_type: bool) -> Parsed<Argument> {
        match &value.kind {
            ExprKind::Variable(text) if is_type => {
                frame.arguments.ty(&Name { text: text.clone(), span: value.span }).map(Argument::Type)
            }
            _ if is_type => Err(Diagnostic::new(value.span, "this must be the name of a type")),
            _ => frame.arguments.integer(value).map(Argument::Size).or_else(|_| {
                let mut functions = Functions::new(frame.definition, frame.arguments, &mut self.checks);
                functions.constant(value, mdh::ScalarType::F64).map(Argument::Real)
            }),
        }
    }
}
