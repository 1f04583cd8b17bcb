//! Contingency tables, quantiles and distributions.

use formats::mtd;
use ir::infer::Fact;
use ir::{Accepts, Constant, Returns, ValueType};
use mdh::Scalar;
use statrs::distribution::{ChiSquared, ContinuousCDF, Exp, FisherSnedecor, Normal, StudentsT};
use values::{Matrix, Value};

use super::cells::double;
use crate::library::{Entry, Outcome, doubles, foresight};

pub(super) fn all() -> Vec<Entry> {
    let (cells, number) = (|name| (name, Accepts::ScalarOrMatrix), |name| (name, Accepts::Scalar));
    let open = || Constant::number(Scalar::Si64(-1));
    let law = [("dist", Accepts::Text), cells("arg"), number("first"), number("second"), number("lowerTail")];
    vec![
        Entry::pure("dml.table", &["ys", "xs", "weights"].map(cells), Returns::Matrix, table)
            .optional("rows", Accepts::Scalar, open())
            .optional("cols", Accepts::Scalar, open())
            .foreseeing(|x| {
                Some(Ok(Fact::matrix(ValueType::F64, [foresight::extent(x[3])?, foresight::extent(x[4])?])))
            })
            .gives("As `ctable`, with indices from 1 and a weight for each pair. It is sparse if few cells are hit"),
        Entry::pure("dml.quantile", &[("arg", Accepts::Matrix), cells("p")], Returns::LikeOperand(1), quantile)
            .gives("The cell of rank `ceil(p * n)`. For a scalar `p` and an even `n`, its mean with the next one"),
        Entry::pure("dml.cdf", &law, Returns::LikeOperand(1), |x| {
            let law = distribution(x)?;
            each(&x[1], |at| {
                Ok(if at.is_nan() {
                    at
                } else if x[4].is_true() {
                    law.cdf(at)
                } else {
                    law.sf(at)
                })
            })
        })
        .gives(
            "The probability below or above `arg`, for `normal`, `exp`, `chisq`, `t` or `f` with up to two parameters",
        ),
        Entry::pure("dml.icdf", &law[..4], Returns::LikeOperand(1), |x| {
            let law = distribution(x)?;
            each(&x[1], |share| match share {
                0.0..=1.0 => Ok(law.inverse_cdf(share)),
                _ => Err(format!("{share} is no probability").into()),
            })
        })
        .gives("The value below which that distribution has the probability `arg`"),
    ]
}

/// A pair with a NaN is passed over.
fn table(x: &[Value]) -> Outcome<Value> {
    let (ys, xs, weights) = (doubles(&x[0])?, doubles(&x[1])?, doubles(&x[2])?);
    let mut shapes = x[..3].iter().filter(|it| matches!(it, Value::Matrix(_))).map(|it| it.matrix().ty.shape);
    let given @ [rows, columns] = shapes.next().unwrap_or([1, 1]);
    if let Some([height, width]) =
        shapes.find(|&shape| shape != given && (shape != [columns, rows] || !given.contains(&1)))
    {
        return Err(format!("`table` is given a {rows}x{columns} and a {height}x{width} matrix").into());
    }
    if let Some(index) = ys.iter().chain(xs.iter()).find(|&&index| index < 1.0) {
        return Err(format!("`table` counts from 1, but is given {index}").into());
    }
    let at = |cells: &[f64], at: usize| cells[at.min(cells.len() - 1)];
    let shape = [(&x[3], &ys), (&x[4], &xs)].map(|(size, indices)| {
        let most = || indices.iter().fold(0.0_f64, |most, &index| most.max(index)) as usize;
        ir::extent("", size.scalar()).unwrap_or_else(|_| most())
    });
    let entries = (0..rows * columns)
        .map(|own| ([at(&ys, own), at(&xs, own)].map(|it| (it as usize).wrapping_sub(1)), at(&weights, own)));
    Ok(mtd::of_entries(
        shape,
        entries.filter(|&([y, x], weight): &([usize; 2], f64)| y < shape[0] && x < shape[1] && !weight.is_nan()),
    )?
    .into())
}

fn quantile(x: &[Value]) -> Outcome<Value> {
    let [count, columns] = x[0].matrix().ty.shape;
    values::memory::admit(count, size_of::<f64>())?;
    if count == 0 || columns != 1 {
        return Err(format!("a quantile needs a column with cells, but this matrix is {count}x{columns}").into());
    }
    let mut cells = doubles(&x[0])?.into_owned();
    let averages = count % 2 == 0 && matches!(x[1], Value::Scalar(..));
    // NaN comes last, whatever its sign.
    let order = |a: &f64, b: &f64| a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
    each(&x[1], |share| {
        if !(0.0..=1.0).contains(&share) {
            return Err(format!("`p` of `quantile` must be from 0 to 1, but is {share}").into());
        }
        let rank = (share * count as f64).ceil() as usize;
        let (_, &mut own, above) = cells.select_nth_unstable_by(rank.clamp(1, count) - 1, order);
        let next = above.iter().filter(|_| averages && rank > 0).copied().min_by(order);
        Ok(next.map_or(own, |next| (own + next) / 2.0))
    })
}

/// A first parameter of NaN stands for the usual one.
fn distribution(x: &[Value]) -> Outcome<Box<dyn ContinuousCDF<f64, f64>>> {
    let (first, second) = (x[2].scalar().to_f64(), x[3].scalar().to_f64());
    let first_or = |usual| if first.is_nan() { usual } else { first };
    Ok(match x[0].text().to_lowercase().as_str() {
        "normal" => Box::new(Normal::new(first_or(0.0), second)?),
        "exp" => Box::new(Exp::new(first_or(1.0))?),
        "chisq" => Box::new(ChiSquared::new(first)?),
        "t" => Box::new(StudentsT::new(0.0, 1.0, first)?),
        "f" => Box::new(FisherSnedecor::new(first, second)?),
        other => return Err(format!("`{other}` is none of the distributions normal, exp, chisq, t and f").into()),
    })
}

fn each(value: &Value, function: impl FnMut(f64) -> Outcome<f64>) -> Outcome<Value> {
    let results = doubles(value)?.iter().copied().map(function).collect::<Outcome<Vec<_>>>()?;
    Ok(match value {
        Value::Matrix(matrix) => {
            Matrix::collect(ValueType::F64, matrix.ty.shape, results.into_iter().map(Scalar::F64))?.into()
        }
        _ => double(results[0]),
    })
}
