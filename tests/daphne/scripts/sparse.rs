//! Sparse matrices that no machine could hold densely.

use crate::support::Sandbox;

#[test]
fn a_huge_graph_is_never_made_dense() {
    let sandbox = Sandbox::new();
    let edges = "1 2 2.5\n1 2000000 -1\n7 2 4\n2000000 1999999 inf\n";
    sandbox.write("g.mtx", &format!("%%MatrixMarket matrix coordinate real general\n2000000 2000000 4\n{edges}"));
    let script = r#"
        G = readMatrix("g.mtx");
        F = G[0:100, ];
        x = as.f64(seq(1, ncol(G), 1));
        print(sum(F) + " " + sum(F @ x) + " " + as.scalar(sum(t(F) * x, 0)[1, 0]));
        print(aggMin(G) + " " + as.scalar(aggMin(G, 0)[6, 0]) + " " + as.scalar(aggMax(G * t(x), 1)[0, 1]));
        print(sum(F * t(1.0 / (x - 3))) + " " + sparsity(G) * ncell(G));
        def above(A, k) { return A > k; }
        print(sum(above(G, aggMax(F) / 2)));"#;
    sandbox.write("s.daph", script);
    // The third column holds nothing, so its infinite factor is annihilated.
    let expected = "5.5 -1999987 13\n-1 0 8\n-6.50000050000075 4\n3\n";
    assert_eq!(sandbox.succeed("run s.daph").stdout, expected);
}

#[test]
fn huge_patterns_are_joined_multiplied_and_rearranged() {
    let sandbox = Sandbox::new();
    let edges = "1 2 2\n2 2000000 -1\n7 2 4\n7 7 3\n";
    sandbox.write("g.mtx", &format!("%%MatrixMarket matrix coordinate real general\n2000000 2000000 4\n{edges}"));
    let script = r#"
        G = readMatrix("g.mtx");
        U = G + t(G);
        print(sum(U) + " " + sum(G * t(G)) + " " + sum(G @ G) + " " + sum(syrk(G * 2)) + " " + sum(diagVector(U)));
        print(isSymmetric(U) + " " + isSymmetric(G) + " " + sum(idxMax(G, 0)) + " " + (ncell(G) - sum(G == 0)));
        B = rbind(cbind(G, fill(1.0, nrow(G), 1)), cbind(reverse(G), G[, 1]));
        print(sum(B) + " " + sum(G[([6, 6, -1]), ]) + " " + sum(G[, [1]]) + " " + sum(var(G, 0) > 0));
        G[6, ] = G[0, ];
        G[-1, 0] = 10;
        print(sum(G));
        print(sum(G[([2000000]), ]));"#;
    sandbox.write("s.daph", script);
    let outcome = sandbox.run("run s.daph");
    let expected = "16 9 15 216 6\n1 0 2 4\n2000022 14 6 3\n13\n";
    assert_eq!(outcome.stdout, expected);
    assert!(outcome.stderr.contains("a row position is out of bounds"), "{}", outcome.stderr);
}

#[test]
fn scalars_of_the_run_and_reshaping_keep_a_huge_matrix_sparse() {
    let sandbox = Sandbox::new();
    sandbox.write("g.mtx", "%%MatrixMarket matrix coordinate real general\n400000 400000 3\n1 2 2\n2 1 3\n9 9 5\n");
    let script = r#"
        G = readMatrix("g.mtx");
        def power(S, k) { return S ^ k; }
        for (k in 1:3) { T = G > k + 1; print(sum(T @ T) + " " + sum(power(G, k))); }
        R = reshape(t(G), 200000, 800000);
        print(as.scalar(R[0, 1]) + " " + as.scalar(R[0, 400000]));"#;
    sandbox.write("s.daph", script);
    let expected = "1 10\n1 38\n1 160\n3 2\n";
    assert_eq!(sandbox.succeed("run s.daph").stdout, expected);
}

#[test]
fn zeros_annihilate_whether_or_not_a_result_is_stored() {
    let sandbox = Sandbox::new();
    sandbox.write("e.mtx", "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 1\n3 1 4\n");
    for pause in ["", "now();"] {
        let script = format!(
            "S = readMatrix(\"e.mtx\"); q = S[0, ] * 2.0; r = -S; {pause} print(sum(isNan(q / 0.0)) + \" \" + aggMin(1.0 / r));"
        );
        sandbox.write("s.daph", &script);
        assert_eq!(sandbox.succeed("run s.daph").stdout, "0 -1\n", "{script}");
    }
}

#[test]
fn the_flag_changes_how_a_matrix_is_stored_and_named_but_not_its_finite_cells() {
    let sandbox = Sandbox::new();
    sandbox
        .write("s.daph", "X = rand(9, 7, 1, 5, 0.1, 2); print(X); print(t(X) * 2); print([0, 0, 0, 0, 0, 1](2, 3));");
    let (plain, selected) = (sandbox.succeed("s.daph").stdout, sandbox.succeed("--select-matrix-repr s.daph").stdout);
    assert_eq!((plain.matches("DenseMatrix").count(), selected.matches("CSRMatrix").count()), (3, 3));
    assert_eq!(plain, selected.replace("CSRMatrix", "DenseMatrix"));
}
