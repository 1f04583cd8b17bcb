//! Linear systems and decompositions. They are computed in `f64`, and rounded if the operands are `f32`.

use ir::infer::Fact;
use ir::{Accepts, Returns, ValueType};
use linalg::Dense;
use mdh::Scalar;
use values::{Matrix, Value};

use super::{Entry, Outcome, doubles, foresight, numeric, promoted};

/// faer aborts when memory ends. A decomposition holds about this many matrices of its operand's size.
const WORKING_COPIES: usize = 8;

type Shape = [usize; 2];

pub(super) fn all() -> Vec<Entry> {
    vec![
        entry(
            "solve",
            &["A", "b"],
            |x, epsilon| Ok([linalg::solve(&x[0], &x[1], epsilon)?]),
            |x| match [order(x[0])?, x[1][0]] {
                [left, right] if left != right => Err(linalg::Error::RowsDiffer { left, right }),
                _ => Ok([x[1]]),
            },
        )
        .gives("`x` with `A @ x == b`, for a square `A` that is not singular. `b` may have several columns"),
        entry("eigen", &["arg"], |x, epsilon| linalg::eigen(&x[0], epsilon), |x| Ok([[order(x[0])?, 1], x[0]]))
            .gives("Of a symmetric matrix: the eigenvalues as a descending column, and the eigenvectors as columns"),
        entry("inverse", &["arg"], |x, epsilon| Ok([linalg::inverse(&x[0], epsilon)?]), |x| Ok([[order(x[0])?; 2]]))
            .gives("The inverse of a square matrix that is not singular"),
        entry("cholesky", &["arg"], |x, epsilon| Ok([linalg::cholesky(&x[0], epsilon)?]), |x| Ok([[order(x[0])?; 2]]))
            .gives("The lower triangle `L` with `arg == L @ t(L)`, for a symmetric matrix that is positive definite"),
        Entry::pure("det", &[("arg", Accepts::Matrix)], Returns::Scalar, |x| {
            let element = numeric("det", x)?.floating();
            let value = linalg::determinant(&widened(&x[0])?).map_err(|why| format!("`det` failed: {why}"))?;
            Ok(narrowed(&Dense { shape: [1, 1], cells: vec![value] }, element)?.matrix().cell(0, 0))
        })
        .foreseeing(|x| {
            let matrix = x[0].as_matrix()?;
            Some(
                order(matrix.shape)
                    .map(|_| Fact::scalar(matrix.element.floating()))
                    .map_err(|why| format!("`det` failed: {why}").into()),
            )
        })
        .gives("The determinant of a square matrix"),
        entry("lu", &["arg"], |x, _| linalg::lu(&x[0]), |x| Ok([[order(x[0])?; 2]; 3]))
            .gives("`P`, `L` and `U` with `P @ arg == L @ U`, for a square matrix that is not singular"),
        entry("qr", &["arg"], |x, _| linalg::qr(&x[0]), |x| Ok([[x[0][0], thin(x[0])], [thin(x[0]), x[0][1]]]))
            .gives("The thin `Q` and `R` with `arg == Q @ R`"),
        entry(
            "svd",
            &["arg"],
            |x, _| linalg::svd(&x[0]),
            |x| Ok([[x[0][0], thin(x[0])], [thin(x[0]), 1], [x[0][1], thin(x[0])]]),
        )
        .gives("The thin `U`, `s` and `V` with `arg == U @ diagMatrix(s) @ t(V)`; the column `s` descends"),
    ]
}

fn order(shape: Shape) -> Result<usize, linalg::Error> {
    if shape[0] == shape[1] { Ok(shape[0]) } else { Err(linalg::Error::NotSquare(shape)) }
}

fn thin([rows, columns]: Shape) -> usize {
    rows.min(columns)
}

fn entry<const RESULTS: usize>(
    name: &'static str,
    parameters: &[&'static str],
    compute: fn(&[Dense], f64) -> Result<[Dense; RESULTS], linalg::Error>,
    shapes: fn(&[Shape]) -> Result<[Shape; RESULTS], linalg::Error>,
) -> Entry {
    let failure = move |why: linalg::Error| format!("`{name}` failed: {why}");
    let parameters: Vec<_> = parameters.iter().map(|&parameter| (parameter, Accepts::Matrix)).collect();
    Entry::new(name, &parameters, &[Returns::Matrix; RESULTS], move |operands, _| {
        let element = numeric(name, &operands)?;
        let inputs = operands.iter().map(widened).collect::<Outcome<Vec<_>>>()?;
        let epsilon = if promoted(&operands[..1]) == ValueType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let results = compute(&inputs, epsilon).map_err(failure)?;
        results.iter().map(|result| narrowed(result, element.floating())).collect()
    })
    .previewing(move |call| {
        let element = foresight::promoted(call.operands)?.floating();
        let given = call.operands.iter().map(|fact| Some(fact.as_matrix()?.shape)).collect::<Option<Vec<_>>>()?;
        let results = shapes(&given).map_err(|why| failure(why).into());
        Some(results.map(|shapes| shapes.map(|shape| Fact::matrix(element, shape)).into()))
    })
}

fn widened(matrix: &Value) -> Outcome<Dense> {
    let shape @ [rows, columns] = matrix.matrix().ty.shape;
    values::memory::admit(rows * columns, WORKING_COPIES * size_of::<f64>())?;
    Ok(Dense { shape, cells: doubles(matrix)?.into_owned() })
}

fn narrowed(result: &Dense, element: ValueType) -> Outcome<Value> {
    let cells = result.cells.iter().map(|&cell| Scalar::F64(cell).cast(element.storage()));
    if !cells.clone().all(|cell| cell.to_f64().is_finite()) {
        return Err(linalg::Error::Overflow.into());
    }
    Ok(Matrix::collect(element, result.shape, cells)?.into())
}
