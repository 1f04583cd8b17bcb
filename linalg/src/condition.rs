//! How near a system is to being singular.

use faer::linalg::solvers::{PartialPivLu, SolveCore};
use faer::{Conj, Mat, MatRef};

use crate::magnitude;

/// The estimate seldom improves after two.
const STEPS: usize = 5;

/// Divides each row, then each column, by its magnitude, and gives those. Otherwise units alone could make a system ill-conditioned.
pub fn equilibrate(a: &mut Mat<f64>) -> [Vec<f64>; 2] {
    let rows: Vec<_> = a.row_iter().map(|row| magnitude(row.iter())).collect();
    let scale = |column: usize| {
        let cells = a.col_as_slice_mut(column);
        cells.iter_mut().zip(&rows).for_each(|(cell, scale)| *cell /= scale);
        let scale = magnitude(cells.iter());
        cells.iter_mut().for_each(|cell| *cell /= scale);
        scale
    };
    let columns = (0..rows.len()).map(scale).collect();
    [rows, columns]
}

/// The reciprocal of the condition number in the 1-norm, by Hager's estimate with Higham's extra vector.
pub fn reciprocal(a: MatRef<f64>, factors: &PartialPivLu<f64>) -> f64 {
    let n = a.nrows();
    let norm = |column: faer::ColRef<f64>| column.iter().map(|cell| cell.abs()).sum::<f64>();
    let growth = |x: &mut Mat<f64>| {
        let before = norm(x.col(0));
        factors.solve_in_place_with_conj(Conj::No, x.as_mut());
        Some(norm(x.col(0)) / before).filter(|growth| !growth.is_nan()).unwrap_or(f64::INFINITY)
    };
    let alternating = |row: usize, _| (1.0 + row as f64 / n as f64) * if row.is_multiple_of(2) { 1.0 } else { -1.0 };
    let (mut inverse_norm, mut x) = (growth(&mut Mat::from_fn(n, 1, alternating)), Mat::from_fn(n, 1, |_, _| 1.0));
    let mut previous = None;
    for _ in 0..STEPS {
        inverse_norm = inverse_norm.max(growth(&mut x));
        let mut slopes = Mat::from_fn(n, 1, |row, _| x[(row, 0)].signum());
        factors.solve_transpose_in_place_with_conj(Conj::No, slopes.as_mut());
        let steepest = (0..n).max_by(|&a, &b| slopes[(a, 0)].abs().total_cmp(&slopes[(b, 0)].abs()));
        if std::mem::replace(&mut previous, steepest) == steepest {
            break;
        }
        x = Mat::from_fn(n, 1, |row, _| f64::from(Some(row) == steepest));
    }
    (a.col_iter().map(norm).fold(0.0, f64::max) * inverse_norm).recip()
}
