//! Numbering the distinct values of a column, and counting pairs of such numbers.

use ir::infer::Fact;
use ir::{Accepts, Returns, ValueType};
use mdh::Scalar;
use values::memory::{admit, reserve};
use values::{Array, Matrix, Value, word};

use super::{Entry, Outcome, foresight};
use values::table::{cells, keys};

pub(super) fn all() -> Vec<Entry> {
    let parameters = [("arg", Accepts::Matrix), ("orderPreserving", Accepts::Scalar)];
    let recode = Entry::new("recode", &parameters, &[Returns::Matrix; 2], |x, _| recode(x[0].matrix(), x[1].is_true()))
        .foreseeing(|x| Some(Ok(Fact::matrix(ValueType::SI64, [x[0].rows()?, 1]))))
        .gives(
            "A code from 0 for each cell of a column, and the column of the distinct values that the codes stand for",
        );
    let tables = [&[][..], &["weight"], &["numRows", "numCols"], &["weight", "numRows", "numCols"]].map(|options| {
        let scalars = options.iter().map(|&name| (name, Accepts::Scalar));
        let parameters: Vec<_> =
            [("ys", Accepts::Matrix), ("xs", Accepts::Matrix)].into_iter().chain(scalars).collect();
        let entry = Entry::pure("ctable", &parameters, Returns::Matrix, move |x| {
            let option = |name| options.iter().position(|&option| option == name).map(|at| &x[2 + at]);
            Ok(contingency([x[0].matrix(), x[1].matrix()], option("weight"), ["numRows", "numCols"].map(option))?
                .into())
        });
        let entry = entry.foreseeing(move |x| {
            let option = |name| options.iter().position(|&option| option == name).map(|at| x[2 + at]);
            let element = option("weight").map_or(Some(ValueType::F64), |weight| foresight::promoted(&[weight]))?;
            let [rows, columns] = ["numRows", "numCols"].map(|name| foresight::extent(option(name)?));
            Some(Ok(Fact::matrix(element.widened(), [rows?, columns?])))
        });
        entry.gives(
            "At `[y, x]`, how often that pair occurs, times `weight`. A size crops or pads, unless it is negative",
        )
    });
    [recode].into_iter().chain(tables).collect()
}

fn recode(column: &Matrix, sorted: bool) -> Outcome<Vec<Value>> {
    let [rows, columns] = column.ty.shape;
    if columns != 1 {
        return Err(format!("`recode` needs a single column, but was given a {rows}x{columns} matrix").into());
    }
    let (mut known, mut first_rows) = (hashbrown::HashMap::new(), Vec::new());
    let mut codes = keys::identifying(column, 0)?;
    for (row, key) in codes.iter_mut().enumerate() {
        if known.len() == known.capacity() {
            admit(known.len(), keys::TABLE_BYTES)?;
        }
        reserve(&mut first_rows, 1)?;
        *key = *known.entry(*key).or_insert_with(|| {
            first_rows.push(row);
            first_rows.len() as u64 - 1
        });
    }
    drop(known);
    let codes: &mut [usize] = bytemuck::cast_slice_mut(&mut codes);
    let mut dictionary = cells::take_rows(column, &first_rows)?;
    if sorted {
        let order = keys::sort_permutation(first_rows.len(), vec![keys::ordering(&dictionary, 0)?])?;
        admit(order.len(), size_of::<usize>())?;
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &code)| ranks[code] = rank);
        codes.iter_mut().for_each(|code| *code = ranks[*code]);
        dictionary = cells::take_rows(&dictionary, &order)?;
    }
    Ok(vec![cells::from_positions(ValueType::SI64, codes)?.into(), dictionary.into()])
}

fn contingency([ys, xs]: [&Matrix; 2], weight: Option<&Value>, sizes: [Option<&Value>; 2]) -> Outcome<Matrix> {
    if ys.ty.shape != xs.ty.shape || ys.ty.shape[1] != 1 {
        let [ys, xs] = [ys, xs].map(|matrix| format!("{}x{}", matrix.ty.shape[0], matrix.ty.shape[1]));
        return Err(format!("`ctable` needs two columns of one length, but was given {ys} and {xs}").into());
    }
    let places = [coordinates("ys", ys)?, coordinates("xs", xs)?];
    let [rows, columns] = [0, 1].map(|axis| {
        let given = sizes[axis].and_then(|size| usize::try_from(size.scalar().to_i128()).ok());
        given.unwrap_or_else(|| places[axis].iter().max().map_or(0, |most| most.saturating_add(1)))
    });
    let element = weight.map_or(ValueType::F64, |weight| weight.ty().as_matrix().element.widened());
    let (ty, weight) = (element.storage(), weight.map_or(Scalar::F64(1.0), Value::scalar));
    let mut array = Array::zeroed(ty, vec![rows, columns])?;

    // Counted first and weighted once, so that a count in `f32` does not stagnate.
    let inside = places[0].iter().zip(&places[1]).filter(|&(&y, &x)| y < rows && x < columns);
    let mut hits = Vec::new();
    reserve(&mut hits, places[0].len())?;
    hits.extend(inside.map(|(y, x)| y * columns + x));
    hits.sort_unstable();
    let weighted = |count: usize| match ty.is_float() {
        true => (count as f64 * weight.to_f64()).to_bits(),
        false => (count as u64).wrapping_mul(word::from_scalar(weight)),
    };
    word::scatter(ty, array.bytes_mut(), hits.chunk_by(PartialEq::eq).map(|run| (run[0], weighted(run.len()))));
    Ok(Matrix::dense(element, [rows, columns], array))
}

fn coordinates(name: &str, column: &Matrix) -> Outcome<Vec<usize>> {
    if column.ty.element == ValueType::Text {
        return Err("`ctable` needs numbers, and was given strings; `recode` numbers them".into());
    }
    let cells = column.storage.cells();
    let coordinate = |row| {
        let value = cells.get(row);
        ir::extent(name, value)
            .map_err(|_| format!("row {row} of `{name}` is {value}, which is no position in a table").into())
    };
    admit(cells.len(), 2 * size_of::<usize>())?;
    (0..cells.len()).map(coordinate).collect()
}
