//! `--target fpga-sim` and `--target ebpf`, and their formats.

use std::fs;

use crate::support::{self, Sandbox};

const SUM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/streams/sum.mdh");

#[test]
fn a_circuit_takes_a_vector_in_each_cycle_and_has_its_test_bench_beside_it() {
    let Some(_) = support::program("verilator") else { return };
    let sandbox = Sandbox::new();
    sandbox.write("x.daph", r#"write(as.si32(seq(1, 1000, 1)), "x.npy");"#);
    sandbox.succeed("run x.daph");
    sandbox.write("column.mdh", &fs::read_to_string(SUM).unwrap().replace("(i) -> (i)", "(i) -> (i, 0)"));
    let finished = sandbox.succeed("run column.mdh --in X=x.npy --target fpga-sim");
    assert_eq!(finished.stdout, "Total: si64[]\n500500\n");
    assert_eq!(finished.stderr, "70 cycles for 63 beats of 16 lanes\n");
    let explained = sandbox.succeed("emit column.mdh --in X=x.npy --format verilog -o sum.v --explain schedule").stderr;
    assert!(explained.contains("63 beats of 16 lanes, in 70 cycles"), "{explained}");
    assert!(sandbox.read("sum.v").contains("input wire [511:0] s_X_tdata"));
    assert!(sandbox.read("sum.tb.v").contains("Sum_stream circuit"));
}

#[test]
fn what_a_device_cannot_take_is_refused_at_its_place() {
    let mut sandbox = Sandbox::new();
    for format in ["verilog", "ebpf"] {
        let line = format!("emit {SUM} T=f32 N=9 --format {format} -o out");
        ["takes only integers, and this has f32", "sum.mdh:2:"].iter().for_each(|it| sandbox.refuse(&line, it));
    }
    sandbox.write(
        "twice.mdh",
        "K<T | N> := out_view( S: (i) -> () ) o md_hom<N>( id, (+) ) o inp_view( X: (i) -> (i) );
        out_view( Y: (i) -> (i) ) o md_hom<N>( *, (++) ) o inp_view( X: (i) -> (i), S: (i) -> () )",
    );
    for expected in ["a stream cannot wait for `S`", "twice.mdh:2:"] {
        sandbox.refuse("emit twice.mdh T=si32 N=99 --format verilog -o out", expected);
    }
    sandbox.refuse(&format!("emit {SUM} T=si8 N=9 --format so --target ebpf -o out"), "is for --target cpu, not ebpf");
    sandbox.refuse(&format!("emit {SUM} T=si8 N=1..9 --format ebpf -o out"), "for fixed sizes");
    sandbox.refuse(&format!("emit {SUM} T=si32 N=1000000000 --format ebpf -o out"), "must fit in 2 GiB");
    sandbox.write("s.daph", "print(1);");
    sandbox.refuse("run s.daph --target fpga-sim", "takes a kernel");
    assert!(!sandbox.path("out").exists());

    sandbox.set("PATH", sandbox.path(""));
    sandbox.set("XDG_CACHE_HOME", sandbox.path(""));
    let listed = sandbox.succeed("devices").stdout;
    assert!(["verilator", "yosys", "nextpnr-ecp5"].iter().all(|it| listed.contains(&format!("{it} was not found"))));
    sandbox.refuse(&format!("tune {SUM} T=si8 N=9 --target fpga-sim"), "verilator was not found");
}

#[test]
fn the_stream_follows_the_rows_whatever_their_length_and_totals_are_held() {
    let sandbox = Sandbox::new();
    for (stage, sizes, ports) in [
        ("Y: (i,j) -> (i,j) ) o md_hom<I, J>( id, (++, ++)", "I=2 J=9000", "send Y: 16 x si32"),
        ("Y: (i,j) -> (i,j) ) o md_hom<I, J>( id, (++, ++)", "I=10 J=20", "send Y: 20 x si32"),
        ("Y: (i,j) -> (i) ) o md_hom<I, J>( id, (++, +)", "I=100 J=128", "send Y: 1 x si32"),
        ("Y[512]: (i,j) -> (G(i,j)) ) o md_hom<I, J>( id, (+, +)", "I=50 J=100", "send Y: 512 x si32"),
    ] {
        sandbox.write("k.mdh", &format!("K<T | I, J> := out_view( {stage} ) o inp_view( X: (i,j) -> (i,j) )"));
        let said =
            sandbox.succeed(&format!("emit k.mdh T=si32 {sizes} --format verilog -o k.v --explain schedule")).stderr;
        assert!(said.contains(ports), "{said}");
    }
}

#[test]
fn ebpf_is_tuned_stored_and_emitted() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(&format!("tune {SUM} T=si16 N=5000 --target ebpf --trials 2"));
    assert_eq!((&report["kernels"][0]["trials"], &report["kernels"][0]["rejected"]), (&2.into(), &0.into()));
    sandbox.succeed("db export -o all.toml");
    sandbox.succeed("db import all.toml --db other.db --compile");
    let said = sandbox.succeed(&format!("emit {SUM} T=si16 N=5000 --format ebpf -o sum.o --db other.db -v")).stderr;
    assert!(said.starts_with("hit"), "{said}");
    // The machine in its ELF header is EM_BPF.
    assert_eq!(fs::read(sandbox.path("sum.o")).unwrap()[18..20], [247, 0]);
    let plan: serde_json::Value = serde_json::from_str(&sandbox.read("sum.json")).unwrap();
    assert_eq!((&plan["arguments"][0]["offset"], &plan["arguments"][1]["offset"]), (&8.into(), &10008.into()));
}

#[test]
fn conditions_on_integers_and_the_keys_of_a_join_are_pushed_down() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "tables.daph",
        r#"n = 40000; column = seq(1, n, 1) % 10;
        write(createFrame(rand(n, 1, 0, 699, 1, 2), column, rand(n, 1, 0.0, 1.0, 1, 3), "day", "discount", "price"), "orders.parquet");
        days = seq(0, 699, 1);
        write(createFrame(days, days / 100, "key", "year"), "dates.parquet");"#,
    );
    sandbox.succeed("run tables.daph");
    let passed = |query: &str| {
        let views = r#"registerView("o", readFrame("orders.parquet")); registerView("d", readFrame("dates.parquet"));"#;
        sandbox.write("q.daph", &format!("{views} print(sql(\"{query}\"));"));
        let finished = sandbox.succeed("run q.daph --target ebpf --timing");
        assert_eq!(finished.stdout, sandbox.succeed("run q.daph").stdout);
        let share = finished.stderr.trim_end().strip_suffix("%)").and_then(|it| it.rsplit_once('('));
        share.unwrap_or_else(|| panic!("{}", finished.stderr)).1.parse::<f64>().unwrap()
    };
    let joined = "SELECT count(*), max(price) FROM o, d WHERE day = key AND year = 3 AND discount BETWEEN 1 AND 3";
    assert!((3.5..5.0).contains(&passed(joined)));
    assert!((9.0..11.0).contains(&passed("SELECT day FROM o WHERE discount = 4 AND price < 0.01")));
    assert_eq!(passed("SELECT count(*) FROM o WHERE price < 0.5"), 100.0);
}
