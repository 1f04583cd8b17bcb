//! A strategy file at work: it joins the frontend's program with the rules of the lowering and of the optimiser.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use elevate::{Choose, Failure};
use frontend::strategy::{Environment, StrategyFile};
use frontend::{Diagnostics, Source};
use lowering::Config;
use lowering::rules::{self, Rules};
use machine::Machine;
use mdh::Kernel;
use serde::{Deserialize, Serialize};
use tuner::Pins;

const LIBRARIES: [(&str, &str); 3] = [
    ("prelude", include_str!("../../strategies/prelude.elevate")),
    ("gemm", include_str!("../../strategies/gemm.elevate")),
    ("gpu", include_str!("../../strategies/gpu.elevate")),
];
/// The definition that orders a script's algebraic rules.
const ALGEBRA: &str = "algebra";

/// It travels to a worker as the path of its file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "OsString", try_from = "OsString")]
pub struct Strategy {
    path: OsString,
    file: Arc<StrategyFile>,
    digest: String,
}

pub struct Applied {
    pub config: Config,
    /// A line for each rule.
    pub trace: String,
}

/// Why a strategy gave no configuration.
#[derive(Debug)]
pub struct Rejection {
    pub diagnostics: Diagnostics,
    /// Whether other values of its holes might do.
    pub is_refusal: bool,
}

impl Strategy {
    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self { path: std::path::absolute(path)?.into(), ..Self::new(&Source::read(path)?)? })
    }

    pub fn new(source: &Source) -> Result<Self> {
        let primitives: Vec<_> = rules::signatures().chain(optimizer::signatures()).collect();
        let file = frontend::strategy::load(source, &Environment { primitives: &primitives, libraries: &LIBRARIES })?;
        let equations = String::from_iter(file.equations.iter().map(|equation| format!("{equation:?}")));
        let digest = crate::text::digest(&format!("{:?} {:?}{equations}", file.program, file.main))[..8].to_owned();
        let own = Self { path: source.name().into(), file: file.into(), digest };
        ensure!(
            own.schedules() || own.algebra().is_some() || !own.equations().is_empty(),
            "{} has no strategy: it must end with an expression",
            source.name()
        );
        Ok(own)
    }

    /// Otherwise it leaves kernels to their records and the cost model.
    pub fn schedules(&self) -> bool {
        self.file.main.is_some()
    }

    pub fn algebra(&self) -> Option<optimizer::Order<'_>> {
        Some((&self.file.program, self.file.constant(ALGEBRA)?))
    }

    pub fn equations(&self) -> &[ir::Equation] {
        &self.file.equations
    }

    /// It changes with the strategy's expressions, and not with its comments, its layout or the names of its files.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Holes that `pins` do not name get their preferred values.
    pub fn configure(
        &self,
        kernel: &Kernel,
        sizes: &[i64],
        machine: &Machine,
        pins: &Pins,
    ) -> Result<Applied, Diagnostics> {
        let choose = |name: &str, options: &[i64], preferred| {
            pins.get(name).copied().filter(|it| options.contains(it)).unwrap_or(preferred)
        };
        self.apply(&Rules::new(kernel, sizes, machine), Box::new(choose)).map_err(|rejection| rejection.diagnostics)
    }

    pub fn apply<'a>(&'a self, rules: &'a Rules, choose: Choose<'a>) -> Result<Applied, Rejection> {
        let (start, main) = (Instant::now(), self.file.main.expect("only a strategy that schedules is applied"));
        let rejection = |message, origin: &[_], is_refusal| Rejection {
            diagnostics: self.file.mistake(message, origin),
            is_refusal,
        };
        let (term, steps) = self.file.program.strategy(main, rules, choose).apply(&rules.start()).map_err(
            |failure| match &failure {
                Failure::Refused(refusal) => rejection(failure.to_string(), &refusal.origin, true),
                Failure::Invalid { origin, .. } => rejection(failure.to_string(), origin, false),
                Failure::Endless => rejection(failure.to_string(), &[], false),
            },
        )?;
        let config = rules.finish(&term).map_err(|refusal| rejection(refusal.to_string(), &[], true))?;
        let (elapsed, mut trace) = (start.elapsed(), String::new());
        for (number, step) in (1..).zip(&steps) {
            _ = writeln!(trace, "{number:>3}. {} at {}\n       {}", step.rule, step.before, step.after.loops());
        }
        _ = write!(trace, "{} in {:.3} ms", crate::text::count(steps.len(), "step"), elapsed.as_secs_f64() * 1e3);
        Ok(Applied { config, trace })
    }
}

/// The text of a strategy that gives `config`. If the kernel is one of a script's, it leaves the others to the cost model.
pub fn of_config(kernel: &Kernel, is_in_script: bool, config: &Config) -> Result<String> {
    let text = rules::strategy_of(kernel, config)?;
    Ok(if is_in_script { format!("isKernel(\"{}\") ;\n{text}\n<+ auto\n", kernel.key()) } else { text + "\n" })
}

impl From<Strategy> for OsString {
    fn from(strategy: Strategy) -> Self {
        strategy.path
    }
}

impl TryFrom<OsString> for Strategy {
    type Error = anyhow::Error;

    fn try_from(path: OsString) -> Result<Self> {
        Self::load(path.as_ref())
    }
}
