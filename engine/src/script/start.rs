//! A file as DaphneIR: a script from its first stage, and a `.mlir` file from the stage that it records.

use std::path::Path;

use frontend::mlir::Module;
use frontend::{Source, Sources, dml};
use runtime::Mode;

use super::{Error, Extension, Settings, Stage, external_builtin};

pub(super) struct Start {
    pub program: ir::Program,
    pub sources: Sources,
    pub stage: Stage,
    pub selects_matrix_repr: bool,
}

impl Start {
    pub fn of(source: &Source, arguments: &[(String, String)], settings: &Settings) -> Result<Self, Error> {
        let is_ir = Path::new(source.name()).extension().is_some_and(|end| end.eq_ignore_ascii_case("mlir"));
        match arguments.first() {
            _ if !is_ir => Self::of_script(source, arguments, settings),
            Some((name, _)) => Err(Error::ArgumentForIr(name.clone())),
            None => Self::of_ir(source, settings).map_err(Error::Rejected),
        }
    }

    fn of_script(source: &Source, arguments: &[(String, String)], settings: &Settings) -> Result<Self, Error> {
        let (by_name, builtins) = (by_name(arguments)?, with_extensions(settings)?);
        let selects_matrix_repr = settings.select_matrix_repr;
        let compiled = match dml::is_dml(source.name().as_ref()) {
            true => dml::compile(source, &for_dml(&by_name, settings, &builtins)),
            false => frontend::script::compile(source, &by_name, &settings.imports, &builtins),
        };
        let (program, sources) = compiled.map_err(Error::Rejected)?;
        Ok(Self { program, sources, stage: Stage::Parsing, selects_matrix_repr })
    }

    fn of_ir(source: &Source, settings: &Settings) -> Result<Self, frontend::Diagnostics> {
        let stages = Stage::OF_IR.map(|stage| stage.to_string());
        let mut module = Module::parse(source, &stages.each_ref().map(String::as_str))?;
        let selects_matrix_repr = module.selects_matrix_repr || settings.select_matrix_repr;
        module.link(|json| external_builtin(&serde_json::from_str(json).map_err(|error| error.to_string())?))?;
        let program = module.program(&builtins(selects_matrix_repr))?;
        Ok(Self { program, sources: Sources::new(source), stage: Stage::OF_IR[module.stage], selects_matrix_repr })
    }
}

/// A DML script as DaphneDSL, with the files that it was made from. The arguments only tell what its files hold, and
/// what `eval` may call.
pub fn convert(
    source: &Source,
    arguments: &[(String, String)],
    settings: &Settings,
) -> Result<(String, Sources), Error> {
    dml::convert(source, &for_dml(&by_name(arguments)?, settings, &with_extensions(settings)?)).map_err(Error::Rejected)
}

fn for_dml<'a>(
    arguments: &'a frontend::script::Arguments,
    settings: &'a Settings,
    builtins: &'a [&'static ir::Builtin],
) -> dml::Settings<'a> {
    dml::Settings { arguments, library: settings.dml_path.as_deref(), builtins, stated_kind: formats::mtd::stated_kind }
}

pub(super) fn by_name(arguments: &[(String, String)]) -> Result<frontend::script::Arguments<'_>, Error> {
    let mut by_name = frontend::script::Arguments::new();
    for (name, value) in arguments {
        if by_name.insert(name, value).is_some() {
            return Err(Error::RepeatedArgument(name.clone()));
        }
    }
    Ok(by_name)
}

pub(super) fn with_extensions(settings: &Settings) -> Result<Vec<&'static ir::Builtin>, Error> {
    let constructors =
        settings.plugins.data_types.iter().map(|ty| external_builtin(&ir::External::DataType(ty.clone())));
    let extensions =
        settings.extensions.iter().map(Extension::builtin).chain(constructors).map(|it| it.map_err(Error::Extension));
    builtins(settings.select_matrix_repr).into_iter().map(Ok).chain(extensions).collect()
}

fn builtins(selects_matrix_repr: bool) -> Vec<&'static ir::Builtin> {
    runtime::builtins(if selects_matrix_repr { Mode::SelectSparse } else { Mode::Plain })
}
