//! A script's own functions, each specialised for the sorts of its arguments.

use std::collections::HashMap;

use cranelift_entity::EntityRef;
use ir::{FunctionId, Jump, Kind, OperationKind, Region, UserFunction, ValueId};

use super::calls::count_of_values;
use super::lists::Contents;
use super::{Context, Translated, Translator, Variable};
use crate::ast::{Expr, Name};
use crate::script::statement::{Declared, Definition, ImportedKernel, Parameter, Statement};
use crate::{Diagnostic, Span};

/// A function is specialised in the middle of its first call, so this bounds the stack.
const MAX_DEPTH: usize = 400;
const MAX_SPECIALISATIONS: usize = 10_000;

/// The place of a function in [`Functions::all`].
pub type DefinitionId = usize;

#[derive(Clone, PartialEq)]
pub enum Callee {
    /// With the file in which the name was written.
    Named(Name, usize),
    /// Its last parameters are the variables that it uses.
    Lambda(DefinitionId),
}

/// What a function is specialised for, of one argument.
#[derive(Clone, PartialEq)]
pub enum Sort {
    Value(Kind, Contents),
    Function(Callee, Vec<Sort>),
}

impl Sort {
    fn forget_contents(&mut self) {
        match self {
            Self::Value(_, contents) => *contents = Contents::default(),
            Self::Function(_, captured) => captured.iter_mut().for_each(Self::forget_contents),
        }
    }
}

#[derive(Default)]
pub struct Functions<'a> {
    all: Vec<Defined<'a>>,
    /// What each file can call. A file comes before those that it imports.
    by_name: Vec<HashMap<String, Vec<DefinitionId>>>,
    kernels: Vec<HashMap<String, Vec<&'a ImportedKernel>>>,
    /// The casts to the value types that each file imports.
    casts: Vec<Vec<&'static ir::Builtin>>,
    /// Each call of a built-in that has the name of a kernel's file, and the kernels that are called.
    pub hidden: Vec<(&'a ImportedKernel, Span)>,
    pub called_kernels: Vec<&'a ImportedKernel>,
    files_begun: usize,
    specialisations: usize,
    /// How many instances are [awaited](Instance::is_awaited).
    awaited: usize,
    is_on_trial: bool,
}

struct Defined<'a> {
    definition: &'a Definition,
    file: usize,
    instances: Vec<Instance>,
    /// The sorts of parameters and the kinds of results that drafts have found. They outlive the drafts, so that recursive
    /// functions that call each other are not translated exponentially often.
    derived: Vec<(Vec<Sort>, Vec<Kind>)>,
}

struct Instance {
    parameters: Vec<Sort>,
    function: FunctionId,
    /// Unless they are declared, they are known from the first `return` that does not wait for them.
    results: Option<Vec<Kind>>,
    /// What its `return`s show of the lists among them.
    contents: Vec<Contents>,
    /// Whether it has called itself before its results were known, so that its body is only a draft.
    is_awaited: bool,
}

/// The function whose body is being translated.
#[derive(Clone, Copy)]
pub struct Current<'a> {
    definition: &'a Definition,
    /// `None` while a function that nothing calls is checked.
    instance: Option<(DefinitionId, usize)>,
}

impl<'a> Functions<'a> {
    pub fn of_script(statements: &'a [Statement]) -> Self {
        let mut functions = Self::default();
        functions.add_file(statements);
        functions
    }

    /// Files are translated in the order in which they were added.
    pub fn next_file(&mut self) -> usize {
        self.files_begun += 1;
        self.files_begun - 1
    }

    pub fn add(&mut self, definition: &'a Definition, file: usize) -> DefinitionId {
        self.all.push(Defined { definition, file, instances: Vec::new(), derived: Vec::new() });
        self.all.len() - 1
    }

    pub fn result_contents(&self, id: DefinitionId, function: FunctionId) -> Vec<Contents> {
        let instance = self.all[id].instances.iter().find(|instance| instance.function == function);
        instance.map(|instance| instance.contents.clone()).unwrap_or_default()
    }

    pub fn file_of(&self, id: DefinitionId) -> usize {
        self.all[id].file
    }

    /// Gives the functions that the file defines itself.
    fn add_file(&mut self, statements: &'a [Statement]) -> Vec<DefinitionId> {
        let (file, mut own) = (self.by_name.len(), Vec::new());
        self.by_name.push(HashMap::new());
        self.kernels.push(HashMap::new());
        self.casts.push(Vec::new());
        for statement in statements {
            if let Statement::Define(definition) = statement {
                let id = self.add(definition, file);
                own.push(id);
                self.by_name[file].entry(definition.name.text.clone()).or_default().push(id);
            } else if let Statement::Import(import) = statement {
                self.casts[file].extend(&import.casts);
                if let Some(kernel) = &import.kernel {
                    kernel
                        .names()
                        .into_iter()
                        .for_each(|name| self.kernels[file].entry(name).or_default().push(kernel));
                }
                for (prefix, statements) in &import.files {
                    for id in self.add_file(statements) {
                        let name = format!("{prefix}.{}", self.all[id].definition.name.text);
                        self.by_name[file].entry(name).or_default().push(id);
                    }
                }
            }
        }
        own
    }
}

impl<'a> Translator<'a> {
    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        let Functions { by_name, kernels, .. } = &self.functions;
        by_name[self.context.file].keys().chain(kernels[self.context.file].keys()).map(String::as_str)
    }

    /// Those to the imported value types that have this name.
    pub fn casts_to(&self, name: &str) -> Vec<&'static ir::Builtin> {
        let all = self.functions.casts[self.context.file].iter().copied();
        all.filter(|cast| cast.name.strip_prefix("as.") == Some(name)).collect()
    }

    /// The imported kernels that a call of `name` means. The script's own functions come first.
    pub fn kernels(&self, name: &Name) -> Vec<&'a ImportedKernel> {
        let is_visible = |kernel: &&ImportedKernel| {
            self.definitions(name).is_empty() && (kernel.hides_builtin(&name.text) || !self.is_builtin(&name.text))
        };
        let named = self.functions.kernels[self.context.file].get(&name.text);
        named.into_iter().flatten().copied().filter(is_visible).collect()
    }

    pub fn note_hidden_kernels(&mut self, name: &Name) {
        let named = self.functions.kernels[self.context.file].get(&name.text).into_iter().flatten();
        self.functions.hidden.extend(named.map(|&kernel| (kernel, name.span)));
    }

    /// A function hides a built-in only from its end on; or from its start, if it declares its results.
    pub fn definitions(&self, name: &Name) -> Vec<DefinitionId> {
        let is_visible = |&id: &DefinitionId| {
            let Definition { span, results, .. } = self.definition(id);
            name.span.start >= if results.is_some() { span.start } else { span.end } || !self.is_builtin(&name.text)
        };
        let named = self.functions.by_name[self.context.file].get(&name.text);
        named.into_iter().flatten().copied().filter(is_visible).collect()
    }

    pub fn definition(&self, id: DefinitionId) -> &'a Definition {
        self.functions.all[id].definition
    }

    /// Reports that there are too many, or that they nest too deeply.
    pub fn count_specialisation(&mut self, call: Span) -> Option<()> {
        self.functions.specialisations += 1;
        if self.depth <= MAX_DEPTH && self.functions.specialisations <= MAX_SPECIALISATIONS {
            return Some(());
        }
        let message = format!(
            "a script's functions may be specialised {MAX_SPECIALISATIONS} times in all, \
             and nest {MAX_DEPTH} statements and expressions deep"
        );
        self.report(Diagnostic::new(call, message))
    }

    /// Whether the parameters of the function at hand are unknown, as nothing calls it.
    pub fn is_in_uncalled(&self) -> bool {
        self.context.function.is_some_and(|function| function.instance.is_none())
    }

    /// With the kinds of its results. Until they are known, whatever uses them is left out, as after a mistake.
    pub fn specialised(
        &mut self,
        id: DefinitionId,
        mut parameters: Vec<Sort>,
        call: Span,
    ) -> Option<(FunctionId, Vec<Kind>)> {
        // A recursion could add to a list without end.
        if self.calls.iter().filter(|&&open| open == call).count() > 1 {
            parameters.iter_mut().for_each(Sort::forget_contents);
        }
        let known = self.functions.all[id].instances.iter().position(|instance| instance.parameters == parameters);
        let number = match known {
            Some(number) => number,
            None => {
                self.count_specialisation(call)?;
                self.calls.push(call);
                let number = self.specialise(id, parameters);
                self.calls.pop();
                number
            }
        };
        let Instance { function, results, is_awaited, .. } = &mut self.functions.all[id].instances[number];
        let is_open = !self.program.functions[*function].body.diverges;
        if is_open && results.is_none() && !std::mem::replace(is_awaited, true) {
            self.functions.awaited += 1;
        }
        Some((*function, results.clone()?))
    }

    /// What `look` finds in a specialisation that is then forgotten, with its mistakes. `None` if it had any.
    pub fn on_trial<T>(
        &mut self,
        id: DefinitionId,
        parameters: Vec<Sort>,
        call: Span,
        look: impl FnOnce(&ir::Program, FunctionId) -> T,
    ) -> Option<T> {
        // One that is being translated has no body yet.
        let is_open = |instance: &Instance| !self.program.functions[instance.function].body.diverges;
        if self.functions.is_on_trial || self.functions.all[id].instances.iter().any(is_open) {
            return None;
        }
        let (mistakes, first) = (self.mistakes.len(), self.program.functions.next_key());
        let counts = (
            self.functions.specialisations,
            self.functions.awaited,
            self.functions.hidden.len(),
            self.functions.called_kernels.len(),
        );
        let awaited = Vec::from_iter(self.functions.all.iter().flat_map(|it| &it.instances).map(|it| it.is_awaited));
        self.functions.is_on_trial = true;
        let function = self.specialised(id, parameters, call).filter(|_| self.mistakes.len() == mistakes);
        let found = function.map(|(function, _)| look(&self.program, function));
        self.functions.is_on_trial = false;
        self.mistakes.truncate(mistakes);
        self.discard_from(first);
        self.functions
            .all
            .iter_mut()
            .flat_map(|it| &mut it.instances)
            .zip(awaited)
            .for_each(|(it, was)| it.is_awaited = was);
        (self.functions.specialisations, self.functions.awaited) = (counts.0, counts.1);
        self.functions.hidden.truncate(counts.2);
        self.functions.called_kernels.truncate(counts.3);
        found
    }

    /// Gives the number of the new instance. If it awaits its own results, a draft finds them on the paths that do
    /// not recurse, and it is translated again.
    fn specialise(&mut self, id: DefinitionId, parameters: Vec<Sort>) -> usize {
        let mistakes = self.mistakes.len();
        let number = self.instantiate(id, parameters.clone());
        let Instance { function, results, is_awaited, .. } = &mut self.functions.all[id].instances[number];
        if !std::mem::take(is_awaited) {
            return number;
        }
        let (draft, results) = (*function, results.clone());
        self.functions.awaited -= 1;
        let results = match results {
            Some(results) => results,
            // They depend on those of a caller, whose own draft this is part of; or a mistake hides them.
            None if self.functions.awaited > 0 || self.mistakes.len() > mistakes => return number,
            // It never returns, so no kind is wrong.
            None => {
                let mut kinds =
                    parameters.iter().filter_map(|it| if let Sort::Value(kind, _) = it { Some(*kind) } else { None });
                let kind = kinds.find(|&kind| kind != Kind::Scalar).unwrap_or(Kind::Scalar);
                vec![kind; self.definition(id).result_count()]
            }
        };
        self.mistakes.truncate(mistakes);
        self.discard_from(draft);
        self.functions.all[id].derived.push((parameters.clone(), results));
        self.instantiate(id, parameters)
    }

    /// Drops `first` and all that were specialised after it.
    fn discard_from(&mut self, first: FunctionId) {
        let functions = std::mem::take(&mut self.program.functions).into_iter();
        self.program.functions = functions.take(first.index()).map(|(_, function)| function).collect();
        for defined in &mut self.functions.all {
            defined.instances.retain(|instance| instance.function.index() < first.index());
        }
    }

    fn instantiate(&mut self, id: DefinitionId, parameters: Vec<Sort>) -> usize {
        let (definition, number) = (self.definition(id), self.functions.all[id].instances.len());
        let values = self.fresh(&parameters);
        let declared = definition.parameters.iter().zip(&values).flat_map(|(parameter, &value)| {
            vec![parameter.declared.and_then(|it| it.element); self.flattened(&[value]).len()]
        });
        let declared = declared.collect();
        let function = self.program.functions.push(UserFunction {
            name: definition.name.text.clone(),
            declared,
            results: Vec::new(),
            body: Region::default(),
        });
        let results = match &definition.results {
            Some(declared) => Some(declared.iter().map(|declared| declared.kind).collect()),
            None if definition.result_count() == 0 => Some(Vec::new()),
            None => {
                let derived = self.functions.all[id].derived.iter().find(|(own, _)| *own == parameters);
                derived.map(|(_, results)| results.clone())
            }
        };
        self.functions.all[id].instances.push(Instance {
            parameters,
            function,
            results,
            contents: Vec::new(),
            is_awaited: false,
        });
        let body = self.body(id, Some(number), values.into_iter().map(Some).collect());
        let results = self.functions.all[id].instances[number].results.clone().unwrap_or_default();
        let function = &mut self.program.functions[function];
        (function.body, function.results) = (body, results);
        number
    }

    fn body(&mut self, id: DefinitionId, instance: Option<usize>, parameters: Vec<Translated>) -> Region {
        let Defined { definition, file, .. } = self.functions.all[id];
        let function = Some(Current { definition, instance: instance.map(|number| (id, number)) });
        let outer = std::mem::replace(&mut self.context, Context { file, function, ..Context::default() });
        let operands = self.flattened(&Vec::from_iter(parameters.iter().flatten().copied()));
        let body = self.region(operands, |this| {
            let variables =
                definition.parameters.iter().zip(parameters).map(|(Parameter { name, declared, .. }, value)| {
                    let value = value.and_then(|value| this.as_declared(value, *declared, name.span));
                    (name.text.clone(), Variable { value, is_counter: false, assigned_at: name.span })
                });
            let variables = variables.collect();
            this.context.scopes.push(variables);
            this.scoped(std::slice::from_ref(&definition.body));
            if !this.has_left && definition.result_count() > 0 {
                let message = format!("`{}` can reach its end without a `return`", definition.name.text);
                this.report::<()>(Diagnostic::new(definition.name.span, message));
            }
            this.emit(OperationKind::Jump(Jump::Return), Vec::new(), &[], definition.name.span);
            this.has_left = true;
            Vec::new()
        });
        self.context = outer;
        body
    }

    pub fn as_declared(&mut self, value: ValueId, declared: Option<Declared>, span: Span) -> Translated {
        declared.and_then(|declared| declared.element).map_or(Some(value), |element| self.convert(value, element, span))
    }

    /// The operands of a `return`.
    pub fn returned(&mut self, expressions: &[Expr], span: Span) -> Option<Vec<ValueId>> {
        let values = self.values(expressions);
        let Some(Current { definition, instance }) = self.context.function else {
            return self.report(Diagnostic::new(span, "`return` is not inside a function"));
        };
        let (mut values, name) = (values?, &definition.name.text);
        let kinds = self.program.kinds(&values);
        let expected = match (&definition.results, instance) {
            (Some(declared), _) => declared.iter().map(|declared| declared.kind).collect(),
            (None, Some((id, number))) => {
                self.functions.all[id].instances[number].results.get_or_insert_with(|| kinds.clone()).clone()
            }
            (None, None) => kinds.clone(),
        };
        if kinds != expected {
            let show = |kinds: &[Kind]| match kinds {
                _ if values.len() != expected.len() => count_of_values(kinds.len()),
                _ => format!("({})", kinds.iter().map(Kind::to_string).collect::<Vec<_>>().join(", ")),
            };
            let mistake =
                Diagnostic::new(span, format!("`{name}` must return {}, not {}", show(&expected), show(&kinds)));
            let help = "all its `return`s must agree; to say what they give, declare it, as in `def f(x) -> matrix`";
            return self.report(if definition.results.is_some() { mistake } else { mistake.with_help(help) });
        }
        if let Some((id, number)) = instance {
            let shown = Vec::from_iter(values.iter().map(|&value| self.contents_of(value)));
            let known = &mut self.functions.all[id].instances[number].contents;
            *known = std::cmp::max_by_key(shown, known.clone(), |all| all.iter().map(Contents::count).sum::<usize>());
        }
        for ((value, &declared), written) in values.iter_mut().zip(definition.results.iter().flatten()).zip(expressions)
        {
            *value = self.as_declared(*value, Some(declared), written.span)?;
        }
        Some(values)
    }

    /// Finds the mistakes in functions that nothing calls, as far as they hold for any arguments.
    pub fn check_uncalled(&mut self) {
        for id in 0..self.functions.all.len() {
            if self.functions.all[id].instances.is_empty() {
                let parameters = self.definition(id).parameters.iter();
                let values = parameters.map(|it| it.declared.map(|ty| self.program.new_value(ty.kind))).collect();
                self.body(id, None, values);
            }
        }
    }
}
