//! Finding a kernel's inputs and outputs from its steps, and the checks that need no parameter's value.

use std::collections::HashSet;
use std::sync::Arc;

use mdh::ScalarType;

use super::counted;
use super::indices::as_list;
use super::parser::{MAX_ITEMS, at_most, distinct};
use super::syntax::{BufferView, Call, Definition, FunctionDefinition, IndexFunction, StageDefinition, Step};
use crate::ast::{Expr, Name};
use crate::{Diagnostic, Parsed};

pub struct Header {
    pub name: Name,
    pub type_parameters: Vec<Name>,
    pub size_parameters: Vec<Name>,
    pub inputs: Option<Vec<BufferView>>,
    pub outputs: Option<Vec<Name>>,
}

struct Resolver<'a> {
    header: &'a Header,
    inputs: Vec<BufferView>,
    /// Each with its number of axes.
    written: Vec<(Name, usize)>,
    read: HashSet<String>,
}

pub fn definition(header: Header, steps: Vec<Step>, functions: Arc<[FunctionDefinition]>) -> Parsed<Definition> {
    check_parameters(&header)?;
    let inputs = header.inputs.clone().unwrap_or_default();
    distinct(inputs.iter().map(|buffer| &buffer.name), "buffer")?;
    if let Some(bordered) = inputs.iter().find(|buffer| buffer.border.is_some()) {
        return Err(Diagnostic::new(bordered.name.span, "a border belongs in `inp_view`, where the buffer is read"));
    }
    let mut resolver = Resolver { header: &header, inputs, written: Vec::new(), read: HashSet::new() };
    let mut depth = 0;
    for step in &steps {
        match step {
            Step::Stage(stage) => resolver.stage(stage)?,
            Step::Call(call) => {
                resolver.call(call)?;
                depth = depth.max(call.callee.depth + 1);
            }
        }
    }
    let (outputs, inputs) = (resolver.outputs()?, resolver.finished_inputs()?);
    let Header { name, type_parameters, size_parameters, .. } = header;
    Ok(Definition { functions, name, type_parameters, size_parameters, inputs, outputs, steps, depth })
}

impl Resolver<'_> {
    fn stage(&mut self, stage: &StageDefinition) -> Parsed<()> {
        let written = || stage.outputs.iter().filter(|buffer| !buffer.is_dropped());
        distinct(written().map(|buffer| &buffer.name), "buffer")?;
        for function in stage.index_functions() {
            let (indices, dimensions) = (function.indices.len(), stage.extents.len());
            if indices != dimensions {
                let (indices, dimensions) = (counted(indices, "index"), counted(dimensions, "dimension"));
                let message = format!("this takes {indices}, but `md_hom` has {dimensions}");
                return Err(Diagnostic::new(function.span, message));
            }
            let named = function.indices.iter().filter(|name| name.text != "_");
            distinct(self.header.size_parameters.iter().chain(named), "index or parameter")?;
        }
        let named = stage.extents.iter().flat_map(|extent| &extent.index);
        distinct(self.header.size_parameters.iter().chain(named), "index or parameter")?;
        for buffer in &stage.inputs {
            distinct(written().map(|buffer| &buffer.name).chain([&buffer.name]), "buffer")?;
            self.reads(buffer.clone())?;
        }
        for function in stage.index_functions() {
            function.positions.iter().try_for_each(|position| self.lists(position, function))?;
        }
        for buffer in written() {
            check_rank(buffer, buffer.shape.as_ref().map_or(buffer.rank(), Vec::len))?;
            self.writes(&buffer.name, buffer.rank())?;
        }
        Ok(())
    }

    /// The buffers that a position is read from.
    fn lists(&mut self, expression: &Expr, function: &IndexFunction) -> Parsed<()> {
        if let Some((name, positions)) = as_list(expression) {
            let access = IndexFunction { positions, span: expression.span, ..function.clone() };
            self.reads(BufferView { accesses: vec![access], ..BufferView::named(name.clone()) })?;
            let is_new = |input: &&mut BufferView| input.name.span == name.span;
            let si64 = Name { text: "si64".into(), span: name.span };
            self.inputs.iter_mut().find(is_new).into_iter().for_each(|input| input.ty = Some(si64.clone()));
        }
        expression.kind.children().into_iter().try_for_each(|child| self.lists(child, function))
    }

    fn call(&mut self, Call { results, name, callee, rounds, arguments, .. }: &Call) -> Parsed<()> {
        let (inputs, outputs) = (callee.supplied().count(), callee.outputs.len());
        let refusal = |problem: String| Err(Diagnostic::new(name.span, format!("`{}` {problem}", name.text)));
        if arguments.len() != inputs {
            return refusal(format!("takes {}, but this call passes {}", counted(inputs, "input"), arguments.len()));
        }
        if results.len() != outputs {
            return refusal(format!("gives {}, but this call names {}", counted(outputs, "output"), results.len()));
        }
        if rounds.is_some() && outputs > inputs {
            return refusal("cannot be repeated, as it has more outputs than inputs".into());
        }
        arguments.iter().try_for_each(|argument| self.reads(BufferView::named(argument.clone())))?;
        let named = results.iter().zip(&callee.outputs).filter(|(result, _)| result.text != "_");
        named.into_iter().try_for_each(|(result, &(_, rank))| self.writes(result, rank))
    }

    fn reads(&mut self, view: BufferView) -> Parsed<()> {
        let Name { text: name, span } = &view.name;
        let is_declared = view.values.is_some();
        self.read.insert(name.clone());
        let redeclared = || {
            let mistake = Diagnostic::new(*span, format!("another buffer is already called `{name}`"));
            Err(mistake.with_help("to read that one, leave out the values here"))
        };
        if let Some(&(_, rank)) = self.written.iter().find(|(written, _)| written.text == *name) {
            return if is_declared { redeclared() } else { check_rank(&view, rank) };
        }
        let input = match self.inputs.iter_mut().find(|input| input.name.text == *name) {
            Some(_) if is_declared => return redeclared(),
            Some(input) => {
                input.accesses.extend(view.accesses);
                (input.ty, input.shape) = (input.ty.take().or(view.ty), input.shape.take().or(view.shape));
                input.border = view.border.or(input.border.take());
                &*input
            }
            None if self.header.inputs.is_some() && view.values.is_none() => {
                let known = self.inputs.iter().map(|input| &input.name).chain(self.written.iter().map(|it| &it.0));
                let mistake = Diagnostic::new(*span, format!("`{name}` is no input, and nothing above writes it"));
                return Err(mistake.suggesting(name, known.map(|known| known.text.as_str())));
            }
            None => self.inputs.push_mut(view),
        };
        check_rank(input, input.shape.as_ref().map_or(input.rank(), Vec::len))
    }

    fn writes(&mut self, name: &Name, rank: usize) -> Parsed<()> {
        let earlier = self.inputs.iter().map(|input| &input.name).chain(self.written.iter().map(|(name, _)| name));
        distinct(earlier.filter(|known| known.text == name.text).chain([name]), "buffer")?;
        self.written.push((name.clone(), rank));
        Ok(())
    }

    fn outputs(&self) -> Parsed<Vec<(Name, usize)>> {
        let outputs: Vec<_> = match &self.header.outputs {
            None => self.written.iter().filter(|(name, _)| !self.read.contains(&name.text)).cloned().collect(),
            Some(listed) => {
                let find = |name: &Name| {
                    let found = self.written.iter().find(|(written, _)| written.text == name.text).cloned();
                    found.ok_or_else(|| Diagnostic::new(name.span, format!("nothing writes `{}`", name.text)))
                };
                distinct(listed, "output")?;
                listed.iter().map(find).collect::<Parsed<_>>()?
            }
        };
        let none = || Diagnostic::new(self.header.name.span, "this kernel has no output");
        Some(outputs).filter(|outputs| !outputs.is_empty()).ok_or_else(none)
    }

    fn finished_inputs(self) -> Parsed<Vec<BufferView>> {
        let is_shapeless = |input: &&BufferView| {
            input.shape.is_none() && (input.accesses.is_empty() || input.border.is_some() && input.values.is_none())
        };
        match self.inputs.iter().find(is_shapeless) {
            Some(BufferView { name: Name { text, span }, .. }) => Err(Diagnostic::new(
                *span,
                format!("`{text}` needs a stated shape, as it has a border or no stage of this kernel reads it"),
            )
            .with_help(format!("write it as `{text}[ROWS, COLUMNS]`, here or in a list of inputs before `:=`"))),
            None => Ok(self.inputs),
        }
    }
}

fn check_parameters(Header { name, type_parameters, size_parameters, .. }: &Header) -> Parsed<()> {
    at_most(MAX_ITEMS, type_parameters.len() + size_parameters.len(), "parameters", name.span)?;
    distinct(type_parameters.iter().chain(size_parameters), "parameter")?;
    match type_parameters.iter().find(|name| ScalarType::from_name(&name.text).is_some()) {
        Some(Name { text, span }) => {
            Err(Diagnostic::new(*span, format!("`{text}` is a type, so it cannot name a parameter"))
                .with_help(format!("write `T` here and pass T={text}, or give each buffer its type: `X<{text}>: …`")))
        }
        None => Ok(()),
    }
}

fn check_rank(buffer: &BufferView, rank: usize) -> Parsed<()> {
    match buffer.accesses.iter().find(|access| access.positions.len() != rank) {
        Some(access) => {
            let (name, axes, positions) = (&buffer.name.text, counted(rank, "axis"), access.positions.len());
            Err(Diagnostic::new(access.span, format!("`{name}` has {axes}, but this access gives {positions}")))
        }
        None => Ok(()),
    }
}
