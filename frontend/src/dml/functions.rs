//! Definitions of functions, and the adapters through which `eval` calls them.

use super::ast::Parameter;
use super::calls::{ADAPTER_PREFIX, list};
use super::code::{INDENT, Level, Term, commas, marked};
use super::files::FunctionId;
use super::liveness::{Names, variables_of};
use super::types::Type;
use super::writer::{Needs, Shared, Writer};
use crate::Diagnostic;

pub struct Converted {
    pub code: String,
    /// It takes a list of arguments, and gives a list of results.
    pub adapter: String,
    pub needs: Needs,
    pub mistakes: Vec<Diagnostic>,
}

pub fn convert<'a>(shared: &mut Shared<'a>, id: FunctionId) -> Converted {
    let (function, span, name) = (shared.files.function(id), shared.files.function(id).name.span, shared.name_of(id));
    let named = |all: &'a [Parameter]| Names::from_iter(all.iter().map(|it| it.name.text.as_str()));
    let mut writer = Writer::new(shared, id.0, variables_of(function));
    writer.depth = 1;
    let (mut header, mut unpacking, passed) = (Vec::new(), String::new(), writer.fresh("arguments"));
    for (position, Parameter { name, ty, default }) in function.parameters.iter().enumerate() {
        let default = default.as_ref().map(|default| writer.term(default).cast(*ty));
        let own = writer.assign(&name.text, *ty, None);
        let ending = default.as_ref().map(|default| format!(" = {}", default.code)).unwrap_or_default();
        header.push(format!("{own}: {}{ending}", ty.declaration()));
        let key = || [Term::atom(&passed, Type::List), Term::of_text(&name.text), Term::of_integer(position as i64)];
        let given = Term::call("dml.passed", key(), Type::List);
        let given = if *ty == Type::List { Term::call("dml.asList", [given], *ty) } else { given.cast(*ty) }.code;
        unpacking += &writer.line(&match default.map(|default| default.at(Level::Or)) {
            Some(default) => {
                format!("{own} = {} ? {given} : {default};", Term::call("dml.isPassed", key(), Type::Bool).code)
            }
            None => format!("{own} = {given};"),
        });
    }
    let mut body = writer.statements(&function.body, &named(&function.results)).concat().trim_matches('\n').to_owned();
    body.extend((!body.is_empty()).then_some('\n'));
    let types = function.result_types();
    let result = |(Parameter { name, .. }, &ty): (&Parameter, &Type)| match writer
        .variables
        .get(name.text.as_str())
        .and_then(|variable| variable.ty)
    {
        Some(_) => writer.read(&name.text, name.span).cast(ty).code,
        None => ty.placeholder().into(),
    };
    let results = Vec::from_iter(function.results.iter().zip(&types).map(result));
    let arguments = commas(function.parameters.iter().map(|it| writer.name(&it.name.text)));
    let mut call = format!("{name}({arguments});");
    let mut signature = format!("def {name}({})", commas(header));
    if !results.is_empty() {
        body += &writer.line(&marked(&format!("return {};", commas(results)), span));
        signature += &format!(" -> {}", commas(types.iter().map(|ty| ty.declaration())));
        call = format!("{} = {call}", commas(function.results.iter().map(|it| writer.name(&it.name.text))));
    }
    let packed =
        list(function.results.iter().map(|it| (Some(&*it.name.text), Term::atom(writer.name(&it.name.text), it.ty))));
    let adapter = format!(
        "def {ADAPTER_PREFIX}{name}({passed}: list) -> list {{\n{unpacking}{INDENT}{call}\n{INDENT}return {};\n}}",
        packed.code
    );
    let Writer { needs, mistakes, .. } = writer;
    Converted {
        code: format!("{} {{\n{body}}}\n", marked(&signature, span)),
        adapter: marked(&adapter, span) + "\n",
        needs,
        mistakes,
    }
}
