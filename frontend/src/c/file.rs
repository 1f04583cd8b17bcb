//! A C file's macros, types and constants, and its one annotated function.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use mdh::ScalarType;
use tree_sitter::{Node, Parser, Tree};

use super::macros::{self, Macro};
use super::syntax::{Expr, Function, Pragma, Type, Variable, VariableId};
use super::{CFunction, pragmas};
use crate::ast::Name;
use crate::{Diagnostic, Parsed, Source, Span};

/// Of statements, expressions and macros together.
const MAX_DEPTH: usize = 100;
/// Of the operations and operands of a function, with its macros expanded.
const MAX_NODES: usize = 1 << 15;

pub struct Reader<'a> {
    source: &'a Source,
    /// The places of those that no loop has taken yet.
    pragmas: VecDeque<Range<usize>>,
    pub macros: HashMap<String, Macro>,
    /// The names of the file's other functions.
    pub helpers: Vec<String>,
    types: HashMap<String, Type>,
    pub constants: HashMap<String, Expr>,
    pub variables: Vec<Variable>,
    /// Those in scope, the innermost last.
    pub visible: Vec<VariableId>,
    /// The text of the macro that is being expanded, and where that is used.
    expansion: Option<(String, Span)>,
    prelude: String,
    depth: usize,
    nodes: usize,
}

fn parse(text: &str) -> Tree {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_c::LANGUAGE.into()).expect("the grammar fits the parser");
    parser.parse(text, None).expect("it has a language")
}

/// Without comments.
pub fn parts(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).filter(|part| part.kind() != "comment").collect()
}

pub fn read(source: &Source) -> Parsed<(Function, CFunction)> {
    let (text, places) = pragmas::taken_out(source.text());
    let (tree, mut found) = (parse(&text), None);
    let around = |place: &Range<usize>| tree.root_node().descendant_for_byte_range(place.start, place.end);
    let pragmas =
        places.into_iter().filter(|place| around(place).is_none_or(|node| node.kind() != "comment")).collect();
    let (macros, helpers, types, constants, variables, visible, expansion, prelude, depth, nodes) = Default::default();
    let mut reader = Reader {
        source,
        pragmas,
        macros,
        helpers,
        types,
        constants,
        variables,
        visible,
        expansion,
        prelude,
        depth,
        nodes,
    };
    reader.items(parts(tree.root_node()), &mut found)?;
    found.ok_or_else(|| {
        Diagnostic::new(source.span(0..0), "no function here has a `#pragma mdh`")
            .with_help("put one before a loop nest, with an operator for each loop: `#pragma mdh (++, ++, +)`")
    })
}

impl Reader<'_> {
    pub fn text(&self, node: Node) -> &str {
        &self.expansion.as_ref().map_or(self.source.text(), |(text, _)| text)[node.byte_range()]
    }

    pub fn span(&self, node: Node) -> Span {
        self.expansion.as_ref().map_or(self.source.span(node.byte_range()), |(_, span)| *span)
    }

    pub fn refuse<T>(&self, node: Node, message: impl Into<String>) -> Parsed<T> {
        Err(Diagnostic::new(self.span(node), message))
    }

    pub fn field<'t>(&self, node: Node<'t>, name: &str) -> Parsed<Node<'t>> {
        node.child_by_field_name(name).map_or_else(|| self.refuse(node, format!("this lacks its {name}")), Ok)
    }

    pub fn nested<T>(&mut self, node: Node, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        (self.depth, self.nodes) = (self.depth + 1, self.nodes + 1);
        let outcome = match self.depth > MAX_DEPTH || self.nodes > MAX_NODES {
            true => self.refuse(node, format!("a function may have {MAX_NODES} parts, nested {MAX_DEPTH} deep")),
            false => read(self),
        };
        self.depth -= 1;
        outcome
    }

    fn items(&mut self, items: Vec<Node>, found: &mut Option<(Function, CFunction)>) -> Parsed<()> {
        for item in items {
            let is_annotated = self.pragmas.iter().any(|place| item.byte_range().contains(&place.start));
            let text = self.text(item);
            let matters =
                is_annotated || macros::are_changed_by(text) || text.contains("typedef") || text.contains("const");
            match item.kind() {
                _ if found.is_some() && !is_annotated => continue,
                "preproc_def" | "preproc_function_def" => self.define(item)?,
                "preproc_call" if macros::are_changed_by(text) => {
                    let name = self.text(self.field(item, "argument")?).split(|it| !macros::is_in_name(it)).next();
                    let name = name.unwrap_or_default().to_owned();
                    self.macros.remove(&name);
                }
                "preproc_include" => {}
                "type_definition" => {
                    let (name, ty) = (self.text(self.field(item, "declarator")?).to_owned(), self.type_of(item));
                    self.types.extend(ty.map(|ty| (name, ty)));
                }
                "declaration" if self.is_constant(item) => _ = self.constant(item),
                "preproc_ifdef" | "preproc_if" if !matters => {}
                "preproc_ifdef" => {
                    let (name, other) = (self.field(item, "name")?, item.child_by_field_name("alternative"));
                    let is_taken = self.is_defined(name)? != item.child(0).is_some_and(|word| word.kind() == "#ifndef");
                    let inner = if is_taken { parts(item) } else { other.map_or(Vec::new(), parts) };
                    if other.is_some_and(|other| !is_taken && other.kind() != "preproc_else") {
                        return self.refuse(item, "`#elif` is not evaluated; only `#ifdef`, `#ifndef` and `#else` are");
                    }
                    let inner = inner.into_iter().filter(|part| *part != name && Some(*part) != other).collect();
                    self.nested(item, |reader| reader.items(inner, found))?;
                    continue;
                }
                "preproc_if" => {
                    return self.refuse(item, "`#if` is not evaluated; only `#ifdef`, `#ifndef` and `#else` are");
                }
                "function_definition" if is_annotated && found.is_some() => {
                    return self.refuse(
                        self.field(item, "declarator")?,
                        "only one function of a file may have a `#pragma mdh`",
                    );
                }
                "function_definition" if is_annotated => {
                    self.check_syntax(item)?;
                    self.pragmas.retain(|place| place.start > item.start_byte());
                    *found = Some(self.function(item)?);
                    self.check_no_pragma_before(item.end_byte())?;
                    continue;
                }
                "ERROR" if is_annotated => return self.check_syntax(item),
                "comment" => continue,
                _ if macros::are_changed_by(text) => {
                    return self.refuse(item, "this changes a macro, which only the top level of a file may");
                }
                _ => {
                    let name =
                        item.child_by_field_name("declarator").and_then(|head| head.child_by_field_name("declarator"));
                    let helper =
                        name.filter(|_| item.kind() == "function_definition").map(|name| self.text(name).to_owned());
                    self.helpers.extend(helper);
                    continue;
                }
            }
            self.prelude = format!("{}{}\n", self.prelude, self.text(item).trim_end());
        }
        Ok(())
    }

    pub fn pragma_before(&mut self, end: usize) -> Parsed<Option<Pragma>> {
        let read = |place: Range<usize>| pragmas::read(&self.source.text()[place.clone()], self.source.span(place));
        self.pragmas.pop_front_if(|place| place.start < end).map(read).transpose()
    }

    pub fn check_no_pragma_before(&mut self, end: usize) -> Parsed<()> {
        self.pragma_before(end)?.map_or(Ok(()), |it| Err(Diagnostic::new(it.span, "a `for` loop must follow this")))
    }

    fn check_syntax(&self, mut node: Node) -> Parsed<()> {
        while let Some(inner) = node.children(&mut node.walk()).find(Node::has_error) {
            node = inner;
        }
        match node {
            _ if node.is_missing() => self.refuse(node, format!("expected `{}`", node.kind())),
            _ if node.has_error() => self.refuse(node, "this is not C"),
            _ => Ok(()),
        }
    }

    fn define(&mut self, item: Node) -> Parsed<()> {
        let value = item.child_by_field_name("value").map_or("", |value| self.text(value)).replace("\\\n", " ");
        let parameters = item
            .child_by_field_name("parameters")
            .map(|list| parts(list).into_iter().map(|it| self.text(it).into()).collect());
        self.macros.insert(self.text(self.field(item, "name")?).into(), Macro { parameters, value });
        Ok(())
    }

    /// No header is read, so the C compiler is left to confirm that a macro is not defined.
    fn is_defined(&mut self, node: Node) -> Parsed<bool> {
        let (name, includes) = (self.text(node).to_owned(), |header: &str| {
            self.prelude.lines().any(|it| it.contains("include") && it.contains(header))
        });
        if self.macros.contains_key(&name)
            || ["M_PI", "INFINITY", "NAN"].contains(&name.as_str()) && includes("<math.h>")
        {
            return Ok(true);
        } else if name.starts_with('_') || includes("\"") {
            return self.refuse(node, "the compiler or an included file may define this, and daphne cannot tell");
        }
        self.prelude += &format!(
            "#ifdef {name}\n#error a header defines {name}, and daphne has taken it to be undefined\n#endif\n"
        );
        Ok(false)
    }

    /// What `read` makes of the value of a macro, which stands between the two texts `around` it. `arguments` are given for a call.
    pub fn expanded<T>(
        &mut self,
        name: Node,
        arguments: Option<&[Node]>,
        around: [&str; 2],
        read: impl FnOnce(&mut Self, Node) -> Parsed<T>,
    ) -> Option<Parsed<T>> {
        let own = self.macros.get(self.text(name)).filter(|own| own.parameters.is_some() == arguments.is_some())?;
        let text = match own.expansion(&Vec::from_iter(arguments.into_iter().flatten().map(|it| self.text(*it)))) {
            Ok(value) => format!("{}{value}\n{}", around[0], around[1]),
            Err(why) => return Some(self.refuse(name, why)),
        };
        let (tree, span) = (parse(&text), self.span(name));
        let declaration = match parts(tree.root_node())[..] {
            [only] if !only.has_error() => only,
            _ => return Some(self.refuse(name, "this macro is no single value or type")),
        };
        let outer = self.expansion.replace((text, span));
        let outcome = self.nested(declaration, |reader| read(reader, declaration));
        self.expansion = outer;
        Some(outcome)
    }

    fn constant(&mut self, item: Node) -> Parsed<()> {
        let ty = self.type_of(item)?.scalar;
        for declarator in parts(item).into_iter().filter(|part| part.kind() == "init_declarator") {
            let value = self.expression(self.field(declarator, "value")?)?.cast(ty);
            self.constants.insert(self.text(self.field(declarator, "declarator")?).into(), value);
        }
        Ok(())
    }

    fn is_constant(&self, declaration: Node) -> bool {
        parts(declaration).into_iter().any(|part| part.kind() == "type_qualifier" && self.text(part) == "const")
    }

    /// That of a declaration, before any `*` or `[]`.
    pub fn type_of(&mut self, declaration: Node) -> Parsed<Type> {
        self.named_type(self.field(declaration, "type")?)
    }

    pub fn named_type(&mut self, node: Node) -> Parsed<Type> {
        if let Some(ty) = self.expanded(node, None, ["", " x;"], Self::type_of) {
            return ty;
        }
        let words = Vec::from_iter(self.text(node).split_whitespace());
        let (has, spelling) = (|word| words.contains(&word), words.join(" "));
        let integer =
            |bytes| ScalarType::of_kind(if has("unsigned") { mdh::Kind::Unsigned } else { mdh::Kind::Signed }, bytes);
        let scalar = match spelling.as_str() {
            name if let Some(ty) = self.types.get(name) => return Ok(ty.clone()),
            "size_t" => Some(ScalarType::Ui64),
            "ptrdiff_t" | "ssize_t" => Some(ScalarType::Si64),
            name if let Some(ty) = ScalarType::ALL.into_iter().find(|ty| !ty.is_half() && ty.c_name() == name) => {
                Some(ty)
            }
            "char" => {
                return self.refuse(node, "whether `char` has a sign depends on the CPU; write `int8_t` or `uint8_t`");
            }
            _ if !words.iter().all(|word| ["signed", "unsigned", "char", "short", "int", "long"].contains(word)) => {
                None
            }
            _ => integer(
                [("char", 1), ("short", 2), ("long", 8)].iter().find(|(word, _)| has(word)).map_or(4, |it| it.1),
            ),
        };
        match scalar {
            Some(scalar) => Ok(Type { scalar, spelling }),
            None => self.refuse(node, format!("`{spelling:.60}` is no type of integers or floats of up to 64 bits")),
        }
    }

    /// Brings one name of a declaration into scope.
    pub fn declare(&mut self, declaration: Node, mut declarator: Node) -> Parsed<VariableId> {
        let (ty, mut axes) = (self.type_of(declaration)?, Vec::new());
        while declarator.kind() != "identifier" {
            match declarator.kind() {
                "array_declarator" => {
                    axes.push(declarator.child_by_field_name("size").map(|it| self.expression(it)).transpose()?)
                }
                "pointer_declarator" => axes.push(None),
                "parenthesized_declarator" => {}
                _ => return self.refuse(declarator, "this is neither a number nor an array of numbers"),
            }
            let inner = declarator.child_by_field_name("declarator").or(parts(declarator).pop());
            declarator = inner.map_or_else(|| self.refuse(declarator, "this has no name"), Ok)?;
        }
        axes.reverse();
        if axes.iter().skip(1).any(Option::is_none) {
            return self
                .refuse(declaration, "rows behind pointers may lie anywhere; declare it as in `double A[n][m]`");
        }
        if self.macros.get(self.text(declarator)).is_some_and(|own| own.parameters.is_none()) {
            return self.refuse(declarator, "a macro cannot stand for the name of a variable");
        }
        let name = Name { text: self.text(declarator).into(), span: self.span(declarator) };
        self.visible.push(self.variables.len());
        self.variables.push(Variable { name, ty, is_constant: self.is_constant(declaration), axes });
        Ok(self.variables.len() - 1)
    }

    fn function(&mut self, item: Node) -> Parsed<(Function, CFunction)> {
        let (head, block) = (self.field(item, "declarator")?, self.field(item, "body")?);
        if head.kind() != "function_declarator" {
            return self.refuse(head, "the function must return nothing or a number");
        }
        let (name, list) = (self.field(head, "declarator")?, self.field(head, "parameters")?);
        let returned = (self.text(self.field(item, "type")?) != "void").then(|| self.type_of(item)).transpose()?;
        for parameter in parts(list) {
            self.declare(parameter, self.field(parameter, "declarator")?)?;
        }
        let (parameters, mut statements) = (self.variables.len(), parts(block));
        let last = statements.pop_if(|last| last.kind() == "return_statement").and_then(|last| parts(last).pop());
        let body = self.sequence(statements)?;
        let result = match (&returned, last) {
            (Some(ty), Some(value)) => Some(self.expression(value)?.cast(ty.scalar)),
            (Some(_), None) => return self.refuse(head, "this function must end with `return`"),
            (None, _) => None,
        };
        let scalars =
            self.variables[..parameters].iter().filter(|it| it.axes.is_empty()).map(|it| it.name.text.clone());
        let exported = CFunction {
            path: self.source.name().into(),
            prelude: self.prelude.clone(),
            return_type: returned.map_or("void".into(), |ty| ty.spelling),
            parameters: Vec::new(),
            parameter_list: self.text(list).into(),
            body: self.text(block).into(),
            scalars: scalars.collect(),
            outputs: Vec::new(),
            pointers: Vec::new(),
        };
        let (name, variables) =
            (Name { text: self.text(name).into(), span: self.span(name) }, std::mem::take(&mut self.variables));
        self.visible.clear();
        Ok((Function { name, parameters, variables, body, result }, exported))
    }
}
