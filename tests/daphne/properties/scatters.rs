//! A reduction over a comparison with labels runs as a scatter, and is right whether or not the labels fit its table.

use frontend::Source;
use machine::{Gpu, Machine};
use mdh::{Cells, Kernel, Scalar, ScalarType};

use super::harness::{Space, Target, check};
use crate::generator::Call;

const LABELS: usize = 70;
const MEMBERS: usize = 1300;

fn kernel(labels: usize, term: &str, ty: ScalarType, result: ScalarType, operator: &str) -> Kernel {
    let text = format!(
        "fn term(label, x, w) = {term};
         K := out_view(O<{result}>: (b,c,y,x) -> (c,b)) o md_hom<{labels}, 2, 13, 100>(term, (++, ++, {operator}, {operator})) o
              inp_view(L<{ty}>: (b,c,y,x) -> (b), X<{ty}>: (b,c,y,x) -> (y,x), W<{result}>: (b,c,y,x) -> (y,x,c))"
    );
    let file = frontend::kernel::parse(&Source::new("scatter.mdh", &text)).unwrap();
    file.instantiate(&file.arguments([]).unwrap()).unwrap().kernel
}

fn is_scattered(kernel: &Kernel) -> bool {
    !lowering::default_config(kernel, &[], &Machine::host(1)).rewrites.is_empty()
}

#[test]
fn any_labels_and_terms_give_what_comparing_gives() {
    use ScalarType::{F32, F64, Si8, Si32, Si64, Ui64};
    let cases = [
        ("as.si32(label == x)", Si32, Si32, "+"),
        ("x == label ? w : 0", Si8, Si64, "+"),
        ("x != label ? 0 : 1", F32, Si32, "+"),
        ("as.f32(label == x) * w", F32, F32, "+"),
        ("label == x ? w : inf", F64, F64, "min"),
        ("as.si32(label == x && w > 0)", Ui64, Si32, "+"),
    ];
    let labels: [fn(usize) -> f64; 6] = [
        |at| at as f64,
        |at| 30.0 - (at * 3 % 64) as f64,
        |at| (at * at * at) as f64,
        |at| at as f64 / 2.0,
        |at| if at == 5 { f64::NAN } else { at as f64 },
        |at| if at == 5 { f64::NEG_INFINITY } else { at as f64 + 1e-20 },
    ];
    for (seed, (term, ty, result, operator)) in (0..).zip(cases) {
        let cells = |ty, count, value: &dyn Fn(usize) -> f64| {
            Cells::encode((0..count).map(|at| Scalar::F64(value(at)).cast(ty)))
        };
        let value = |at: usize| {
            [f64::NAN, 1e30, -0.0, 2.5, 1e-20].get(at % 50).copied().unwrap_or((at * 7 % 140) as f64 - 40.0)
        };
        let call = |label: fn(usize) -> f64, odd_weight| {
            let weights = cells(result, 2 * MEMBERS, &|at| if at == 2 { odd_weight } else { (at % 7) as f64 - 3.0 });
            Call { sizes: Vec::new(), inputs: vec![cells(ty, LABELS, &label), cells(ty, MEMBERS, &value), weights] }
        };
        let calls: Vec<_> =
            labels.map(|label| call(label, 1.0)).into_iter().chain([call(labels[0], f64::INFINITY)]).collect();
        let kernel = kernel(LABELS, term, ty, result, operator);
        assert!(is_scattered(&kernel), "{term}");
        check(&kernel, &calls, &[Space::Default, Space::Searched, Space::Arbitrary], seed, Target::Cpu);
    }
}

#[test]
fn tasks_share_the_labels_of_a_fallback_that_has_one_run() {
    const MANY: usize = 1100;
    let kernel = kernel(MANY, "x == label ? w : 0", ScalarType::Si32, ScalarType::Si32, "+");
    for machine in [Machine::host(2), Machine::of_gpu(132, Gpu::NVIDIA)] {
        let config = lowering::default_config(&kernel, &[], &machine);
        let schedule = lowering::schedule(&kernel, &config).unwrap().to_string();
        let before = schedule.split_once("compared <-").unwrap().0;
        let launch = before.lines().rfind(|line| !line.starts_with(' ')).unwrap();
        assert!(launch.starts_with("parallel d1"), "{schedule}");
    }
    let cells = |count, step| Cells::encode((0..count).map(|at| ScalarType::Si32.of(at as i64 * step)));
    let calls =
        [Call { sizes: Vec::new(), inputs: vec![cells(MANY, 1000), cells(MEMBERS, 500), cells(2 * MEMBERS, 1)] }];
    for target in [Target::Cpu, Target::OpenCl].into_iter().filter(|target| target.is_present()) {
        check(&kernel, &calls, &[Space::Default], 0, target);
    }
}

#[test]
fn a_term_that_counts_for_other_labels_is_no_scatter() {
    for term in [
        "label == x ? w : 1",
        "label <= x ? w : 0",
        "label == x ? label : 0",
        "min(as.f64(label == x) * w, 5)",
        "as.f64(label == x) * (w / as.f64(label == x))",
        "label == x ? 1 : 0 * w",
    ] {
        assert!(!is_scattered(&kernel(LABELS, term, ScalarType::F64, ScalarType::F64, "+")), "{term}");
    }
}
