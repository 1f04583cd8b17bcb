//! Built-ins that compute nothing: views, and questions about a shape.

use mdh::Scalar;

use crate::Accepts::{Matrix, ScalarOrMatrix, Shaping};
use crate::builtin::Returns;
use crate::{Builtin, Term, Type, ValueType, extent};

pub(super) fn all() -> Vec<Builtin> {
    let transpose = |name| {
        Builtin::homs(name, &[("arg", Matrix)], Returns::Matrix, |_, x| Ok(x[0].transposed()))
            .gives("The transpose, without copying")
    };
    let reshape = [("arg", Matrix), ("numRows", Shaping), ("numCols", Shaping)];
    let table = [
        transpose("t"),
        transpose("transpose"),
        measure("nrow", |[rows, _]| rows).gives("The number of rows"),
        measure("ncol", |[_, columns]| columns).gives("The number of columns"),
        measure("ncell", |[rows, columns]| rows * columns).gives("The number of cells"),
        Builtin::homs("reshape", &reshape, Returns::Matrix, |graph, x| {
            let (rows, columns) = (extent("numRows", graph.shaping(x[1]))?, extent("numCols", graph.shaping(x[2]))?);
            let cells: usize = x[0].shape().iter().product();
            if rows.checked_mul(columns) != Some(cells) {
                return Err(format!("cannot arrange {cells} cells as a {rows}x{columns} matrix"));
            }
            Ok(graph.row_major(x[0]).reshaped([rows, columns]))
        })
        .gives("The same cells, taken row by row, in another shape"),
        Builtin::homs("as.matrix", &[("arg", ScalarOrMatrix)], Returns::Matrix, |_, x| {
            Ok(Term { ty: Type::Matrix(x[0].ty.as_matrix()), ..x[0] })
        })
        .gives("A scalar as a 1x1 matrix"),
        Builtin::homs("as.scalar", &[("arg", ScalarOrMatrix)], Returns::Scalar, |_, x| match x[0].shape() {
            [1, 1] => Ok(x[0].as_scalar()),
            _ => Err(format!("only a 1x1 matrix can be cast to a scalar, but this one is {}", x[0].dimensions())),
        })
        .gives("The only cell of a 1x1 matrix"),
    ];
    table.map(Builtin::taking_text).into()
}

fn measure(name: &str, of_shape: fn([usize; 2]) -> usize) -> Builtin {
    Builtin::homs(name, &[("arg", Matrix)], Returns::Scalar, move |graph, x| {
        Ok(graph.constant(ValueType::Size, Scalar::Si64(of_shape(x[0].shape()) as i64)))
    })
}
