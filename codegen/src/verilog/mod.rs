//! Prints a circuit as a Verilog module with AXI4-Stream ports. The whole pipeline halts while an output waits.
//!
//! Every expression is signed and wide enough to be exact. Assigning it to a net then wraps as its type does.

mod test_bench;

use std::fmt::Write;

use cranelift_entity::{EntityRef, SecondaryMap};
use lowering::circuit::{Circuit, Net, Output, Port, Register, whole_range};
use lowering::kir::{Op, Statement, Value};
use mdh::Interval;

pub use self::test_bench::{file_of, test_bench};

struct Printer<'a> {
    circuit: &'a Circuit,
    /// The last stage that needs each value.
    reach: SecondaryMap<Value, u32>,
}

/// Its name is the circuit's with `_stream`, so that it is no keyword.
pub fn module(circuit: &Circuit) -> String {
    let Circuit { name, beats, inputs, outputs, last_stage, .. } = circuit;
    let mut printer = Printer { circuit, reach: SecondaryMap::new() };
    let (mut declarations, mut logic, mut shifts, mut control) = <(String, String, String, String)>::default();
    for statement in &circuit.beat.body.statements {
        if let Statement::Let(value, op) = statement
            && circuit.nets[*value].range.constant().is_none()
        {
            let expression = printer.expression(op, circuit.nets[*value].stage.unwrap_or(0));
            _ = writeln!(logic, "    assign {value} = {expression};");
        }
    }
    for &Register { memory, next, stage } in &circuit.registers {
        _ = writeln!(declarations, "    reg {} {memory};", shape(whole_range(circuit.beat.types[next].element)));
        _ = writeln!(shifts, "        if (valid[{stage}]) {memory} <= {};", printer.at(next, stage));
    }
    for Output { port: Port { name, ty, .. }, cells, valid, last } in outputs {
        let (bytes, bits) = (ty.bytes(), 8 * ty.bytes());
        for (number, both) in cells.iter().enumerate() {
            let [cell, counts] = both.map(|value| printer.at(value, *last_stage));
            _ = writeln!(shifts, "        m_{name}_tdata[{} +: {bits}] <= {cell};", number * bits);
            _ = writeln!(
                shifts,
                "        m_{name}_tkeep[{} +: {bytes}] <= {{{bytes}{{{counts} != 0}}}};",
                number * bytes
            );
        }
        let [valid, last] = [valid, last].map(|&value| printer.at(value, *last_stage));
        _ = writeln!(shifts, "        m_{name}_tlast <= {last};");
        _ = writeln!(
            control,
            "    always @(posedge aclk)
        if (!aresetn) m_{name}_tvalid <= 0;
        else if (advance) m_{name}_tvalid <= valid[{last_stage}] && {valid};
        else if (m_{name}_tready) m_{name}_tvalid <= 0;"
        );
    }
    for statement in &circuit.beat.body.statements {
        let Statement::Let(value, _) = *statement else { continue };
        let Net { range, stage } = circuit.nets[value];
        if range.constant().is_none() {
            _ = writeln!(declarations, "    wire {} {value};", shape(range));
        }
        for later in stage.iter().flat_map(|stage| stage + 1..=printer.reach[value]) {
            _ = writeln!(declarations, "    reg {} {value}_{later};", shape(range));
            _ = writeln!(shifts, "        {value}_{later} <= {};", printer.net(value, later - 1));
        }
    }
    let (mut offers, mut readiness) = (Vec::new(), String::new());
    for port @ Port { name, .. } in inputs.iter().filter(|port| port.is_stream) {
        let is_due = if port.beats() == *beats { "1".into() } else { format!("beat < 64'd{}", port.beats()) };
        offers.push(format!("(s_{name}_tvalid || !({is_due}))"));
        _ = writeln!(readiness, "    assign s_{name}_tready = advance && offered && {is_due};");
        _ = writeln!(declarations, "    reg [{}:0] s_{name}_taken;", port.bits() - 1);
        _ = writeln!(shifts, "        s_{name}_taken <= s_{name}_tdata;");
    }
    let room = Vec::from_iter(outputs.iter().map(|it| format!("(!m_{0}_tvalid || m_{0}_tready)", it.port.name)));
    let ports = ports(circuit).into_iter().map(|(kind, bits, name)| format!("    {kind} [{}:0] {name}", bits - 1));
    format!(
        "/* verilator lint_off WIDTH */
module {name}_stream (
    input wire aclk,
    input wire aresetn,
{ports}
);
    // The number of the next beat in its call, and of the one in the first stage.
    reg {counter} beat, beat_taken;
    // Whether each stage holds a beat.
    reg [{last_stage}:0] valid;
{declarations}
    wire advance = {room};
    wire offered = {offers};
{readiness}
    always @(posedge aclk)
        if (!aresetn) begin
            beat <= 0;
            valid <= 0;
        end else if (advance) begin
            if (offered) beat <= beat == 64'd{last_beat} ? 0 : beat + 1;
            valid <= {{valid, offered}};
        end
{control}
{logic}
    always @(posedge aclk) if (advance) begin
        beat_taken <= beat;
{shifts}    end
endmodule
",
        ports = Vec::from_iter(ports).join(",\n"),
        counter = shape(Interval { low: 0, high: (beats - 1).into() }),
        room = room.join(" && "),
        offers = offers.join(" && "),
        last_beat = beats - 1,
    )
}

/// The kind, the bits and the name of each, but for the clock and the reset.
fn ports(circuit: &Circuit) -> Vec<(&'static str, usize, String)> {
    const IN: &str = "input wire";
    let mut ports = Vec::new();
    for port @ Port { name, is_stream, .. } in &circuit.inputs {
        let signals = [(IN, port.bits(), "data"), (IN, 1, "valid"), ("output wire", 1, "ready")];
        match is_stream {
            true => ports.extend(signals.map(|(kind, bits, signal)| (kind, bits, format!("s_{name}_t{signal}")))),
            false => ports.push((IN, port.bits(), format!("p_{name}"))),
        }
    }
    for Output { port, .. } in &circuit.outputs {
        let signals = [(port.bits(), "data"), (port.bits() / 8, "keep"), (1, "last"), (1, "valid")];
        ports.extend(signals.map(|(bits, signal)| ("output reg", bits, format!("m_{}_t{signal}", port.name))));
        ports.push((IN, 1, format!("m_{}_tready", port.name)));
    }
    ports
}

fn shape(range: Interval) -> String {
    format!("{}[{}:0]", if range.is_signed() { "signed " } else { "" }, range.bits() - 1)
}

impl Printer<'_> {
    fn net(&self, value: Value, stage: u32) -> String {
        match self.circuit.nets[value].stage {
            Some(own) if own < stage => format!("{value}_{stage}"),
            _ => value.to_string(),
        }
    }

    /// As a signed expression in that stage.
    fn at(&mut self, value: Value, stage: u32) -> String {
        self.reach[value] = self.reach[value].max(stage);
        let range = self.circuit.nets[value].range;
        match range.constant() {
            Some(constant @ 0..) => format!("{}'sd{constant}", range.bits() + 1),
            Some(constant) => format!("(-{}'sd{})", range.bits() + 1, -constant),
            None if range.is_signed() => self.net(value, stage),
            None => format!("$signed({{1'b0, {}}})", self.net(value, stage)),
        }
    }

    fn expression(&mut self, op: &Op, stage: u32) -> String {
        let operands = Vec::from_iter(op.operands().into_iter().map(|operand| self.at(operand, stage)));
        match (op, &operands[..]) {
            (Op::Task, _) => "beat_taken".into(),
            (Op::Load { from, .. }, _) => match self.circuit.inputs.get(from.memory.index()) {
                Some(Port { name, ty, is_stream, .. }) => {
                    let (bits, cell) = (8 * ty.bytes(), self.circuit.nets[from.index].range.low as usize);
                    let port = if *is_stream { format!("s_{name}_taken") } else { format!("p_{name}") };
                    format!("{port}[{} +: {bits}]", cell * bits)
                }
                None => from.memory.to_string(),
            },
            (Op::Convert(_) | Op::Bitcast(_), [a]) => a.clone(),
            (Op::Select(..), [condition, a, b]) => format!("{condition} != 0 ? {a} : {b}"),
            (Op::Compare(op, ..), [a, b]) => format!("{a} {} {b}", op.symbol()),
            (Op::Binary(op, ..), [a, b]) => crate::infix(*op, a, b),
            _ => unreachable!("a beat has only scalar operations on integers"),
        }
    }
}
