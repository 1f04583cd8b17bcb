//! Medians and quantiles, by selection. Between two cells they interpolate linearly, as NumPy's do.

use ir::infer::Fact;
use ir::{Accepts, Returns};
use mdh::Scalar;
use values::{Matrix, Value, memory};

use super::{Entry, Outcome, doubles, numeric};

pub(super) fn all() -> Vec<Entry> {
    let (arg, axis) = (("arg", Accepts::Matrix), ("axis", Accepts::Scalar));
    let (share, shares) = (("p", Accepts::Scalar), ("p", Accepts::Matrix));
    let of_cells = |x: &[&Fact]| Some(Ok(Fact::scalar(x[0].as_matrix()?.element.floating())));
    vec![
        Entry::pure("median", &[arg], Returns::Scalar, |x| Ok(quantiles("median", &x[0], &[0.5], None)?.cell(0, 0)))
            .foreseeing(of_cells)
            .gives("The median of all cells"),
        Entry::pure("median", &[arg, axis], Returns::Matrix, |x| {
            Ok(quantiles("median", &x[0], &[0.5], x.get(1))?.into())
        })
        .gives("The median of each row (axis 0) or of each column (axis 1)"),
        Entry::pure("quantile", &[arg, share], Returns::Scalar, |x| Ok(quantile(x)?.cell(0, 0)))
            .foreseeing(of_cells)
            .gives("The value that lies the share `p` of the way from the least cell to the greatest, in sorted order"),
        Entry::pure("quantile", &[arg, shares], Returns::Matrix, |x| Ok(quantile(x)?.into()))
            .gives("A column with that value for each cell of `p`"),
        Entry::pure("quantile", &[arg, ("p", Accepts::ScalarOrMatrix), axis], Returns::Matrix, |x| {
            Ok(quantile(x)?.into())
        })
        .gives("The same for each row (axis 0) or for each column (axis 1)"),
    ]
}

fn quantile(x: &[Value]) -> Outcome<Matrix> {
    numeric("quantile", &x[1..2])?;
    let shares = doubles(&x[1])?;
    match shares.iter().find(|share| !(0.0..=1.0).contains(*share)) {
        Some(share) => Err(format!("`p` of `quantile` must be from 0 to 1, but is {share}").into()),
        None => quantiles("quantile", &x[0], &shares, x.get(2)),
    }
}

fn quantiles(name: &str, arg: &Value, shares: &[f64], axis: Option<&Value>) -> Outcome<Matrix> {
    let (element, matrix) = (numeric(name, std::slice::from_ref(arg))?.floating(), arg.matrix());
    let ([rows, columns], axis) = (matrix.ty.shape, axis.map(|axis| axis.scalar().to_f64()));
    let (lines, [height, width]) = match axis {
        None => (1, [rows, columns]),
        Some(0.0) => (rows, [1, columns]),
        Some(1.0) => (columns, [rows, 1]),
        Some(axis) => {
            return Err(
                format!("the axis is {axis}, but must be 0 (a result for each row) or 1 (for each column)").into()
            );
        }
    };
    if height * width == 0 && lines > 0 {
        return Err(format!("an empty matrix ({rows}x{columns}) has no {name}").into());
    }
    memory::admit(lines.saturating_mul(shares.len()).saturating_add(height * width), size_of::<f64>())?;
    let (mut cells, mut results) = (Vec::with_capacity(height * width), vec![f64::NAN; lines * shares.len()]);
    let (is_by_row, count) = (axis == Some(0.0), shares.len());
    for line in 0..lines {
        let [top, left] = if is_by_row { [line, 0] } else { [0, line] };
        cells.clear();
        cells.extend(
            (top..top + height).flat_map(|row| (left..left + width).map(move |at| matrix.get(row, at).to_f64())),
        );
        if cells.iter().any(|cell| cell.is_nan()) {
            continue;
        }
        let is_sorted = count as u32 > cells.len().ilog2();
        if is_sorted {
            cells.sort_unstable_by(f64::total_cmp);
        }
        for (number, &share) in shares.iter().enumerate() {
            results[if is_by_row { line * count + number } else { number * lines + line }] =
                select(&mut cells, share, is_sorted);
        }
    }
    let shape = if is_by_row { [lines, count] } else { [count, lines] };
    Ok(Matrix::collect(element, shape, results.into_iter().map(|it| Scalar::F64(it).cast(element.storage())))?)
}

fn select(cells: &mut [f64], share: f64, is_sorted: bool) -> f64 {
    let place = share * (cells.len() - 1) as f64;
    let (below, weight) = (place as usize, place.fract());
    if !is_sorted {
        let later = cells.select_nth_unstable_by(below, f64::total_cmp).2;
        if !later.is_empty() {
            later.select_nth_unstable_by(0, f64::total_cmp);
        }
    }
    let (low, high) = (cells[below], cells[below + usize::from(weight > 0.0)]);
    match high - low {
        _ if low == high => low,
        gap if gap.is_finite() => low + gap * weight,
        _ => low * (1.0 - weight) + high * weight,
    }
}
