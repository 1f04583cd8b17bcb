//! A script's function as one kernel: `--function`.

use crate::support::Sandbox;

const INPUTS: &str = "--in X=x.npy --in W=w.npy";

fn with_function(body: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let script = format!(
        "import \"minplus.mdh\";\ndef twice(A, n) {{ if (n == 0) return A; return twice(A + A, n - 1); }}\n\
         def f(X, W, k) {{ {body} }}
         X = as.f64(rand(6, 8, -4, 4, 1, 1)); W = as.f64(rand(8, 8, -4, 4, 1, 2));
         write(X, \"x.npy\"); write(W, \"w.npy\");
         if ($compares) print(aggMax(abs(readMatrix(\"y.npy\") - f(X, W, 3))) < 1e-9);"
    );
    sandbox.write("f.daph", &script);
    sandbox.succeed("run f.daph compares=false");
    sandbox
}

#[test]
fn it_gives_what_the_script_does() {
    for body in [
        "S = X @ W; E = exp(S - aggMax(S, 0)); Y = E / sum(E, 0); return Y;",
        "Y = X; for (i in 1:10) { if (i > k) break; Y = max(Y @ W, 0.0) / i; } return Y;",
        "n = 0; Y = t(X); while (n < k) { Y = Y[1:, ] - Y[:nrow(Y) - 1, ]; n = n + 1; } return Y;",
        "Y = reshape(X * 2.0, 4, 12) + reshape(t(X), 4, 12); Y = rbind(Y, cumSum(Y)); return Y;",
        "Y = t(twice(MinPlus(X, W), k)) * sum(X) + mean(W); return Y;",
        "Y = W[idxMax(X, 0), ]; Y = cbind(Y, diagVector(X @ t(X))); return Y;",
        "Y, h, w = conv2d(reshape(X, 1, 48), reshape(W[0:3, 0:3], 1, 9), 1, 1, 6, 8, 3, 3, 1, 1, 1, 1); return Y;",
        "Y = t(W) * as.scalar(X[1, k]); return Y;",
        "Y = t(W); return Y;",
    ] {
        let sandbox = with_function(body);
        sandbox.succeed(&format!("run f.daph --function f k=3 {INPUTS} --out Y=y.npy"));
        assert_eq!(sandbox.succeed("run f.daph compares=true").stdout, "1\n", "{body}");
    }
}

#[test]
fn inputs_of_16_bits_are_widened_as_files_are() {
    let sandbox = Sandbox::new();
    sandbox.write("f.daph", "def f(X) { return X + X; } write(as.si16([30000]), \"x.npy\");");
    sandbox.succeed("run f.daph");
    assert_eq!(sandbox.succeed("run f.daph --function f --in X=x.npy").stdout, "result: si32[1, 1]\n60000\n");
}

#[test]
fn it_is_tuned_and_exported_under_its_own_names() {
    let sandbox = with_function("return X;");
    sandbox.write("f.daph", "def f(X, W, k) { Y = X @ W * k; return Y, sum(Y); }");
    let function = "f.daph --function f k=2 --in W=w.npy --in X=x.npy --bind W";
    sandbox.succeed(&format!("tune {function} --trials 2"));
    let emitted = sandbox.succeed(&format!("emit {function} --format so -o libf.so -v"));
    assert!(emitted.stderr.starts_with("hit"), "{}", emitted.stderr);
    let header = sandbox.read("libf.h");
    assert!(header.contains("int f(void *constants, const double *X, double *Y, double *result);"), "{header}");
}

#[test]
fn what_no_kernel_can_do_is_refused_at_its_place() {
    for (body, cause) in [
        ("if (sum(X) > 0) return X; return W;", "the condition of an `if` cannot depend"),
        ("while (sum(X) > 0) X = X - 1; return X;", "the condition of a loop cannot depend"),
        ("return X[0:as.si64(sum(W)), ];", "cannot depend on the inputs' values"),
        ("print(X); return X;", "`print` cannot be part of a kernel"),
        ("while (k > 0) k = 1; return X;", "at most 50000 operations"),
        ("return twice(X, -1);", "calls 64 deep"),
        ("return X[0:0, ];", "an empty matrix"),
        ("return as.si64(X) / as.si64(X - X);", "division by zero"),
    ] {
        let sandbox = with_function(body);
        let finished = sandbox.run(&format!("run f.daph --function f k=3 {INPUTS}"));
        assert!(finished.stderr.contains(cause) && finished.stderr.contains("--> f.daph:"), "{}", finished.stderr);
    }
    let sandbox = with_function("return X;");
    sandbox.refuse(&format!("run f.daph --function f {INPUTS}"), "no value is given for `k`");
    sandbox.refuse(&format!("run f.daph --function f k=1 {INPUTS} --in Z=x.npy"), "`f` has no parameter `Z`");
    sandbox.refuse("run f.daph --function twise", "did you mean `twice`");
}
