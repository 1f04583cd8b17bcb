//! The options of upstream DAPHNE, so that its command lines run unchanged.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args};
use engine::script::{Extension, Plugins, read_catalogue};
use frontend::script::ImportPaths;
use serde_json::{Map, Value};

use super::say;

const HEADING: &str = "Options of upstream DAPHNE";
const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// They steer parts of upstream's compiler and scheduler that have no counterpart here.
const IGNORED_SWITCHES: &str = "vec vec-restricted codegen mlir-hybrid-codegen columnar optimistic-splitting \
    no-phy-op-selection no-obj-ref-mgnt no-ipa-const-propa matmul-tile matmul-invert-loops pre-partition pin-workers \
    hyperthreading debug-mt enable-property-recording enable-property-insert";
const IGNORED_OPTIONS: &str = "libdir partitioning queue_layout victim_selection grain-size phy-batch-size \
    matmul-vec-size-bits matmul-unroll-factor matmul-unroll-jam-factor matmul-num-vec-registers \
    matmul-fixed-tile-sizes properties-file-path dist_backend max-distr-chunk-size hdfs-ip hdfs-username";

const BOOLEAN_KEYS: &str = "use_cuda use_vectorized_exec use_vectorized_restricted use_obj_ref_mgnt \
    use_optimistic_splitting use_ipa_const_propa use_phy_op_selection use_mlir_codegen use_columnar matmul_tile \
    matmul_use_fixed_tile_sizes matmul_invert_loops cuda_fuse_any vectorized_single_queue debug_llvm useHdfs \
    force_cuda enable_property_recording enable_property_insert explain_columnar explain_kernels explain_llvm \
    explain_parsing explain_parsing_simplified explain_property_inference explain_select_matrix_repr \
    explain_transfer_data_props explain_sql explain_phy_op_selection explain_type_adaptation explain_vectorized \
    explain_obj_ref_mgnt explain_mlir_codegen explain_mlir_codegen_sparsity_exploiting_op_fusion \
    explain_mlir_codegen_daphneir_to_mlir explain_mlir_codegen_mlir_specific";
const NUMBER_KEYS: &str = "matmul_vec_size_bits matmul_unroll_factor matmul_unroll_jam_factor \
    matmul_num_vec_registers numberOfThreads minimumTaskSize phyBatchSize sparsity_threshold";
const SCHEMES: &str = "STATIC SS GSS TSS FAC2 TFSS FISS VISS PLS MSTATIC MFSC PSS";
const IMPORT_PATHS: &str = "daphnedsl_import_paths";

#[derive(Args)]
#[command(args = ignored())]
pub(super) struct Upstream {
    /// A JSON file whose `daphnedsl_import_paths` say where imports are found
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    config: Option<PathBuf>,
    /// Store matrices with few cells other than 0 as sparse ones
    #[arg(long, alias = "select-matrix-representations", help_heading = HEADING, value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    select_matrix_repr: Option<bool>,
    /// A catalogue of data types, file formats and implementations of built-ins; above priority 0 those need no hint
    #[arg(long, value_name = "CATALOG[:PRIORITY]", help_heading = HEADING)]
    kernel_ext: Vec<String>,
    /// Share the work among the ranks that `mpirun` or `srun` has started
    #[arg(long, help_heading = HEADING, action = ArgAction::Count)]
    distributed: u8,
    /// Switches whose effect would be missed
    #[arg(long, aliases = ["fpgaopencl", "enable-hdfs"], hide = true, action = ArgAction::Count)]
    cuda: u8,
    #[arg(long, alias = "enable-profiling", hide = true, action = ArgAction::Count)]
    statistics: u8,
}

impl Upstream {
    pub fn settings(&self) -> Result<engine::script::Settings> {
        let (extensions, plugins) = read_catalogues(&self.kernel_ext)?;
        Ok(engine::script::Settings {
            extensions,
            plugins,
            imports: self.import_paths()?,
            select_matrix_repr: self.select_matrix_repr == Some(true),
            ..Default::default()
        })
    }

    pub fn is_distributed(&self) -> bool {
        self.distributed > 0
    }

    /// Checks them all, and gives what they say about imports.
    fn import_paths(&self) -> Result<ImportPaths> {
        if self.cuda > 0 {
            say("warning: --cuda, --fpgaopencl and --enable-hdfs have no effect; --target picks a device");
        }
        if self.statistics > 0 {
            say("warning: --statistics and --enable-profiling have no effect; --timing says where the time goes");
        }
        let Some(path) = &self.config else { return Ok(ImportPaths::new()) };
        read_config(path).with_context(|| format!("cannot use the configuration {}", path.display()))
    }
}

fn ignored() -> Vec<Arg> {
    let named = |name: &'static str| Arg::new(name).long(name).hide(true).action(ArgAction::Append);
    let switch = |name| named(name).num_args(0..=1).require_equals(true).value_parser(BoolishValueParser::new());
    IGNORED_SWITCHES.split(' ').map(switch).chain(IGNORED_OPTIONS.split(' ').map(named)).collect()
}

fn read_catalogues(values: &[String]) -> Result<(Vec<Extension>, Plugins)> {
    let (mut extensions, mut plugins) = Default::default();
    for value in values {
        let (file, priority) = value.rsplit_once(':').filter(|_| !Path::new(value).is_file()).unwrap_or((value, "0"));
        let Ok(priority) = priority.parse() else {
            bail!("--kernel-ext {value}: the priority `{priority}` is no 64-bit integer")
        };
        read_catalogue(file.as_ref(), priority, &mut extensions, &mut plugins)
            .with_context(|| format!("--kernel-ext: the catalogue {file} cannot be loaded"))?;
    }
    Ok((extensions, plugins))
}

fn read_config(path: &Path) -> Result<ImportPaths> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_CONFIG_BYTES).read_to_string(&mut text)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            say(format_args!("warning: there is no configuration {}; going on without it", path.display()));
            return Ok(ImportPaths::new());
        }
        other => other?,
    };
    let mut settings: Map<String, Value> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    let paths = settings.remove(IMPORT_PATHS).map(serde_json::from_value).transpose();
    settings.iter().try_for_each(|(key, value)| check_setting(key, value))?;
    Ok(paths.with_context(|| format!("`{IMPORT_PATHS}` must map names to lists of folders"))?.unwrap_or_default())
}

fn check_setting(key: &str, value: &Value) -> Result<()> {
    let among = |words: &str, word: &str| words.split(' ').any(|known| known == word);
    let (fits, wanted) = match key {
        _ if among(BOOLEAN_KEYS, key) => (value.is_boolean(), "true or false".into()),
        _ if among(NUMBER_KEYS, key) => (value.is_number(), "a number".into()),
        "hdfsAddress" | "hdfsUsername" | "libdir" | "properties_file_path" => (value.is_string(), "a string".into()),
        "matmul_fixed_tile_sizes" | "cuda_devices" => {
            (value.as_array().is_some_and(|items| items.iter().all(Value::is_number)), "a list of numbers".into())
        }
        "logging" => (value.is_array() || value.is_object(), "a list".into()),
        "taskPartitioningScheme" => {
            (value.as_str().is_some_and(|name| among(SCHEMES, name)), format!("one of {}", SCHEMES.replace(' ', ", ")))
        }
        _ => bail!("unknown key `{key}`"),
    };
    ensure!(fits, "`{key}` must be {wanted}, not {value}");
    Ok(())
}
