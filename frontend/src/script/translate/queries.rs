//! Gives `sql` the script's own functions that its query may call.

use ir::{Constant, Kind, ScalarFunction, ValueId};

use super::Translator;
use super::functions::Sort;
use super::lists::Contents;
use crate::Span;
use crate::ast::Name;

impl Translator<'_> {
    /// As a string, unless there is none. Where the text is not known, that is all of them.
    pub fn functions_for_query(&mut self, query: ValueId, span: Span) -> Option<ValueId> {
        let text = if let Some(Constant::Text(text)) = &self.program.values[query].constant {
            Some(text.to_lowercase())
        } else {
            None
        };
        let is_named = |name: &&str| text.as_ref().is_none_or(|text| text.contains(&name.to_lowercase()));
        let mut names =
            Vec::from_iter(self.function_names().filter(is_named).map(|text| Name { text: text.into(), span }));
        names.sort_by(|a, b| a.text.cmp(&b.text));
        let mut all = Vec::new();
        for name in names {
            let (id, has_overloads) = match self.definitions(&name)[..] {
                [] => continue,
                [id, ref others @ ..] => (id, !others.is_empty()),
            };
            let parameters = &self.definition(id).parameters;
            let takes_numbers =
                parameters.iter().all(|it| it.declared.is_none_or(|declared| declared.kind == Kind::Scalar));
            let sorts = vec![Sort::Value(Kind::Scalar, Contents::default()); parameters.len()];
            let steps = match (has_overloads, takes_numbers) {
                (true, _) => Err("it has overloads".into()),
                (_, false) => Err("it takes values that are no numbers".into()),
                _ => self
                    .on_trial(id, sorts, span, ScalarFunction::steps_of)
                    .unwrap_or(Err("it cannot be called with numbers".into())),
            };
            all.push(ScalarFunction { name: name.text, parameters: parameters.len(), steps });
        }
        (!all.is_empty()).then(|| self.program.constant(Constant::Text(ScalarFunction::to_text(&all).into())))
    }
}
