//! A kernel as a streaming circuit, which takes a vector of each input in every clock cycle.
//!
//! One *beat* is straight-line kernel IR, and its task is the beat's number. Memories are the input ports, and then
//! registers of one cell. What lies between two barriers happens within one cycle.

mod beat;
mod pipelining;
mod ranges;
mod reads;
mod stages;

use std::fmt;

use cranelift_entity::SecondaryMap;
use mdh::{BufferId, Invalid, Kernel, Place, ScalarType};
use serde::{Deserialize, Serialize};

use self::beat::Beat;
pub use self::ranges::whole_range;
use self::stages::{Signal, Wiring};
use crate::config::CircuitConfig;
use crate::kir::{Arithmetic, Builder, Launch, MemoryId, Op, Statement, Value};

pub struct Circuit {
    /// An identifier, as those of its ports are.
    pub name: String,
    pub config: CircuitConfig,
    /// Of a call. Those after the last of the inputs empty its windows.
    pub beats: i64,
    pub inputs: Vec<Port>,
    /// The kernel's, and then its status if it can fail.
    pub outputs: Vec<Output>,
    pub beat: Launch,
    pub nets: SecondaryMap<Value, Net>,
    pub registers: Vec<Register>,
    /// The stage of the pipeline from which the outputs are taken.
    pub last_stage: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub ty: ScalarType,
    /// Of its buffer.
    pub cells: usize,
    /// The cells that it carries at once.
    pub width: usize,
    /// Otherwise it is an input whose cells are held on wires throughout a call.
    pub is_stream: bool,
}

pub struct Output {
    pub port: Port,
    /// Each with whether it counts.
    pub cells: Vec<[Value; 2]>,
    /// Whether this beat sends any, and whether it is the last that does.
    pub valid: Value,
    pub last: Value,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Net {
    pub range: mdh::Interval,
    /// In which it is computed. `None` if it is the same throughout a call.
    pub stage: Option<u32>,
}

/// It takes its next value when a beat leaves its stage.
pub struct Register {
    pub memory: MemoryId,
    pub next: Value,
    pub stage: u32,
}

impl Port {
    pub fn beats(&self) -> i64 {
        self.cells.div_ceil(self.width) as i64
    }

    pub fn bits(&self) -> usize {
        8 * self.ty.bytes() * self.width
    }
}

impl Circuit {
    pub fn new(kernel: &Kernel, config: CircuitConfig) -> Result<Self, Invalid> {
        let refusal = |problem: &str| Err(Invalid { place: Place::Kernel, problem: problem.into() });
        if kernel.size_arguments > 0 {
            return refusal("a circuit needs fixed sizes");
        } else if !config.lanes.is_power_of_two() || config.lanes > CircuitConfig::MOST_LANES {
            return refusal("the lanes of a circuit must be a power of two, and at most 256");
        } else if config.tree_depth == 0 || config.logic_depth == 0 {
            return refusal("the depths of a circuit must be at least 1");
        }
        // How many beats it takes shows only once it is wired.
        let beats = Self::wired(kernel, config, i64::MAX >> 16)?.beats;
        let mut circuit = Self::wired(kernel, config, beats)?;
        if !circuit.inputs.iter().any(|input| input.is_stream) {
            return refusal("a circuit needs an input to stream");
        }
        pipelining::place(&mut circuit);
        Ok(circuit)
    }

    fn wired(kernel: &Kernel, config: CircuitConfig, beats: i64) -> Result<Self, Invalid> {
        let b = Builder::unrolling();
        let mut wiring = Wiring::new(kernel, Beat::new(&b, config, beats, kernel.inputs().count()));
        wiring.stages()?;
        let mut names = Vec::new();
        let mut port = |name: &str, ty, cells, width, is_stream| {
            let mut name = identifier(name);
            while names.contains(&name) {
                name.push('_');
            }
            names.push(name.clone());
            Port { name, ty, cells, width, is_stream }
        };
        let mut port_of = |id: BufferId, signal: Option<&Signal>| {
            let buffer = &kernel.buffers[id];
            let cells = buffer.cells(&[]);
            match signal {
                Some(Signal::Stream(it)) => port(&buffer.name, buffer.ty, cells, it.fields.len() * config.lanes, true),
                _ => port(&buffer.name, buffer.ty, cells, cells, buffer.role == mdh::Role::Output),
            }
        };
        let inputs = Vec::from_iter(kernel.inputs().map(|(id, _)| port_of(id, wiring.signals.get(&id))));
        let mut needed = inputs.iter().map(Port::beats).fold(wiring.beats_needed, i64::max);
        let (mut outputs, beat) = (Vec::new(), &mut wiring.beat);
        for (id, _) in kernel.outputs() {
            let port = port_of(id, wiring.signals.get(&id));
            outputs.push(match &wiring.signals[&id] {
                Signal::Stream(stream) => {
                    let (output, end) = stream.sent(beat, port);
                    needed = needed.max(end);
                    output
                }
                Signal::Held { cells, .. } => beat.sent_at_end(cells, port),
            });
        }
        if kernel.stages.iter().any(mdh::Stage::can_fail) {
            let status = beat.status();
            outputs.push(beat.sent_at_end(&[status], port("status", ScalarType::Ui32, 1, 1, true)));
        }
        let sent = outputs.iter().flat_map(|it| it.cells.iter().flatten().copied().chain([it.valid, it.last]));
        let beat = b.finish_yielding(needed.into(), 1, sent.collect());
        let (name, nets, registers) = (identifier(&kernel.name), SecondaryMap::new(), Vec::new());
        Ok(Self { name, config, beats: needed, inputs, outputs, beat, nets, registers, last_stage: 0 })
    }

    /// Roughly, in look-up tables. Multipliers count as if they were made of those.
    pub fn area(&self) -> usize {
        let bits = |value| self.nets[value].range.bits() as usize;
        let of = |statement: &Statement| match *statement {
            Statement::Let(value, _) if self.nets[value].stage.is_none() => 0,
            Statement::Let(_, Op::Binary(Arithmetic::Mul, a, b)) => bits(a).min(32) * bits(b).min(32),
            Statement::Let(_, Op::Binary(Arithmetic::Div | Arithmetic::Rem, a, _)) => 3 * bits(a) * bits(a),
            Statement::Let(_, Op::Compare(_, a, b)) => bits(a).max(bits(b)) / 2,
            Statement::Let(value, Op::Binary(..) | Op::Select(..)) => bits(value),
            _ => 0,
        };
        self.beat.body.statements.iter().map(of).sum()
    }

    /// From the first beat of a call to its last result, if no stream stalls.
    pub fn cycles(&self) -> i64 {
        self.beats + i64::from(self.last_stage) + 2
    }
}

impl fmt::Display for Circuit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} beats of {} lanes, in {} cycles", self.beats, self.config.lanes, self.cycles())?;
        let inputs = self.inputs.iter().map(|port| (if port.is_stream { "take" } else { "hold" }, port));
        for (verb, port) in inputs.chain(self.outputs.iter().map(|output| ("send", &output.port))) {
            writeln!(f, "  {verb} {}: {} x {}", port.name, port.width, port.ty)?;
        }
        Ok(())
    }
}

fn identifier(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("v{name}") }
}
