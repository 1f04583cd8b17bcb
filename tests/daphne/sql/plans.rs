//! How queries are run: what is pushed down, joined first, fused and tuned.

use crate::support::Sandbox;

/// 70,000 sales of 200 parts in 20 shops, and a tenth of the parts are red.
const STAR: &str = r#"
n = seq(0, 69999, 1);
sales = {"part": n % 200 + 1, "shop": n % 19 * 1000, "amount": n % 7, "unread": n};
parts = {"id": seq(1, 200, 1), "colour": seq(1, 200, 1) % 10, "size": seq(1, 200, 1) % 3};
shops = {"code": seq(0, 19, 1) * 1000, "town": seq(0, 19, 1) % 2};
registerView("sales", sales); registerView("parts", parts); registerView("shops", shops);
"#;
const QUERY: &str = r#"print(sql("SELECT size, town, sum(amount) FROM shops, parts, sales
    WHERE part = id AND shop = code AND colour = 1 AND amount > 2 GROUP BY size, town"));"#;

fn explained(statements: &str, flags: &str) -> (String, String) {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", &format!("{STAR}{statements}"));
    let finished = sandbox.succeed(&format!("run s.daph --explain sql {flags}"));
    (finished.stdout, finished.stderr)
}

#[test]
fn a_star_is_one_pass_over_its_largest_table() {
    let plan = explained(QUERY, "--timing").1;
    let steps = [
        "filter (parts.colour = 1)\n",
        "filter (sales.amount > 2)\n        scan sales: part, shop, amount\n",
        "join input 3 with 2: direct lookup of parts.id in 20 rows",
        "join input 2+3 with 1: direct lookup of shops.code",
        "group by computed numbers below 6",
    ];
    let places = steps.map(|step| plan.find(step).unwrap_or_else(|| panic!("{step}\n{plan}")));
    assert!(places.is_sorted(), "{plan}");
}

#[test]
fn a_tuned_query_serves_other_constants() {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", &format!("{STAR}{QUERY}"));
    let untuned = sandbox.succeed("run s.daph").stdout;
    let report = sandbox.json("tune s.daph --trials 12");
    let of_query = |kernel: &&serde_json::Value| kernel["name"].as_str().unwrap().contains("s.daph:7");
    let kernels: Vec<_> = report["kernels"].as_array().unwrap().iter().filter(of_query).collect();
    assert!(kernels.len() == 1 && kernels[0]["rejected"] == 0, "{report}");
    assert_eq!(sandbox.succeed("run s.daph").stdout, untuned);

    sandbox
        .write("s.daph", &format!("{STAR}{}", QUERY.replace("colour = 1 AND amount > 2", "colour = 7 AND amount > 1")));
    let said = sandbox.succeed("run s.daph -v").stderr;
    assert!(said.lines().any(|line| line.starts_with("hit") && line.contains(" at s.daph:7")), "{said}");
}

#[test]
fn a_chain_of_builtins_is_one_query_unless_a_link_is_seen_or_timed() {
    let chain = |between: &str, after: &str| {
        format!(
            r#"j = innerJoin(sales, parts, "part", "id"); {between}
            print(groupSum(innerJoin(j, shops, "shop", "code"), "town", "size", "amount")); {after}"#
        )
    };
    let queries = |plan: &str| plan.matches(": give ").count();
    let (fused, plan) = explained(&chain("", ""), "");
    assert!(queries(&plan) == 1 && plan.contains("scan lhs: part, shop, amount\n"), "{plan}");
    let (stepwise, plan) = explained(&chain("", ""), "--without queries");
    assert!(fused == stepwise && queries(&plan) == 3, "{plan}");
    for (between, after) in [("now();", ""), ("print(nrow(j));", ""), ("", "for (i in 1:2) print(nrow(j));")] {
        assert_eq!(queries(&explained(&chain(between, after), "").1), 2, "{between}{after}");
    }
}

#[test]
fn a_function_of_the_script_adds_no_kernel() {
    let kernels = |value: &str| {
        let query =
            format!("def f(a, b) {{ return a > 2 ? a * b : b; }} print(sql(\"SELECT sum({value}) AS s FROM sales\"));");
        let (printed, table) = explained(&query, "--timing");
        (printed, table.matches(" at s.daph:7").count())
    };
    assert_eq!(kernels("f(amount, part)"), kernels("CASE WHEN amount > 2 THEN amount * part ELSE part END"));
}

#[test]
fn few_keys_are_passed_to_the_other_side_and_a_with_runs_once() {
    let exists = "SELECT count(*) FROM parts WHERE colour = 1 AND NOT EXISTS (SELECT 1 FROM sales WHERE part = id)";
    let plan = explained(&format!("print(sql(\"{exists}\"));"), "").1;
    assert!(plan.contains("sales.part is among 20 keys") && plan.contains("sales.part in 7000 rows"), "{plan}");

    let twice = "WITH w AS (SELECT part, sum(amount) AS s FROM sales GROUP BY 1) SELECT * FROM w WHERE s = (SELECT max(s) FROM w)";
    let plan = explained(&format!("print(sql(\"{twice}\"));"), "").1;
    assert_eq!(plan.matches(": group by").count(), 1, "{plan}");

    let doubling: String = (1..40).map(|at| format!(", w{at} AS (SELECT p.v FROM w{0} p, w{0} q)", at - 1)).collect();
    let query =
        format!("print(sql(\"WITH w0 AS (SELECT 7 + count(*) AS v FROM shops){doubling} SELECT * FROM w39\"));");
    assert!(explained(&query, "").0.ends_with("\n27\n"));
}

#[test]
fn a_query_reads_only_what_it_needs_of_a_parquet_file() {
    let sandbox = Sandbox::new();
    sandbox.write("w.daph", r#"n = seq(0, 2199999, 1); write({"n": n, "g": n % 3, "other": n % 2}, "t.parquet");"#);
    sandbox.succeed("run w.daph");
    let run = |statements: &str| {
        sandbox.write("s.daph", &format!("registerView(\"t\", readFrame(\"t.parquet\")); {statements}"));
        sandbox.succeed("run s.daph --explain sql --threads 2")
    };
    let last = run(r#"print(sql("SELECT g FROM t WHERE n >= 2199999"));"#);
    assert!(last.stderr.contains("read 2 of 3 columns of t, in 1 of 3 row groups") && last.stdout.ends_with("\n0\n"));
    let first = run(r#"print(sql("SELECT n + 1 AS m FROM t LIMIT 1 OFFSET 2"));"#);
    assert!(first.stderr.contains("in 1 of 3 row groups") && first.stdout.ends_with("\n3\n"), "{}", first.stderr);
    let sum = r#"print(sql("SELECT sum(g) AS s FROM t"));"#;
    let once = run(sum);
    assert!(once.stderr.contains("stream 1 of 3 columns of t") && once.stdout.ends_with("\n2199999\n"));
    // The view keeps the file that it was given, and what it has read of that.
    let twice = run(&format!(r#"write({{"g": [1]}}, "t.parquet"); {sum}{sum}"#));
    assert!(
        twice.stderr.matches(" row groups").count() == 1 && twice.stdout == once.stdout.repeat(2),
        "{}",
        twice.stderr
    );
}

#[test]
fn queries_past_a_limit_are_refused_without_a_crash() {
    let sandbox = Sandbox::new();
    for (query, cause) in [
        (format!("SELECT {}1{}", "(".repeat(3000), ")".repeat(3000)), "nest"),
        (format!("SELECT id{} FROM parts", " + 1".repeat(9000)), "deep"),
        (format!("SELECT 1{}", " + 1".repeat(100_000)), "at most 10000"),
        (format!("SELECT {}id{} FROM parts", "coalesce(".repeat(40), ", 1)".repeat(40)), "operations"),
        (vec!["SELECT id FROM parts"; 257].join(" UNION ALL "), "at most 256 tables"),
        ("SELECT * FROM sales a, sales b".into(), "4900000000 rows"),
        ("SELECT count(*) FROM sales a, parts, sales b WHERE a.unread < b.unread + id".into(), "pairs of rows"),
    ] {
        sandbox.write("s.daph", &format!("{STAR}print(sql(\"{query}\"));"));
        sandbox.refuse("run s.daph", cause);
    }
    let (list, chain) = (Vec::from_iter((0..20_000).map(|at| (at * 2).to_string())), vec!["SELECT id FROM parts"; 250]);
    let long = format!("SELECT count(*) FROM ({}) WHERE id IN ({})", chain.join(" UNION ALL "), list.join(", "));
    assert!(explained(&format!("print(sql(\"{long}\"));"), "").0.ends_with("\n25000\n"));
}
