//! Each decomposition must multiply back to its input.

use super::*;

fn solve(a: &Dense, b: &Dense) -> Result<Dense, Error> {
    super::solve(a, b, f64::EPSILON)
}

fn eigen(a: &Dense) -> Result<[Dense; 2], Error> {
    super::eigen(a, f64::EPSILON)
}

fn matrix(shape: [usize; 2], cell: impl Fn(usize, usize) -> f64) -> Dense {
    Dense::from_fn(shape, cell).unwrap()
}

fn scrambled(shape: [usize; 2], scale: f64) -> Dense {
    matrix(shape, |row, column| ((row * 131 + column * 17 + 1) as f64).powi(2).sin() * scale)
}

fn product(a: &Dense, b: &Dense) -> Dense {
    matrix([a.shape[0], b.shape[1]], |row, column| (0..a.shape[1]).map(|k| a.at(row, k) * b.at(k, column)).sum())
}

fn transposed(a: &Dense) -> Dense {
    matrix([a.shape[1], a.shape[0]], |row, column| a.at(column, row))
}

fn diagonal(values: &[f64]) -> Dense {
    matrix([values.len(); 2], |row, column| if row == column { values[row] } else { 0.0 })
}

#[track_caller]
fn assert_close(actual: &Dense, expected: &Dense) {
    assert_eq!(actual.shape, expected.shape);
    let error = actual.cells.iter().zip(&expected.cells).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    assert!(error <= 1e-10 * expected.magnitude(), "{:?} is off by {error}", actual.shape);
}

#[track_caller]
fn assert_orthonormal(columns: &Dense) {
    assert_close(&product(&transposed(columns), columns), &diagonal(&vec![1.0; columns.shape[1]]));
}

/// Full rank at ordinary and extreme scales, rank one, and zero.
fn inputs(shape: [usize; 2]) -> [Dense; 5] {
    let [ordinary, huge, tiny, zero] = [1.0, 1e300, 1e-300, 0.0].map(|scale| scrambled(shape, scale));
    [ordinary, huge, tiny, zero, matrix(shape, |_, _| 3.0)]
}

#[test]
fn solutions_and_triangular_factors_fit_their_system() {
    for n in [1, 2, 7, 140] {
        let (a, b) = (scrambled([n, n], 1.0), scrambled([n, 3], 2.0));
        assert_close(&product(&a, &solve(&a, &b).unwrap()), &b);
        let [p, l, u] = lu(&a).unwrap();
        assert_close(&product(&l, &u), &product(&p, &a));
        assert!(
            (0..n).all(|row| l.at(row, row) == 1.0 && (0..row).all(|k| u.at(row, k) == 0.0 && l.at(k, row) == 0.0))
        );
    }
}

#[test]
fn orthogonal_factors_multiply_back() {
    for a in [[1, 1], [1, 4], [5, 3], [3, 5], [300, 9], [150, 140]].into_iter().flat_map(inputs) {
        let [q, r] = qr(&a).unwrap();
        assert_close(&product(&q, &r), &a);
        assert_orthonormal(&q);
        assert!((0..r.shape[0]).all(|row| r.at(row, row) >= 0.0 && (0..row).all(|k| r.at(row, k) == 0.0)));
        let [u, s, v] = svd(&a).unwrap();
        assert_close(&product(&product(&u, &diagonal(&s.cells)), &transposed(&v)), &a);
        assert_orthonormal(&u);
        assert_orthonormal(&v);
        assert!(s.cells.is_sorted_by(|a, b| a >= b));
    }
}

#[test]
fn eigenvectors_are_stretched_by_their_descending_values() {
    for a in [[1, 1], [2, 2], [9, 9], [140, 140]].into_iter().flat_map(inputs) {
        let a = matrix(a.shape, |row, column| a.at(row.min(column), row.max(column)));
        let [values, vectors] = eigen(&a).unwrap();
        assert_close(&product(&product(&vectors, &diagonal(&values.cells)), &transposed(&vectors)), &a);
        assert_orthonormal(&vectors);
        assert!(values.cells.is_sorted_by(|a, b| a >= b));
    }
}

#[test]
fn bad_matrices_are_refused() {
    let square = |cells: [f64; 4]| Dense { shape: [2, 2], cells: cells.into() };
    let b = scrambled([2, 1], 1.0);
    assert_eq!(solve(&square([1.0, 2.0, 2.0, 4.0]), &b), Err(Error::Singular));
    assert_eq!(lu(&square([0.0, 1.0, 0.0, 2.0])), Err(Error::Singular));
    assert_eq!(solve(&square([1e-300, 0.0, 0.0, 1.0]), &scrambled([2, 1], 1e300)), Err(Error::Overflow));
    assert_eq!(solve(&b, &b), Err(Error::NotSquare([2, 1])));
    assert_eq!(solve(&scrambled([3, 3], 1.0), &b), Err(Error::RowsDiffer { left: 3, right: 2 }));
    assert_eq!(eigen(&square([1.0, 2.0, 3.0, 4.0])), Err(Error::NotSymmetric(1, 0)));
    assert_eq!(eigen(&square([f64::MAX; 4])), Err(Error::Overflow));
    assert_eq!(svd(&square([1.0, f64::NAN, 0.0, 1.0])), Err(Error::NotFinite));
    assert_eq!(qr(&square([1.0, f64::INFINITY, 0.0, 1.0])), Err(Error::NotFinite));
    assert_eq!(svd(&scrambled([0, 3], 1.0)), Err(Error::Empty));
}

#[test]
fn a_system_of_too_low_a_rank_is_refused_whatever_its_units() {
    for n in [2, 3, 4, 9, 60] {
        let (full, b) = (scrambled([n, n], 1.0), scrambled([n, 1], 1.0));
        let deficient = product(&scrambled([n, n - 1], 0.3), &scrambled([n - 1, n], 0.7));
        let units = diagonal(&Vec::from_iter((0..n).map(|k| 10_f64.powi(k as i32 % 5 * 20 - 40))));
        for in_units in [|a: &Dense, _: &Dense| a.clone(), |a: &Dense, units: &Dense| product(units, a), product] {
            assert!(
                matches!(solve(&in_units(&deficient, &units), &b), Err(Error::Singular | Error::NearlySingular)),
                "{n}"
            );
            assert!(solve(&in_units(&full, &units), &b).is_ok(), "{n}");
        }
    }
}

#[test]
fn only_rounding_may_break_the_symmetry() {
    let x = scrambled([40, 4], 1.0);
    let covariance = product(&transposed(&x), &matrix(x.shape, |row, column| x.at(row, column) * (row as f64 + 0.1)));
    assert_ne!(covariance, transposed(&covariance));
    let [values, vectors] = eigen(&covariance).unwrap();
    assert_close(&product(&product(&vectors, &diagonal(&values.cells)), &transposed(&vectors)), &covariance);
    let beside_a_giant = Dense { shape: [3, 3], cells: vec![1e12, 0.0, 0.0, 0.0, 1.0, 2.0, 0.0, 5.0, 1.0] };
    assert_eq!(eigen(&beside_a_giant), Err(Error::NotSymmetric(2, 1)));
}
