//! `daphne report`.

use crate::support::Sandbox;

#[test]
fn names_stay_text_and_several_devices_give_a_portability_figure() {
    let sandbox = Sandbox::new();
    sandbox.json("tune matmul.mdh T=f32 I=10 J=10 K=10 --trials 3");
    // 2000 operations, which take 2 and 4 ms of the 1 ms that both devices need at least.
    let rates = r#"{"f32_operations": 2e6, "f64_operations": 1e6, "bandwidths": [[1, 1e9]]}"#;
    let on = |device: &str, seconds: f64| {
        sandbox.sql(&format!(
            "UPDATE problems SET device = '{device}', threads = 1, name = '</h3><script>alert(1)</script>';
             UPDATE winners SET best_s = {seconds}, default_s = 0.008;
             DELETE FROM rooflines; INSERT INTO rooflines VALUES ('{device}', 1, '{rates}')"
        ));
    };
    on("A\"><img src=x>", 0.002);
    sandbox.succeed("db export -o first.toml");
    on("B", 0.004);
    assert_eq!(sandbox.succeed("report -o one.html").stderr, "");
    let page = sandbox.read("one.html");
    assert!(
        !page.contains("portability") && page.contains("3 trials") && page.contains("25% of the measured"),
        "{page}"
    );

    sandbox.succeed("db import first.toml");
    sandbox.succeed("report");
    let page = sandbox.read("report.html");
    assert!(page.contains(r#">33%</td><td class="number">12%</td><td class="number">33%<"#), "{page}");
    assert!(page.contains("&lt;script&gt;alert(1)") && page.matches("reduce ").count() >= 2);
    for foreign in ["<script", "<img", "http:", "https:", "NaN", "url("] {
        assert!(!page.contains(foreign), "{foreign}");
    }
    sandbox.refuse("report -o tuning.db", "overwrite");
    sandbox.refuse("report --db absent.db", "missing");
}
