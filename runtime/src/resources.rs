//! What a script may ask of the program that runs it: devices, threads, ranks and values.

use std::collections::HashMap;

use ir::Span;
use machine::Place;
use serde::{Deserialize, Serialize};
use values::{Array, Value};

/// Values that a script gets from the program that runs it, and hands back.
#[derive(Debug, Default)]
pub struct Exchange {
    /// For `receiveMatrix` and `receiveFrame`. They are never changed.
    pub given: HashMap<String, Value>,
    /// By `send`.
    pub sent: HashMap<String, Value>,
    /// Arrays on the host, in which a kernel may compute what is sent under their names.
    pub out: HashMap<String, Array>,
}

/// The side of a [`crate::Planner`] that a script steers.
pub trait Resources {
    /// How many a kernel may use on the CPU.
    fn threads(&self) -> usize;

    fn set_threads(&mut self, count: usize);

    /// Makes them ready to share kernels, or says why one cannot be used.
    fn open(&mut self, places: &[Place]) -> Result<(), String>;

    /// Waits for those that a device is still running.
    fn finish_kernels(&mut self) -> Result<(), String> {
        Ok(())
    }

    fn gpus(&self) -> Vec<Place> {
        Vec::new()
    }

    fn exchange(&mut self) -> &mut Exchange;

    /// If a catalogue has one for the extension of `path`.
    fn file_format(&self, _path: &std::path::Path) -> Option<&crate::ForeignFormat> {
        None
    }

    /// If a matrix or a frame of so many bytes is to be made by several.
    fn ranks_for(&mut self, _bytes: usize) -> Option<&mut dyn Ranks> {
        None
    }

    /// `text` is only called if someone wants to read it.
    fn explain_distribution(&mut self, _span: Span, _text: &dyn Fn() -> String) {}

    /// Whatever has been gathered from ranks since the last call was for the operation with this name.
    fn attribute_gathers(&mut self, _span: Span, _name: &str) {}
}

/// A built-in of whose result each rank can make its own rows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    MatrixFile,
    FrameFile,
    Random,
}

/// A value, or one rank's rows of it.
pub struct Made {
    pub value: Value,
    /// Of the whole.
    pub rows: usize,
    pub warnings: Vec<String>,
    /// It differs between two ranks that have read different files.
    pub stamp: String,
}

pub trait Ranks {
    /// Has each call [`crate::make_share`]. If that fails, the caller makes all of it, and may pass on what a rank has found.
    fn make(&mut self, source: Source, operands: &[Value]) -> Result<Made, Option<String>>;
}
