//! Expressions to calls of built-ins.

use ir::{Accepts, Builtin, Constant, Kind, OperationKind, ValueId, ValueType};
use mdh::Scalar;

use super::{Translated, Translator};
use crate::ast::{Argument, Expr, ExprKind, Literal, Name};
use crate::script::statement::value_type_named;
use crate::script::{arguments, hints, refused};
use crate::{Diagnostic, Span};

/// The built-ins that take more than values.
pub const FORMS: [&str; 4] = ["map", "paramserv", "einsum", "dml.argument"];

/// An argument's value, with its parameter's name if the call gives one.
pub type Passed<'a> = (Option<&'a Name>, ValueId);

impl<'a> Translator<'a> {
    pub fn overloads<'n>(&self, name: &'n str) -> impl Iterator<Item = &'static Builtin> + use<'a, 'n> {
        self.builtins.iter().copied().filter(move |builtin| builtin.name == name)
    }

    pub fn is_builtin(&self, name: &str) -> bool {
        FORMS.contains(&name) || name == "remove" || self.overloads(name).next().is_some()
    }

    pub fn value(&mut self, expression: &Expr) -> Translated {
        self.results(expression, Some(1))?.pop()
    }

    /// One of `words` that is no variable stands for itself, as a string.
    pub fn value_or_word(&mut self, expression: &Expr, words: &[&str]) -> Translated {
        match &expression.kind {
            ExprKind::Variable(name) if words.contains(&name.as_str()) && self.variable(name).is_none() => {
                Some(self.program.constant(Constant::Text(name.as_str().into())))
            }
            _ => self.value(expression),
        }
    }

    /// As many values as are `wanted`. With `None` they are dropped, and any number will do.
    pub fn results(&mut self, expression: &Expr, wanted: Option<usize>) -> Option<Vec<ValueId>> {
        self.depth += 1;
        let suspended = (!self.keeps_cells(expression)).then(|| std::mem::take(&mut self.guard));
        let values = self.all_results(expression, wanted);
        if let Some(guard) = suspended {
            self.guard = guard;
        }
        self.depth -= 1;
        let (values, Some(wanted)) = (values?, wanted) else { return None };
        if values.len() == wanted {
            return Some(values);
        }
        let subject = match &expression.kind {
            ExprKind::Call(name, _) => format!("`{}`", name.text),
            _ => "this".into(),
        };
        let needed = if wanted == 1 { "one is".into() } else { format!("{wanted} are") };
        let message = format!("{subject} gives {}, but {needed} needed here", count_of_values(values.len()));
        self.report(Diagnostic::new(expression.span, message))
    }

    fn all_results(&mut self, expression: &Expr, wanted: Option<usize>) -> Option<Vec<ValueId>> {
        let span = expression.span;
        let value = match &expression.kind {
            ExprKind::Call(name, arguments) => return self.call(name, arguments, wanted, span),
            ExprKind::Hinted(hint, hinted) => return self.hinted(hint, hinted, wanted, span),
            ExprKind::Literal(literal) => Some(self.literal(literal)),
            ExprKind::Lambda(..) => {
                self.report(Diagnostic::new(span, "only `map`, `paramserv` and the functions of scripts take a lambda"))
            }
            ExprKind::Variable(name) => self.read(name, span),
            ExprKind::ScriptArgument(name) => self.script_argument(name, span),
            ExprKind::Negate(operand) => self.operator("unary -", &[operand], span),
            ExprKind::Not(operand) => self.operator("unary !", &[operand], span),
            ExprKind::Binary(operator, left, right) => self.operator(operator.symbol(), &[left, right], span),
            ExprKind::Conditional(condition, then, otherwise) => self.conditional(condition, [then, otherwise], span),
            ExprKind::Cast { data_type, value_type, operand } => {
                self.cast(*data_type, value_type.as_ref(), operand, span)
            }
            ExprKind::Matrix { elements, rows, columns } => {
                self.matrix(elements, rows.as_deref(), columns.as_deref(), span)
            }
            ExprKind::Frame { labels, columns } => self.frame(labels, columns, span),
            ExprKind::Index(operand, selections) => {
                let (operand, axes) = (self.value(operand), self.axes(selections));
                self.extract(operand?, &axes?, span)
            }
        };
        Some(vec![value?])
    }

    /// A hint that names no extension is only checked.
    fn hinted(&mut self, hint: &Name, hinted: &Expr, wanted: Option<usize>, span: Span) -> Option<Vec<ValueId>> {
        let (operation, owner) = match &hinted.kind {
            ExprKind::Call(name, _) if !self.definitions(name).is_empty() || self.function_in(&name.text).is_some() => {
                (&*name.text, Some("the script's own function"))
            }
            ExprKind::Call(name, _) if !self.kernels(name).is_empty() => (&*name.text, Some("an imported kernel")),
            ExprKind::Call(name, _) => (&*name.text, None),
            ExprKind::Binary(operator, ..) => (operator.symbol(), None),
            _ => unreachable!("only calls and operators are parsed with hints"),
        };
        let extension = ir::hinted_name(operation, &hint.text);
        let verdict = match (&hinted.kind, owner) {
            (_, Some(owner)) => Err(format!("`{operation}` is {owner}, and takes no kernel hint")),
            (ExprKind::Call(name, arguments), _) if self.is_builtin(&extension) => {
                return self.call(&Name { text: extension, span: name.span }, arguments, wanted, span);
            }
            (ExprKind::Binary(_, left, right), _) if self.is_builtin(&extension) => {
                return Some(vec![self.operator(&extension, &[left, right], span)?]);
            }
            _ => hints::check(&hint.text, operation),
        };
        if let Err(message) = verdict {
            let prefix = ir::hinted_name(operation, "");
            let known: Vec<_> = self.builtins.iter().filter_map(|builtin| builtin.name.strip_prefix(&prefix)).collect();
            let help = match known.is_empty() || owner.is_some() {
                true => "only a kernel that --kernel-ext registers for a built-in can be chosen".into(),
                false => format!("--kernel-ext has registered {}", known.join(", ")),
            };
            self.report::<()>(Diagnostic::new(hint.span, message).with_help(help));
        }
        self.all_results(hinted, wanted)
    }

    /// Calls a built-in that has one result.
    pub fn apply(&mut self, name: &str, operands: &[ValueId], span: Span) -> Translated {
        self.resolve(name, &operands.iter().map(|&operand| (None, operand)).collect::<Vec<_>>(), span)?.pop()
    }

    /// Translates all of them, so that the mistakes of each are reported.
    pub fn values<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr>) -> Option<Vec<ValueId>> {
        let values: Vec<_> = expressions.into_iter().map(|expression| self.value(expression)).collect();
        values.into_iter().collect()
    }

    fn operator(&mut self, name: &str, operands: &[&Expr], span: Span) -> Translated {
        let operands = self.values(operands.iter().copied())?;
        self.apply(name, &operands, span)
    }

    fn literal(&mut self, literal: &Literal) -> ValueId {
        let value = self.program.constant(match literal {
            Literal::Number(value) => Constant::number(*value),
            Literal::Bool(value) => Constant::bool(*value),
            Literal::Text(text) => Constant::Text(text.as_str().into()),
        });
        self.literals.extend(matches!(literal, Literal::Number(Scalar::F64(_))).then_some(value));
        value
    }

    /// A float literal beside a matrix leaves its type to that.
    fn loosen_literals(&mut self, builtin: &Builtin, operands: &mut [ValueId]) {
        let is_beside_matrix = builtin.is_cellwise() && operands.iter().any(|&other| self.kind(other) != Kind::Scalar);
        for operand in operands {
            if self.literals.remove(operand)
                && is_beside_matrix
                && let Some(Constant::Scalar(_, value)) = self.program.values[*operand].constant
            {
                *operand = self.program.constant(Constant::Scalar(ValueType::Literal, value));
            }
        }
    }

    fn script_argument(&mut self, name: &str, span: Span) -> Translated {
        let mistake = match self.arguments.get(name).map(|text| (text, arguments::value(text))) {
            Some((_, Ok(literal))) => return Some(self.literal(&literal)),
            Some((text, Err(cause))) => Diagnostic::new(span, format!("invalid script argument `{name}`: {cause}"))
                .with_help(format!("to pass it as a string, write {name}='\"{}\"'", text.trim_matches('"'))),
            None => Diagnostic::new(span, format!("the script argument `{name}` is not given"))
                .with_help(format!("pass it as {name}=VALUE")),
        };
        self.report(mistake)
    }

    /// `dml.argument($name, [default])`, with a number in place of `$name` for DML's `$1`.
    fn dml_argument(&mut self, given: &[Argument], span: Span) -> Translated {
        let name = match given.first().map(|first| &first.value.kind).filter(|_| given.len() <= 2) {
            Some(ExprKind::ScriptArgument(name)) => name.clone(),
            Some(ExprKind::Literal(Literal::Number(number))) => number.to_string(),
            _ => return self.report(Diagnostic::new(span, "its form is `dml.argument($name, [default])`")),
        };
        match (self.arguments.get(name.as_str()), given.get(1)) {
            (Some(text), _) => Some(self.literal(&arguments::dml_value(text))),
            (None, Some(default)) => self.value(&default.value),
            (None, None) => self.script_argument(&name, span),
        }
    }

    fn cast(&mut self, kind: Option<Kind>, value_type: Option<&Name>, operand: &Expr, span: Span) -> Translated {
        let (mut value, mut element) = (self.cast_operand(operand, kind)?, None);
        if self.kind(value) == Kind::List && kind != Some(Kind::List) {
            value = self.apply(&format!("as.{}", kind.unwrap_or(Kind::Scalar)), &[value], span)?;
        } else if kind == Some(Kind::List) && self.kind(value) != Kind::List {
            let mistake = Diagnostic::new(span, format!("a {} cannot be cast to a list", self.kind(value)));
            return self.report(mistake.with_help("`createList` makes a list"));
        }
        self.literals.remove(&value);
        if let Some(name) = value_type.filter(|name| !self.casts_to(&name.text).is_empty()) {
            if let Some(kind) = kind.filter(|&kind| kind != self.kind(value)) {
                value = self.apply(&format!("as.{kind}"), &[value], span)?;
            }
            return self.cast_to_imported(name, value, span);
        }
        if let Some(Name { text, span: at }) = value_type {
            let builtins = self.builtins;
            let casts = builtins.iter().filter_map(|builtin| builtin.name.strip_prefix("as."));
            let mistake = || Diagnostic::new(*at, format!("`{text}` is not a type")).suggesting(text, casts);
            element = Some(value_type_named(text).or_else(|| self.report(mistake()))?);
        }
        // Each column of a frame goes straight to the new type, and not through one that holds them all.
        if let (Some(element), Kind::Frame, Some(Kind::Matrix | Kind::Scalar)) = (element, self.kind(value), kind) {
            value = self.apply(&format!("as.matrix<{element}>"), &[value], span)?;
            self.elements.insert(value, element);
        }
        if let Some(element) = element.take_if(|_| self.kind(value) == Kind::Frame || kind == Some(Kind::Frame)) {
            value = self.convert(value, element, span)?;
        }
        if let Some(kind) = kind.filter(|&kind| kind != self.kind(value)) {
            value = self.apply(&format!("as.{kind}"), &[value], span)?;
        }
        element.map_or(Some(value), |element| self.convert(value, element, span))
    }

    /// An element of a list is read as the `kind` that it is cast to.
    fn cast_operand(&mut self, operand: &Expr, kind: Option<Kind>) -> Translated {
        let ExprKind::Index(whole, selections) = &operand.kind else { return self.value(operand) };
        self.depth += 1;
        let guard = std::mem::take(&mut self.guard);
        let part = self.value(whole).zip(self.axes(selections)).and_then(|(whole, axes)| match self.kind(whole) {
            Kind::List => self.element_of(whole, &axes, kind, operand.span),
            _ => self.extract(whole, &axes, operand.span),
        });
        self.guard = guard;
        self.depth -= 1;
        part
    }

    pub fn convert(&mut self, value: ValueId, element: ValueType, span: Span) -> Translated {
        if self.element(value) == Some(element) {
            return Some(value);
        }
        let converted = self.apply(&format!("as.{element}"), &[value], span)?;
        self.elements.insert(converted, element);
        Some(converted)
    }

    fn frame(&mut self, labels: &[Expr], columns: &[Expr], span: Span) -> Translated {
        let operands = self.values(columns.iter().chain(labels))?;
        for (position, (&operand, written)) in operands.iter().zip(columns.iter().chain(labels)).enumerate() {
            let (role, wanted) =
                if position < columns.len() { ("column", Kind::Matrix) } else { ("label", Kind::Scalar) };
            if self.kind(operand) != wanted {
                let message = format!("a frame's {role} must be a {wanted}, not a {}", self.kind(operand));
                return self.report(Diagnostic::new(written.span, message));
            }
        }
        self.apply("createFrame", &operands, span)
    }

    fn matrix(&mut self, elements: &[Expr], rows: Option<&Expr>, columns: Option<&Expr>, span: Span) -> Translated {
        if elements.is_empty() {
            let mistake = Diagnostic::new(span, "a matrix literal needs at least one element");
            return self.report(mistake.with_help("`fill(0.0, 0, 1)` is an empty matrix"));
        }
        let (cells, given) = (self.values(elements), self.values(rows.into_iter().chain(columns)));
        let (mut cells, mut shape) = (cells?, given?);
        for (element, cell) in elements.iter().zip(&mut cells) {
            if self.kind(*cell) != Kind::Scalar {
                *cell = self.apply("as.scalar", &[*cell], element.span)?;
            }
        }
        let column = self.apply("[]", &cells, span)?;
        if let [given] = shape[..] {
            let count = self.integer(cells.len() as i64);
            shape.insert(usize::from(rows.is_some()), self.apply("/", &[count, given], span)?);
        }
        if shape.is_empty() { Some(column) } else { self.apply("reshape", &[column, shape[0], shape[1]], span) }
    }

    fn call(&mut self, name: &Name, arguments: &[Argument], wanted: Option<usize>, span: Span) -> Option<Vec<ValueId>> {
        if let Some(pair) = arguments.windows(2).find(|pair| pair[0].name.is_some() && pair[1].name.is_none()) {
            return self.report(Diagnostic::new(pair[1].value.span, "a positional argument cannot follow a named one"));
        }
        // The parameter could be a function.
        if self.is_in_uncalled() && self.variable(&name.text).is_some_and(|it| it.value.is_none()) {
            return None;
        }
        let closure = self.function_in(&name.text);
        let (kernels, is_own) = (self.kernels(name), closure.is_some() || !self.definitions(name).is_empty());
        let builtin = (kernels.is_empty() && !is_own).then_some(name.text.as_str());
        match builtin {
            Some("map") => return Some(vec![self.map(arguments, span)?]),
            Some("einsum") => return Some(vec![self.einsum(arguments, span)?]),
            Some("dml.argument") => return Some(vec![self.dml_argument(arguments, span)?]),
            Some("paramserv") => return Some(vec![self.paramserv(arguments, span)?]),
            _ => {}
        }
        let translate = |argument: &Argument| match kernels.first() {
            _ if is_own => self.argument(&argument.value),
            Some(kernel) => self.kernel_argument(kernel, argument),
            None if builtin == Some("device") => self.value_or_word(&argument.value, &["round_robin"]),
            None => self.value(&argument.value),
        };
        let values: Vec<_> = arguments.iter().map(translate).collect();
        if closure.is_none() {
            self.check_function(name)?;
        }
        let passed = arguments.iter().zip(values).map(|(argument, value)| Some((argument.name.as_ref(), value?)));
        let passed = passed.collect::<Option<Vec<_>>>()?;
        if let (Some("sql"), &[(None, query)]) = (builtin, &passed[..])
            && self.kind(query) == Kind::Scalar
            && let Some(functions) = self.functions_for_query(query, span)
        {
            return Some(vec![self.apply("[sql]", &[query, functions], span)?]);
        }
        match closure {
            Some(function) => self.call_closure(function, &passed, wanted, span),
            None => self.call_function(name, &passed, wanted, span),
        }
    }

    pub fn is_callable(&self, name: &Name) -> bool {
        !self.definitions(name).is_empty() || !self.kernels(name).is_empty() || self.is_builtin(&name.text)
    }

    /// Reports a name that nothing can be called by.
    pub fn check_function(&mut self, name: &Name) -> Option<()> {
        match self.variable(&name.text).map(|variable| variable.value) {
            _ if self.is_callable(name) => Some(()),
            Some(None) => None,
            Some(Some(value)) => {
                let message = format!("`{}` is a {}, and not a function", name.text, self.kind(value));
                self.report(Diagnostic::new(name.span, message))
            }
            None => self.unknown_function(name),
        }
    }

    /// Calls a function of the script, an imported kernel or a built-in.
    pub fn call_function(
        &mut self,
        name: &Name,
        passed: &[Passed],
        wanted: Option<usize>,
        span: Span,
    ) -> Option<Vec<ValueId>> {
        let (definitions, kernels) = (self.definitions(name), self.kernels(name));
        let has_function = passed.iter().any(|&(_, value)| self.is_function(value));
        if definitions.is_empty() && has_function {
            return self.report(Diagnostic::new(span, format!("`{}` is given a function, and takes none", name.text)));
        } else if definitions.is_empty() && kernels.is_empty() && FORMS.contains(&name.text.as_str()) {
            return self.report(Diagnostic::new(name.span, format!("`{}` cannot be passed as an argument", name.text)));
        } else if !kernels.is_empty() {
            let kernel = self.only_kernel(name, &kernels)?;
            self.functions.called_kernels.push(kernel);
            return self.call_kernel(kernel, passed, span);
        } else if definitions.is_empty() {
            self.note_hidden_kernels(name);
        }
        match definitions.is_empty() {
            true => self.list_call(&name.text, passed, span).unwrap_or_else(|| self.resolve(&name.text, passed, span)),
            false => self.invoke(&name.text, &definitions, passed, wanted, span),
        }
    }

    pub fn unknown_function<T>(&mut self, name: &Name) -> Option<T> {
        if let Some(reason) = refused::reason(&name.text) {
            return self.report(Diagnostic::new(name.span, format!("`{}` is not supported: {reason}", name.text)));
        }
        let builtins = self.builtins.iter().map(|builtin| builtin.name.as_str()).chain(FORMS);
        let known = builtins.chain(self.function_names()).take(if self.suggests() { usize::MAX } else { 0 });
        let mistake = Diagnostic::new(name.span, format!("unknown function `{}`", name.text));
        self.report(mistake.suggesting(&name.text, known))
    }

    /// Calls the first overload that fits.
    pub fn resolve(&mut self, name: &str, passed: &[Passed], span: Span) -> Option<Vec<ValueId>> {
        for builtin in self.overloads(name) {
            let Some(mut operands) = self.arrange(builtin, passed) else { continue };
            let kinds = self.program.kinds(&operands);
            let last = operands.last().and_then(|&last| self.program.values[last].constant.as_ref());
            let is_switched_on = matches!(last, Some(Constant::Scalar(_, value)) if value.is_true());
            if builtin.accepts(&kinds) && (is_switched_on || !builtin.needs_switch) {
                let results = builtin.result_kinds(&kinds);
                self.loosen_literals(builtin, &mut operands);
                let operands = self.guarded(builtin, operands, span)?;
                return Some(self.emit(OperationKind::Call(builtin), operands, &results, span));
            }
        }
        if let Some(cells) = self.with_cells_as_numbers(name, passed, span) {
            return self.resolve(name, &cells, span);
        }
        let show = |&(name, value): &Passed| match name {
            Some(name) => format!("{}={}", name.text, self.kind(value)),
            None => self.kind(value).to_string(),
        };
        let given = passed.iter().map(show).collect::<Vec<_>>().join(", ");
        let forms = self.overloads(name).map(Builtin::to_string).collect::<Vec<_>>().join("\nor ");
        let mistake = Diagnostic::new(span, format!("`{name}` cannot take the arguments ({given})"));
        self.report(mistake.with_help(format!("its form is {forms}")))
    }

    /// The arguments with 1x1 matrices for numbers cast to scalars, if that makes an overload fit.
    fn with_cells_as_numbers<'p>(&mut self, name: &str, passed: &[Passed<'p>], span: Span) -> Option<Vec<Passed<'p>>> {
        for builtin in self.overloads(name) {
            let Some(operands) = self.arrange(builtin, passed) else { continue };
            let wants_number = |position| {
                builtin.parameter(position).is_some_and(|own| matches!(own.accepts, Accepts::Scalar | Accepts::Shaping))
            };
            let mut kinds = self.program.kinds(&operands);
            let cells: Vec<_> = (0..kinds.len()).filter(|&at| kinds[at] == Kind::Matrix && wants_number(at)).collect();
            cells.iter().for_each(|&at| kinds[at] = Kind::Scalar);
            if builtin.accepts(&kinds) {
                let operand = |(at, &value): (usize, &ValueId)| {
                    Some((None, if cells.contains(&at) { self.apply("as.scalar", &[value], span)? } else { value }))
                };
                return operands.iter().enumerate().map(operand).collect();
            }
        }
        None
    }

    /// The operands in the order of the parameters, unless one is unknown, missing or given twice.
    pub fn arrange(&mut self, builtin: &Builtin, passed: &[Passed]) -> Option<Vec<ValueId>> {
        let operands = in_order(&builtin.parameters, |parameter| parameter.name, passed)?;
        let or_default = |(position, operand): (usize, Option<ValueId>)| {
            operand.or_else(|| Some(self.program.constant(builtin.parameter(position)?.default.clone()?)))
        };
        operands.into_iter().enumerate().map(or_default).collect()
    }
}

/// The argument for each of the `parameters`, and then any further ones. `None` if one is unknown or given twice.
pub fn in_order<P>(parameters: &[P], name_of: fn(&P) -> &str, passed: &[Passed]) -> Option<Vec<Option<ValueId>>> {
    let mut operands = vec![None; passed.len().max(parameters.len())];
    for (position, &(name, value)) in passed.iter().enumerate() {
        let position = match name {
            Some(name) => parameters.iter().position(|parameter| name_of(parameter) == name.text)?,
            None => position,
        };
        if operands[position].replace(value).is_some() {
            return None;
        }
    }
    Some(operands)
}

pub fn count_of_values(count: usize) -> String {
    match count {
        0 => "no value".into(),
        1 => "one value".into(),
        _ => format!("{count} values"),
    }
}
