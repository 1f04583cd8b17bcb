//! The commands of the guides run as they are printed.

use crate::support::{Finished, Sandbox};

/// All its `sh` blocks, as one script.
fn follow(guide: &str, sandbox: &Sandbox) -> Finished {
    let script: String = guide.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0).collect();
    let finished = sandbox.shell(&[], &script);
    assert_eq!(finished.code, Some(0), "{}{}", finished.stdout, finished.stderr);
    finished
}

#[test]
fn a_team_gets_from_tuning_to_a_failing_job() {
    let sandbox = Sandbox::new();
    let Finished { stdout, stderr, .. } = follow(include_str!("../../docs/teams.md"), &sandbox);
    assert!(stdout.contains("exit code 4") && stderr.contains("has no tuned record for MatVec"), "{stdout}{stderr}");
    assert!(stderr.lines().any(|line| line.starts_with("hit") && line.ends_with("(stored code)")), "{stderr}");
    assert!(
        sandbox.read("bench.xml").contains("<failure message=\"matvec ")
            && sandbox.read("bench.md").contains("**matvec**")
    );
    let page = sandbox.read("report.html");
    assert!(page.contains("History of matvec") && page.contains("of the measured"));
}

#[test]
fn an_expert_gets_from_a_plain_nest_to_a_tuned_strategy() {
    let sandbox = Sandbox::new();
    let Finished { stdout, stderr, .. } = follow(include_str!("../../docs/tutorial.md"), &sandbox);
    for said in
        ["reorder(1, 2, 5, 3, 6, 4) at loop 1", "so it must stay inside it", "hit       MatMul", "separate at loop 1"]
    {
        assert!(stderr.contains(said), "{said}\n{stderr}");
    }
    assert!(stderr.contains("transpose twice") && !stderr.contains("multiply by one"), "{stderr}");
    assert!(stdout.ends_with("the longest way is 3\nall ways make 12\n"), "{stdout}");
    assert!(stdout.contains("the same code") && stdout.contains("exit code 1"), "{stdout}");
}
