//! Winners as text, for moving them between databases. It holds configurations and never machine code.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use engine::{self, relatives, text};
use frontend::Source;
use lowering::Config;
use mdh::Kernel;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use tuning_db::{Code, Database, Key, Merged, Offer, Platform, Record, Subject, Winner};

use crate::roofline::Roofline;

const FORMAT: u32 = 1;
const HEADER: &str = "# Tuning records of daphne. `daphne db import FILE` merges them into a database.\n";

#[derive(Serialize)]
struct Written {
    format: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    record: Vec<Entry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    roofline: Vec<Limits>,
}

/// Each entry is judged on its own, so that one that is wrong costs no other.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    record: Vec<Spanned<toml::Table>>,
    #[serde(default)]
    roofline: Vec<Spanned<toml::Table>>,
}

/// What a new search changes stands together, after what identifies the record.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    description: String,
    kernel: String,
    sizes: Vec<i64>,
    device: String,
    threads: u32,
    best_s: Option<f64>,
    default_s: Option<f64>,
    config: String,
    pins: String,
    definition: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    device: String,
    threads: u32,
    rates: String,
}

/// The valid contents of some exports.
#[derive(Default)]
pub struct Shipment {
    offers: Vec<Offer>,
    rooflines: BTreeMap<Platform, String>,
    /// For each entry that was left out: its place, and why.
    pub refusals: Vec<String>,
}

/// The same winners give the same text, in whatever order and at whatever time they were stored.
pub fn export(database: &Database) -> Result<String> {
    let mut records = database.records()?;
    records.sort_by_cached_key(|it| (it.name.clone(), it.key.kernel.clone(), it.key.sizes.clone(), it.key.platform()));
    let entry = |record: Record| {
        let definition = database.definition(&record)?;
        let Record { key: Key { kernel, sizes, device, threads }, name, description, winner, .. } = record;
        let Winner { config, pins, best_s, default_s } = winner;
        let [best_s, default_s] =
            [best_s, default_s].map(|time| time.and_then(|time| format!("{time:.3e}").parse().ok()));
        Ok(Entry { name, description, kernel, sizes, device, threads, best_s, default_s, config, pins, definition })
    };
    let record = records.into_iter().map(entry).collect::<Result<_>>()?;
    let limits = |(Platform { device, threads }, rates)| Limits { device, threads, rates };
    let roofline = database.rooflines()?.into_iter().map(limits).collect();
    Ok(HEADER.to_owned() + &toml::to_string(&Written { format: FORMAT, record, roofline })?)
}

impl Shipment {
    /// Fails if the file as a whole is no export.
    pub fn add(&mut self, source: &Source) -> Result<()> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let (name, text) = (source.name(), source.text());
        let not_an_export = || format!("{name} is not what `daphne db export` writes");
        let Versioned { format } = toml::from_str(text).with_context(not_an_export)?;
        ensure!(format <= FORMAT, "{name} was written by a newer daphne (format {format}; this one knows {FORMAT})");
        let Read { record, roofline, .. } = toml::from_str(text).with_context(not_an_export)?;
        let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let mut refuse = |start: usize, error: anyhow::Error| {
            let (line, why) = (line_ends.partition_point(|&end| end < start) + 1, format!("{error:#}"));
            self.refusals.push(format!("{name}:{line}: {}", why.trim().replace(char::is_control, " ")));
        };
        for table in record {
            let start = table.span().start;
            self.offers.extend(offer(table.into_inner()).map_err(|error| refuse(start, error)));
        }
        for table in roofline {
            let start = table.span().start;
            self.rooflines.extend(limits(table.into_inner()).map_err(|error| refuse(start, error)));
        }
        Ok(())
    }

    /// A roofline that the database has stays.
    pub fn merge_into(&self, database: &mut Database) -> Result<Vec<Merged>> {
        let merged = database
            .merge(&self.offers, |offer, held| validate(&offer.key, &offer.subject.definition, held).is_ok())?;
        let known = database.rooflines()?;
        for (platform, rates) in self.rooflines.iter().filter(|(platform, _)| !known.contains_key(platform)) {
            database.store_roofline(platform, rates)?;
        }
        Ok(merged)
    }

    /// Stores the code of the winners for its keys, on the devices of this machine. Returns how many had none.
    pub fn compile_into(&self, database: &mut Database) -> Result<usize> {
        let mut compiled = 0;
        for Offer { key, subject, .. } in &self.offers {
            let Some((target, winner)) = engine::target::target_of(&key.platform()).zip(database.winner(key)?) else {
                continue;
            };
            let ((kernel, config, _), device) =
                (validate(key, &subject.definition, &winner.config)?, engine::target::Device::open(target)?);
            let code = device.description().code_key(key, &winner.config);
            if !matches!(database.code(code)?, Code::Valid(_)) {
                let object =
                    device.compile(&kernel, &config).with_context(|| format!("cannot compile {}", subject.name))?;
                database.store_code([(code, &object[..])])?;
                compiled += 1;
            }
        }
        Ok(compiled)
    }
}

fn offer(table: toml::Table) -> Result<Offer> {
    let Entry { name, kernel, sizes, device, threads, best_s, default_s, config, pins, definition, .. } =
        table.try_into()?;
    ensure!(text::is_label(&name), "its name is empty or has a control character");
    let Platform { device, threads } = platform(device, threads)?;
    let key = Key { kernel, sizes, device, threads };
    let check = || {
        ensure!(
            [best_s, default_s].iter().flatten().all(|time| time.is_finite() && *time > 0.0),
            "a time is not positive"
        );
        let pins: tuner::Pins = serde_json::from_str(&pins).context("its pins cannot be read")?;
        Ok((validate(&key, &definition, &config)?, pins))
    };
    let ((kernel, config, _), pins) = check().with_context(|| name.clone())?;
    // Written anew, since stored code is found by the text of its configuration.
    let winner =
        Winner { config: serde_json::to_string(&config)?, pins: serde_json::to_string(&pins)?, best_s, default_s };
    let (description, likeness) = (engine::describe(&kernel, &key.sizes), relatives::likeness(&kernel, &key.sizes));
    Ok(Offer { key, subject: Subject { name, description, definition, likeness }, winner })
}

fn limits(table: toml::Table) -> Result<(Platform, String)> {
    let Limits { device, threads, rates } = table.try_into()?;
    Roofline::parse(&rates)?;
    Ok((platform(device, threads)?, rates))
}

fn platform(device: String, threads: u32) -> Result<Platform> {
    ensure!(text::is_label(&device), "its device is empty or has a control character");
    ensure!(threads as usize <= machine::MOST_THREADS, "it has more than {} threads", machine::MOST_THREADS);
    Ok(Platform { device, threads })
}

/// A record's kernel and configuration, with its schedule as text, if this version can use them. The limits of a device are checked if this machine has it.
pub fn validate(key: &Key, definition: &str, config: &str) -> Result<(Kernel, Config, String)> {
    let kernel: Kernel = serde_json::from_str(definition).context("its kernel cannot be read")?;
    ensure!(kernel.key() == key.kernel, "its kernel does not have its key");
    let names = kernel.buffers.values().map(|buffer| &buffer.name).chain([&kernel.name]);
    ensure!(!names.into_iter().any(|name| name.contains(char::is_control)), "a name has a control character");
    if key.sizes.len() != kernel.size_arguments {
        bail!("it has {}, and its kernel takes {}", text::count(key.sizes.len(), "size"), kernel.size_arguments);
    }
    kernel
        .verify()
        .and_then(|()| kernel.verify_sizes(&key.sizes))
        .map_err(|why| anyhow!("its kernel is invalid: {why}"))?;
    let config: Config = serde_json::from_str(config).context("its configuration cannot be read")?;
    let schedule = lowering::explain(&kernel, &config)?;
    let is_for_gpu = config.stages.iter().any(|stage| stage.block.is_some());
    let target = engine::target::target_of(&key.platform());
    let is_on_gpu = key.threads == 0 && !matches!(target, Some(devices::Target::Embedded(_)));
    ensure!(is_for_gpu == is_on_gpu, "its configuration is for another kind of device");
    if let Some(target) = target {
        lowering::check(&kernel, &config, &target.describe()?.machine)?;
    }
    Ok((kernel, config, schedule))
}

/// The winner's loops, or why there are none.
pub fn schedule_text(validated: &Result<(Kernel, Config, String)>) -> String {
    match validated {
        Ok((.., schedule)) => schedule.clone(),
        Err(error) => format!("this version of daphne cannot use the record: {error:#}"),
    }
}
