//! A test bench that makes two calls back to back: one at full speed, and one in which every stream stalls at random.

use std::fmt::Write;

use lowering::circuit::{Circuit, Output, Port};

/// It has a hexadecimal cell on each line.
pub fn file_of(port: &Port) -> String {
    format!("{}.hex", port.name)
}

/// Its module is named after the circuit, with `_tb`.
pub fn test_bench(circuit: &Circuit) -> String {
    let (mut signals, mut start, mut streams, mut end) = <(String, String, String, String)>::default();
    let ports = super::ports(circuit);
    for (kind, bits, name) in &ports {
        let (kind, initial) = if kind.starts_with("input") { ("reg", " = 0") } else { ("wire", "") };
        _ = writeln!(signals, "    {kind} [{}:0] {name}{initial};", bits - 1);
    }
    for port in circuit.inputs.iter().chain(circuit.outputs.iter().map(|output| &output.port)) {
        _ = writeln!(signals, "    reg [{}:0] cells_{} [0:{}];", 8 * port.ty.bytes() - 1, port.name, port.cells - 1);
    }
    for port @ Port { name, cells, is_stream, .. } in &circuit.inputs {
        let (bits, file) = (8 * port.ty.bytes(), file_of(port));
        _ = writeln!(
            start,
            "        for (at = 0; at < {cells}; at = at + 1) cells_{name}[at] = {{$urandom, $urandom}};
        file = $fopen(\"{file}\", \"r\");
        if (file != 0) $readmemh(\"{file}\", cells_{name});"
        );
        match is_stream {
            true => streams += &source(port),
            false => {
                _ = writeln!(
                    start,
                    "        for (at = 0; at < {cells}; at = at + 1) p_{name}[at * {bits} +: {bits}] = cells_{name}[at];"
                );
            }
        }
    }
    for Output { port: port @ Port { name, cells, .. }, .. } in &circuit.outputs {
        _ = writeln!(start, "        for (at = 0; at < {cells}; at = at + 1) cells_{name}[at] = 0;");
        _ = writeln!(end, "            $writememh(\"{}\", cells_{name});", file_of(port));
        streams += &sink(port);
    }
    let connections = Vec::from_iter(ports.iter().map(|(.., name)| format!(".{name}({name})")));
    let ended = Vec::from_iter(circuit.outputs.iter().map(|output| format!("calls_{} == 2", output.port.name)));
    format!(
        "// It reads each input from NAME.hex, or makes it up, and writes each output to NAME.hex.
// +stall=PERCENT says how often a stream stalls in the second call, whose results must be those of the first.
/* verilator lint_off WIDTH */
/* verilator lint_off MULTIDRIVEN */
module {name}_tb;
    reg aclk = 0, aresetn = 0;
    reg [63:0] now = 0, cycles = 0;
    integer stall = 30, at, file;
{signals}
    {name}_stream circuit (.aclk(aclk), .aresetn(aresetn), {connections});

    always #5 aclk = !aclk;

    initial begin
        file = $value$plusargs(\"stall=%d\", stall);
{start}        #20 aresetn = 1;
    end
{streams}
    always @(posedge aclk) if (aresetn) begin
        now <= now + 1;
        if (now > 64'd{patience}) $fatal(1, \"the circuit hangs\");
        if ({ended}) begin
{end}            $display(\"%0d cycles\", cycles);
            $finish;
        end
    end
endmodule
",
        name = circuit.name,
        connections = connections.join(", "),
        patience = 1000 * circuit.cycles(),
        ended = ended.join(" && "),
    )
}

/// What is not valid is noise.
fn source(port @ Port { name, cells, width, .. }: &Port) -> String {
    let (bits, beats, top) = (8 * port.ty.bytes(), port.beats(), port.bits() - 1);
    format!(
        "
    reg [63:0] sent_{name} = 0;
    always @(posedge aclk) if (aresetn && (!s_{name}_tvalid || s_{name}_tready)) begin : send_{name}
        reg sends;
        reg [63:0] lane, place;
        reg [{top}:0] data;
        sends = sent_{name} < {beats} || sent_{name} < 2 * {beats} && $urandom % 100 >= stall;
        for (lane = 0; lane < {width}; lane = lane + 1) begin
            place = sent_{name} % {beats} * {width} + lane;
            data[lane * {bits} +: {bits}] = sends && place < {cells} ? cells_{name}[place] : {{$urandom, $urandom}};
        end
        s_{name}_tdata <= data;
        s_{name}_tvalid <= sends;
        sent_{name} <= sent_{name} + sends;
    end
"
    )
}

fn sink(port @ Port { name, width, .. }: &Port) -> String {
    let (bytes, bits, top) = (port.ty.bytes(), 8 * port.ty.bytes(), port.bits() + port.bits() / 8 + 1);
    let beat = format!("{{m_{name}_tdata, m_{name}_tkeep, m_{name}_tlast, m_{name}_tvalid}}");
    format!(
        "
    reg [63:0] calls_{name} = 0, count_{name} = 0, length_{name} = 0;
    reg [{top}:0] refused_{name} = 0;
    always @(posedge aclk) if (aresetn) begin : receive_{name}
        integer lane;
        if (refused_{name} != 0 && refused_{name} !== {beat}) $fatal(1, \"{name} changed while it waited\");
        refused_{name} <= m_{name}_tvalid && !m_{name}_tready ? {beat} : 0;
        if (m_{name}_tvalid && m_{name}_tready) begin
            for (lane = 0; lane < {width}; lane = lane + 1) if (m_{name}_tkeep[lane * {bytes}]) begin
                if (calls_{name} == 0) cells_{name}[count_{name}] = m_{name}_tdata[lane * {bits} +: {bits}];
                if (cells_{name}[count_{name}] !== m_{name}_tdata[lane * {bits} +: {bits}]) $fatal(1, \"stalls changed {name}\");
                count_{name} = count_{name} + 1;
            end
            if (m_{name}_tlast) begin
                if (calls_{name} == 0) length_{name} = count_{name};
                if (calls_{name} == 0) cycles = now;
                if (count_{name} != length_{name}) $fatal(1, \"stalls changed the length of {name}\");
                count_{name} = 0;
                calls_{name} = calls_{name} + 1;
            end
        end
        m_{name}_tready <= calls_{name} == 0 || $urandom % 100 >= stall;
    end
"
    )
}
