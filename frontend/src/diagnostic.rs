//! Mistakes in a source file, and how they are shown.

use std::collections::HashSet;
use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::{Source, Sources, Span};

/// Later mistakes are mostly consequences of the earlier ones.
pub(crate) const MAX_SHOWN: usize = 20;
const MAX_CALLS_SHOWN: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
    /// The calls of functions that led there, the innermost first.
    pub calls: Vec<Span>,
    /// The part of a string, given to the call at `span`, that it is about.
    pub quote: Option<Box<ir::Quote>>,
}

/// Mistakes together with their files. Displays each as `error: …`, with its place and an excerpt.
#[derive(Clone, Debug)]
pub struct Diagnostics {
    sources: Sources,
    list: Vec<Diagnostic>,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None, calls: Vec::new(), quote: None }
    }

    #[must_use]
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Adds "did you mean", if one of `candidates` is close to `written`.
    #[must_use]
    pub fn suggesting<'a>(self, written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match ir::closest(written, candidates) {
            Some(name) => self.with_help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// This mistake alone, ready to be shown.
    pub fn in_source(self, source: &Source) -> Diagnostics {
        Diagnostics::new(source, vec![self])
    }

    /// The module `dml` stands for built-ins of that language, so a mistake in it is shown at its call.
    fn fit_to_dml(&mut self, sources: &Sources) {
        let is_hidden =
            |span| ["<library>/dml.daph", "<library>/converted.daph"].contains(&sources.holding(span).name());
        while is_hidden(self.span) && !self.calls.is_empty() {
            self.span = self.calls.remove(0);
        }
        self.calls.retain(|&call| !is_hidden(call));
        if sources.holding(self.span).name().ends_with(".dml") && self.message.contains("out of bounds") {
            self.help
                .get_or_insert("this message counts from 0, so its positions are one less than the script's".into());
        }
    }

    fn render(&self, sources: &Sources) -> String {
        let source = sources.holding(self.span);
        let (mut place, mut quoted) = (source.range(self.span), None);
        if let Some(ir::Quote { text, place: within }) = self.quote.as_deref() {
            // A string that was put together, or has escapes, is shown by itself.
            match source.text()[place.clone()].find(&format!("\"{text}\"")).map(|quote| place.start + quote + 1) {
                Some(start) => place = start + within.start..start + within.end,
                None => {
                    quoted = Some(
                        Snippet::source(text).path("query").annotation(AnnotationKind::Primary.span(within.clone())),
                    )
                }
            }
        }
        let excerpt =
            Snippet::source(source.text()).path(source.name()).annotation(AnnotationKind::Primary.span(place));
        let calls = self.call_chain(sources).into_iter().map(|call| Level::NOTE.message(call));
        let help = self.help.as_ref().map(|help| Level::HELP.message(help));
        let group =
            Level::ERROR.primary_title(&self.message).element(excerpt).elements(quoted).elements(calls).elements(help);
        Renderer::plain().render(&[group])
    }

    /// A line for each call, or run of recursive calls. A long chain loses its middle.
    fn call_chain(&self, sources: &Sources) -> Vec<String> {
        let runs: Vec<_> = self.calls.chunk_by(Span::eq).collect();
        let show = |run: &&[Span]| {
            let source = sources.holding(run[0]);
            let times = if run.len() > 1 { format!(", {} times", run.len()) } else { String::new() };
            format!("called from {}:{}{times}", source.name(), source.line(run[0]))
        };
        if runs.len() <= MAX_CALLS_SHOWN {
            return runs.iter().map(show).collect();
        }
        let (first, rest) = runs.split_at(MAX_CALLS_SHOWN / 2);
        let (hidden, last) = rest.split_at(rest.len() - MAX_CALLS_SHOWN / 2);
        let gap = format!("{} more calls", hidden.iter().map(|run| run.len()).sum::<usize>());
        first.iter().map(show).chain([gap]).chain(last.iter().map(show)).collect()
    }
}

impl From<ir::Fault> for Diagnostic {
    fn from(ir::Fault { span, message, calls, quote }: ir::Fault) -> Self {
        Self { calls, quote, ..Self::new(span, message) }
    }
}

impl Diagnostics {
    pub fn new(source: &Source, list: Vec<Diagnostic>) -> Self {
        Self::across(&Sources::new(source), list)
    }

    pub fn across(sources: &Sources, mut list: Vec<Diagnostic>) -> Self {
        list.iter_mut().for_each(|diagnostic| diagnostic.fit_to_dml(sources));
        list.sort_by_key(|diagnostic| diagnostic.span.start);
        let mut seen = HashSet::new();
        list.retain(|diagnostic| seen.insert((diagnostic.span, diagnostic.message.clone())));
        Self { sources: sources.clone(), list }
    }

    pub fn list(&self) -> &[Diagnostic] {
        &self.list
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.list.iter().take(MAX_SHOWN).map(|mistake| mistake.render(&self.sources)).collect();
        if self.list.len() > MAX_SHOWN {
            parts.push(format!("only the first {MAX_SHOWN} errors are shown"));
        }
        f.write_str(&parts.join("\n\n"))
    }
}

impl std::error::Error for Diagnostics {}
