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
