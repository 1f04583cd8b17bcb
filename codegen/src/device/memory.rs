//! Loads and stores: whole vectors where they are known to be aligned, else single cells.

use lowering::kir::{Address, Place, Value};

use super::Printer;

pub(super) const FIELDS: [&str; 4] = ["x", "y", "z", "w"];

impl Printer<'_> {
    pub(super) fn load(&mut self, value: Value, from: &Address, mask: Option<Value>) -> Vec<String> {
        let (ty, lanes) = (self.number_type(value), self.launch.types[value].lanes);
        let zero = self.dialect.literal(ty.of(0));
        let width = self.width(from, mask, value);
        if width == 1 {
            let cell = |lane: usize| match self.condition(mask, lane) {
                Some(condition) => format!("{condition} ? {} : {zero}", self.cell(from, lane)),
                None => self.cell(from, lane),
            };
            let cells: Vec<_> = (0..lanes).map(cell).collect();
            return self.bind(value, &cells);
        }
        let mut names = Vec::new();
        for first in (0..lanes).step_by(width) {
            let (name, vector) = (self.variable(value, first), self.dialect.vector(ty, width));
            let source = self.cells(from, first, width, "const ");
            match self.condition(mask, first) {
                Some(condition) => {
                    self.line(format!("{vector} {name} = {{{}}};", vec![zero.as_str(); width].join(", ")));
                    self.line(format!("if ({condition}) {name} = {source};"));
                }
                None => self.line(format!("const {vector} {name} = {source};")),
            }
            names.extend(FIELDS[..width].iter().map(|field| format!("{name}.{field}")));
        }
        names
    }

    pub(super) fn store(&mut self, to: &Address, value: Value, mask: Option<Value>) {
        let width = self.width(to, mask, value);
        for first in (0..self.launch.types[value].lanes).step_by(width) {
            let assignment = if width == 1 {
                format!("{} = {};", self.cell(to, first), self.lane(value, first))
            } else {
                self.temporaries += 1;
                let (name, vector) =
                    (format!("t{}", self.temporaries), self.dialect.vector(self.number_type(value), width));
                let lanes: Vec<_> = (first..first + width).map(|lane| self.lane(value, lane)).collect();
                self.line(format!("const {vector} {name} = {{{}}};", lanes.join(", ")));
                format!("{} = {name};", self.cells(to, first, width, ""))
            };
            match self.condition(mask, first) {
                Some(condition) => self.line(format!("if ({condition}) {assignment}")),
                None => self.line(assignment),
            }
        }
    }

    fn condition(&self, mask: Option<Value>, lane: usize) -> Option<String> {
        mask.map(|mask| self.lane(mask, lane).to_owned()).filter(|condition| condition != "true")
    }

    /// How many lanes of `value` can move as one.
    fn width(&self, address: &Address, mask: Option<Value>, value: Value) -> usize {
        let lanes = self.launch.types[value].lanes;
        let moves_together = |&width: &usize| {
            lanes.is_multiple_of(width)
                && address.alignment >= width as u64
                && width * self.number_type(value).bytes() <= self.program.vector_bytes
                && (0..lanes).all(|lane| self.condition(mask, lane) == self.condition(mask, lane / width * width))
        };
        [4, 2].into_iter().find(moves_together).filter(|_| address.offsets.is_none()).unwrap_or(1)
    }

    fn index(&self, address: &Address, lane: usize) -> String {
        let first = self.lane(address.index, 0);
        match address.offsets {
            Some(offsets) => format!("{first} + {}", self.lane(offsets, lane)),
            None if lane == 0 => first.to_owned(),
            None => format!("{first} + {lane}"),
        }
    }

    pub(super) fn cell(&self, address: &Address, lane: usize) -> String {
        format!("{}[{}]", address.memory, self.index(address, lane))
    }

    fn cells(&self, address: &Address, first: usize, width: usize, qualifier: &str) -> String {
        let memory = &self.program.memories[address.memory];
        let space = match memory.place {
            Place::Shared { .. } => self.dialect.shared(),
            Place::Constant(_) => self.dialect.constant(),
            Place::Argument(_) | Place::Scratch { .. } | Place::Kept(_) | Place::Anywhere => self.dialect.global(),
        };
        format!("*({qualifier}{space}{}*)&{}", self.dialect.vector(memory.ty, width), self.cell(address, first))
    }
}
