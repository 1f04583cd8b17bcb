//! DaphneDSL scripts, from text to DaphneIR.

mod arguments;
mod hints;
mod imports;
pub mod library;
mod masks;
mod refused;
mod statement;
mod translate;

use std::collections::BTreeMap;

pub use hints::builtin_of_operation;
pub use imports::ImportPaths;
pub use translate::{Entry, Names};

pub(crate) use self::statement::{is_reserved, value_type_named};
pub(crate) use self::translate::FORMS;
pub(crate) use arguments::unquoted;

use crate::{Diagnostic, Diagnostics, Source, Sources};

/// The text of each script argument, by its name.
pub type Arguments<'a> = BTreeMap<&'a str, &'a str>;

/// `builtins` are those that it may call. Reports every syntax error; or, if there is none, every wrong name, call
/// and argument. The program's spans lie in the sources that come with it.
pub fn compile(
    source: &Source,
    arguments: &Arguments,
    import_paths: &ImportPaths,
    builtins: &[&'static ir::Builtin],
) -> Result<(ir::Program, Sources), Diagnostics> {
    let (program, _, sources) = compile_from(source, None, arguments, import_paths, builtins)?;
    debug_assert_eq!(program.verify(), Ok(()), "{program}");
    Ok((program, sources))
}

/// As [`compile`]. With an `entry`, the program's body takes the inputs of that function, and yields its results.
pub fn compile_from(
    source: &Source,
    entry: Option<&Entry>,
    arguments: &Arguments,
    import_paths: &ImportPaths,
    builtins: &[&'static ir::Builtin],
) -> Result<(ir::Program, Names, Sources), Diagnostics> {
    let mut sources = Sources::new(source);
    let (program, names) = translated(source, entry, arguments, import_paths, builtins, &mut sources)
        .map_err(|mistakes| Diagnostics::across(&sources, mistakes))?;
    Ok((program, names, sources))
}

/// `source` is one of `sources`, to which its imports are added.
pub(crate) fn translated(
    source: &Source,
    entry: Option<&Entry>,
    arguments: &Arguments,
    import_paths: &ImportPaths,
    builtins: &[&'static ir::Builtin],
    sources: &mut Sources,
) -> Result<(ir::Program, Names), Vec<Diagnostic>> {
    translate::translate(&imports::parse_with_imports(source, import_paths, sources)?, entry, arguments, builtins)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_NESTING;

    fn compiled(text: &str) -> Result<String, Vec<String>> {
        let messages = |all: Diagnostics| all.list().iter().map(|mistake| mistake.message.clone()).collect();
        let builtins = Vec::from_iter(ir::builtins::all());
        compile(&Source::new("test", text), &Arguments::new(), &ImportPaths::new(), &builtins)
            .map(|(program, _)| program.to_string())
            .map_err(messages)
    }

    #[test]
    fn only_outer_variables_that_a_loop_assigns_are_its_state() {
        let expected = r#"
  %0 = "daphne.for"(%c1, %c9, %c2, %c0) ({
  ^bb0(%1: !scalar, %2: !scalar):
    %3 = "daphne.+"(%2, %1) : (!scalar, !scalar) -> !scalar
    "daphne.yield"(%3) : (!scalar) -> ()
  }) : (!scalar, !scalar, !scalar, !scalar) -> !scalar
"#;
        let listing = compiled("s = 0; for (i in 1:9:2) { next = s + i; s = next; }").unwrap();
        assert!(listing.contains(expected), "{listing}");
    }

    #[test]
    fn nesting_up_to_the_limit_compiles_and_beyond_it_is_one_error() {
        let nested =
            |open: &str, close: &str, depth| format!("x = 1; {} x = 2; {}", open.repeat(depth), close.repeat(depth));
        for (open, close) in [("{", "}"), ("if (x) ", ""), ("while (x) ", ""), ("for (i in 1:2) ", "")] {
            assert!(compiled(&nested(open, close, MAX_NESTING - 2)).is_ok(), "{open}");
            assert_eq!(compiled(&nested(open, close, 50_000)).unwrap_err().len(), 1, "{open}");
        }
    }
}
