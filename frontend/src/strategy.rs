//! Strategy files, from text to an [`elevate::Program`].

mod equations;
mod parser;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use elevate::{Expression, ExpressionId, Program, Signature};

use self::parser::{File, Node, Syntax};
use crate::ast::Name;
use crate::source::identity;
use crate::{Cursor, Diagnostic, Diagnostics, Source, Sources, Span};

const MAX_FILES: usize = 200;

/// What a strategy may name without defining it.
pub struct Environment<'a> {
    pub primitives: &'a [Signature],
    /// Texts that are imported by a name. The first is imported everywhere.
    pub libraries: &'a [(&'a str, &'a str)],
}

#[derive(Debug)]
pub struct StrategyFile {
    pub program: Program,
    /// The file's last expression, unless it has only definitions.
    pub main: Option<ExpressionId>,
    /// Its own algebraic rules, and those of its imports.
    pub equations: Vec<ir::Equation>,
    names: Names,
    spans: Vec<Span>,
    sources: Sources,
}

/// The number of each definition that a file sees, and of its parameters.
type Names = HashMap<String, (usize, usize)>;

struct Loader<'a> {
    environment: &'a Environment<'a>,
    result: StrategyFile,
    /// `None` for those whose imports are being followed.
    loaded: HashMap<PathBuf, Option<Names>>,
    mistakes: Vec<Diagnostic>,
}

pub fn load(source: &Source, environment: &Environment) -> Result<StrategyFile, Diagnostics> {
    let (program, main, equations, names, spans) = Default::default();
    let result = StrategyFile { program, main, equations, names, spans, sources: Sources::new(source) };
    let loaded = [(identity(source.name().as_ref()), None)].into();
    let mut loader = Loader { environment, result, loaded, mistakes: Vec::new() };
    let prelude =
        loader.import(environment.libraries[0].0, Path::new(""), &Names::new()).expect("the prelude is sound");
    (loader.result.names, loader.result.main) = loader.file(source, &prelude);
    match loader.mistakes.is_empty() {
        true => Ok(loader.result),
        false => Err(Diagnostics::across(&loader.result.sources, loader.mistakes)),
    }
}

impl StrategyFile {
    /// The body of a definition without parameters.
    pub fn constant(&self, name: &str) -> Option<ExpressionId> {
        self.names
            .get(name)
            .filter(|(_, parameters)| *parameters == 0)
            .map(|&(number, _)| self.program.definitions[number])
    }

    /// `origin` is an expression and the calls that led to it. Without one, the whole strategy is blamed.
    pub fn mistake(&self, message: String, origin: &[ExpressionId]) -> Diagnostics {
        let mut spans = origin.iter().chain(self.main.iter().filter(|_| origin.is_empty())).map(|&id| self.spans[id]);
        let mistake = Diagnostic::new(spans.next().unwrap_or_default(), message);
        Diagnostics::across(&self.sources, vec![Diagnostic { calls: spans.collect(), ..mistake }])
    }
}

impl Loader<'_> {
    /// What it defines or imports, and its last expression.
    fn file(&mut self, source: &Source, prelude: &Names) -> (Names, Option<ExpressionId>) {
        let File { imports, definitions, equations, main } =
            parser::file(&mut Cursor::new(source)).unwrap_or_else(|mistake| {
                self.mistakes.push(mistake);
                File::default()
            });
        let (mut names, earlier) = (Names::new(), self.mistakes.len());
        for Name { text, span } in imports {
            match self.import(&text, &Path::new(source.name()).with_file_name(""), prelude) {
                Ok(imported) => names.extend(imported),
                Err(message) => self.mistakes.push(Diagnostic::new(span, message)),
            }
        }
        // Each use of what a broken import defines would be another mistake.
        if self.mistakes.len() > earlier {
            return (names, None);
        }
        for (Name { text, span }, equation) in equations {
            let mut primitives = self.environment.primitives.iter().chain(elevate::GENERIC);
            if primitives.any(|(name, _)| *name == text) || self.result.equations.iter().any(|known| known.name == text)
            {
                self.mistakes.push(Diagnostic::new(span, format!("there is a rule `{text}` already")));
            }
            self.result.equations.push(equation);
        }
        let first = self.result.program.definitions.len();
        for (number, (Name { text, span }, parameters, _)) in (first..).zip(&definitions) {
            if names.insert(text.clone(), (number, parameters.len())).is_some_and(|(other, _)| other >= first) {
                self.mistakes.push(Diagnostic::new(*span, format!("`{text}` is defined twice")));
            }
        }
        let visible = prelude.clone().into_iter().chain(names.clone()).collect();
        for (_, parameters, body) in &definitions {
            let body = self.resolve(body, parameters, &visible, false);
            self.result.program.definitions.push(body);
        }
        (names, main.map(|main| self.resolve(&main, &[], &visible, true)))
    }

    fn import(&mut self, written: &str, folder: &Path, prelude: &Names) -> Result<Names, String> {
        let library = self.environment.libraries.iter().find(|(name, _)| *name == written);
        let path = if library.is_some() { format!("<{written}>").into() } else { folder.join(written) };
        if let Some(known) = self.loaded.get(&identity(&path)) {
            return known.clone().ok_or_else(|| format!("{} would import itself", path.display()));
        }
        if self.loaded.len() > MAX_FILES {
            return Err(format!("a strategy may have at most {MAX_FILES} imports in all"));
        }
        let source =
            library.map_or_else(|| Source::read(&path), |(_, text)| Ok(Source::new(&path.to_string_lossy(), text)));
        let source = source.and_then(|source| self.result.sources.add(source)).map_err(|error| error.to_string())?;
        self.loaded.insert(identity(&path), None);
        let (names, _) = self.file(&source, prelude);
        self.loaded.insert(identity(&path), Some(names.clone()));
        Ok(names)
    }

    /// An unknown name may be a word, such as an operand's, unless it `is_strategy`.
    fn resolve(
        &mut self,
        Node { syntax, span }: &Node,
        parameters: &[Name],
        names: &Names,
        is_strategy: bool,
    ) -> ExpressionId {
        let mut all = |nodes: &[Node], is_strategy| {
            Vec::from_iter(nodes.iter().map(|node| self.resolve(node, parameters, names, is_strategy)))
        };
        let expression = match syntax {
            Syntax::Leaf(leaf) => leaf.clone(),
            Syntax::Sequence(parts) => Expression::Sequence(all(parts, true)),
            Syntax::LeftChoice(parts) => Expression::LeftChoice(all(parts, true)),
            Syntax::Alternatives(parts) => Expression::Alternatives(all(parts, is_strategy)),
            Syntax::Arithmetic(operator, parts) => {
                Expression::Arithmetic(*operator, all(&parts[..], false).try_into().expect("it has two"))
            }
            Syntax::Range(parts) => Expression::Range(all(&parts[..], false).try_into().expect("it has three")),
            Syntax::Call(name, arguments) => {
                let takes_strategy = !names.contains_key(&name.text)
                    && elevate::GENERIC.iter().any(|(own, count)| *own == name.text && *count.end() == 1);
                let arguments = all(arguments, takes_strategy);
                self.call(name, arguments, parameters, names, is_strategy).unwrap_or_else(|mistake| {
                    self.mistakes.push(mistake);
                    Expression::Hole
                })
            }
        };
        self.result.spans.push(*span);
        self.result.program.expressions.push(expression);
        self.result.spans.len() - 1
    }

    fn call(
        &self,
        Name { text, span }: &Name,
        arguments: Vec<ExpressionId>,
        parameters: &[Name],
        names: &Names,
        is_strategy: bool,
    ) -> Result<Expression, Diagnostic> {
        let (given, primitives) = (arguments.len(), || self.environment.primitives.iter().chain(elevate::GENERIC));
        let (wanted, expression) =
            if let Some(position) = parameters.iter().position(|parameter| parameter.text == *text) {
                (0..=0, Expression::Parameter(position))
            } else if let Some(&(number, count)) = names.get(text) {
                (count..=count, Expression::Defined(number, arguments))
            } else if given == 0 && (!is_strategy || self.result.equations.iter().any(|rule| rule.name == text)) {
                return Ok(Expression::Primitive(text.clone(), arguments));
            } else if let Some((_, wanted)) = primitives().find(|(name, _)| name == text) {
                (wanted.clone(), Expression::Primitive(text.clone(), arguments))
            } else {
                let mut defined: Vec<_> =
                    names.keys().map(String::as_str).chain(parameters.iter().map(|it| it.text.as_str())).collect();
                defined.sort_unstable();
                let known = primitives()
                    .map(|(name, _)| &**name)
                    .chain(defined)
                    .filter(|_| self.mistakes.len() < crate::diagnostic::MAX_SHOWN);
                return Err(Diagnostic::new(*span, format!("unknown strategy `{text}`")).suggesting(text, known));
            };
        let count = match (*wanted.start(), *wanted.end()) {
            _ if wanted.contains(&given) => return Ok(expression),
            (least, most) if least == most => least.to_string(),
            (least, usize::MAX) => format!("at least {least}"),
            (least, most) => format!("{least} to {most}"),
        };
        let noun = if count.ends_with(" 1") || count == "1" { "argument" } else { "arguments" };
        Err(Diagnostic::new(*span, format!("`{text}` takes {count} {noun}, and is given {given}")))
    }
}
