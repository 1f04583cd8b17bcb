//! Lists of any values, and the kinds of their elements.

use crate::support::Sandbox;

fn output(script: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("main.daph", script);
    sandbox.succeed("run main.daph").stdout
}

#[test]
fn the_kinds_of_elements_are_known_through_functions_branches_and_loops() {
    let script = r#"
        def fresh() { return createList(W=[1.0, 2.0], options=createList(lr=0.5, name="sgd")); }
        def step(model) { model["W"] -= model["options"]["lr"]; return model; }
        model = fresh();
        losses = createList();
        for (i in 1:2) {
            model = step(model);
            if (i > 0) losses = append(losses, sum(model["W"]));
        }
        copy = model;
        copy["steps"] = 2;
        rest, first = remove(losses, 0);
        print(model["options"]["name"] + " " + first + " " + rest[0] + " " + copy["steps"] + hasName(model, "steps"));
    "#;
    assert_eq!(output(script), "sgd 2 1 20\n");
}

#[test]
fn a_cast_says_the_kind_where_the_text_does_not() {
    let script = r#"
        all = createList(3, [4], {"a": [5]}, createList(6));
        for (i in 0:3) print(as.scalar(all[i]), 0);
        i = length(all) - 1;
        print(length(as.list(all[i])) + "" + length(all[1:3]) + nrow(as.matrix(createList(1, 2.5, 3))));
    "#;
    assert_eq!(output(script), "3456123\n");
}

#[test]
fn a_recursion_may_grow_a_list() {
    let script = r#"
        def grow(l, n) { if (n == 0) return l; return grow(append(append(l, n), [n]), n - 1); }
        print(length(grow(createList("a"), 300)));
    "#;
    assert_eq!(output(script), "601\n");
}

#[test]
fn mistakes_are_named() {
    let sandbox = Sandbox::new();
    for (statement, expected) in [
        (r#"print(l["rat"])"#, "did you mean `rate`?"),
        ("for (i in 0:1) print(l[i])", "the element `1` is a scalar, but is read as a matrix"),
        ("print(l[2])", "out of bounds for a list of length 2"),
        ("print(l[0, 1])", "a list is indexed by one position, name or range"),
        ("x = createList(a=1, a=2)", "there already is an element `a`"),
        ("for (i in 1:1000000) l = createList(l); print(length(l))", "nested at most 100 deep"),
    ] {
        sandbox.write("main.daph", &format!("l = createList([1], rate=2);\n{statement};"));
        let finished = sandbox.run("run main.daph");
        assert!(
            matches!(finished.code, Some(1..=3)) && finished.stderr.contains(expected),
            "{statement}\n{}",
            finished.stderr
        );
    }
}
