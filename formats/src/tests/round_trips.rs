//! What is written reads back equal, also where it was written only in memory.

use super::*;
use crate::Unwritten;

const WITH_TEXT: [&str; 3] = ["m.csv", "m.parquet", "m.arrow"];

#[track_caller]
fn check_read_back<'a>(names: impl IntoIterator<Item = &'a str>, contents: &Contents, expected: &str) {
    for name in names {
        let (bytes, meta) = written(name, contents);
        assert_eq!(read(reader_of(contents), name, bytes, &meta), expected, "{name}");
        let file = Unwritten::new(Path::new(name), contents.clone()).unwrap();
        let copy = match contents {
            Contents::Matrix(_) => file.read_matrix(&ReadOptions::default()).map(Contents::Matrix),
            Contents::Frame(_) => file.read_frame(&ReadOptions::default()).map(Contents::Frame),
        };
        assert_eq!(show(&copy.unwrap()), expected, "{name} in memory");
    }
}

fn awkward(ty: ScalarType, shape: [usize; 2]) -> Matrix {
    let values = [1.0 / 3.0, -0.0, 1e-40, -1e30, 1234.567, f64::NAN].map(|x| Scalar::F64(x).cast(ty));
    let cells = values.into_iter().chain([ty.lowest(), ty.highest()]).cycle().take(shape[0] * shape[1]);
    Matrix::collect(ValueType::Number(ty), shape, cells).unwrap()
}

fn transposed(matrix: Matrix) -> Contents {
    Contents::Matrix(Matrix { ty: matrix.ty.transposed(), ..matrix })
}

#[test]
fn matrices_of_every_type_and_shape() {
    let names = WITH_TEXT.into_iter().chain(["m.mtx", "m.npy", "m.dbdf"]);
    for ty in ScalarType::ALL {
        let matrix = Contents::Matrix(awkward(ty, [3, 4]));
        let lacks_it = |name: &str| match name {
            "m.dbdf" => ty.bytes() == 2,
            _ => ty == ScalarType::Bf16 && !["csv", "mtx", "npy"].iter().any(|format| name.contains(format)),
        };
        check_read_back(names.clone().filter(|name| !lacks_it(name)), &matrix, &show(&matrix));
    }
    let of_each_shape = [[3, 4], [0, 2], [2, 0], [1, 1]].map(|shape| transposed(awkward(ScalarType::F32, shape)));
    for matrix in &of_each_shape {
        check_read_back(names.clone(), matrix, &show(matrix));
    }
    let words = transposed(texts([2, 2], &["", "a,\"b\"", " ü\r\n", "1"]));
    check_read_back(WITH_TEXT.into_iter().chain(["m.npy"]), &words, &show(&words));
}

#[test]
fn a_sparse_matrix_stays_sparse_where_the_format_allows() {
    let matrix = transposed(sparse_matrix([3, 2], &[(0, 1, 0.1), (2, 0, -2.0), (2, 1, 3.0)]));
    check_read_back(["m.mtx", "m.dbdf"], &matrix, "3 of f64: 0 0 -2; 0.1 0 3");
    check_read_back(WITH_TEXT.into_iter().chain(["m.npy"]), &matrix, "f64: 0 0 -2; 0.1 0 3");
}

#[test]
fn frames() {
    let mut columns: Vec<_> = ScalarType::ALL.map(|ty| (ty.name(), awkward(ty, [8, 1]))).into();
    let numeric = frame(columns.iter().filter(|(name, _)| !name.ends_with("16")).cloned().collect());
    check_read_back(["m.dbdf"], &numeric, &show(&numeric));
    columns.insert(0, ("a \"label\"", texts([8, 1], &["\u{feff}", "", "a;b", "\"", "\n", " ", "NA", "1,5"])));
    columns.retain(|(name, _)| *name != "bf16");
    let mixed = frame(columns);
    check_read_back(WITH_TEXT, &mixed, &show(&mixed));
}

#[test]
fn missing_values_and_every_type_of_column() {
    let column = |ty: &str, texts: [Option<&str>; 3]| {
        let own: ColumnType = ty.parse().unwrap();
        let data = texts.map(|text| text.map_or(Datum::Null, |text| Datum::parsed(text, own).unwrap()));
        (ty.into(), Vector::of_data(own, &data).unwrap())
    };
    let columns = [
        column("str", [None, Some(""), Some("NA")]),
        column("si8", [None, Some("-128"), None]),
        column("f32", [None, Some("0.1"), Some("-inf")]),
        column("bool", [None, Some("true"), Some("false")]),
        column("decimal(18,4)", [None, Some("-0.0001"), Some("99999999999999.9999")]),
        column("decimal(38,0)", [None, Some("-1e37"), Some("9007199254740993")]),
        column("date", [None, Some("0001-01-01"), Some("9999-12-31")]),
        column("time(s)", [None, Some("00:00"), Some("23:59:59")]),
        column("timestamp(ns)", [None, Some("1969-12-31 23:59:59.999999999"), Some("2024-01-31")]),
        column("timestamp(s,Europe/Vienna)", [None, Some("2024-10-27 00:30Z"), Some("2024-10-27 01:30Z")]),
        column("duration(ms)", [None, Some("-PT0.001S"), Some("400 days")]),
    ];
    for columns in columns.iter().map(|alone| vec![alone.clone()]).chain([columns.to_vec()]) {
        let table = Contents::Frame(contents::frame_of(3, columns).ok().unwrap());
        check_read_back(WITH_TEXT, &table, &show(&table));
        let folder = tempfile::tempdir().unwrap();
        write(&folder.path().join("m.csv"), &table, true).unwrap();
        let (back, warnings) = AS_FRAME(&folder.path().join("m.csv"), &ReadOptions::default()).unwrap();
        assert_eq!((show(&back), warnings.len()), (show(&table), 0));
        if table.type_of(0) != ColumnType::F32 {
            let refusal = write(&folder.path().join("m.dbdf"), &table, false).unwrap_err().cause;
            assert!(
                refusal.contains(&*table.label(0)) && refusal.ends_with("write .csv, .parquet or .arrow"),
                "{refusal}"
            );
        }
    }
}

#[test]
fn text_files_have_upstreams_form() {
    let matrix = Contents::Matrix(numbers(ScalarType::F64, [2, 2], &[0.1, 1.0 / 3.0, 1e-7, f64::NAN]));
    let table = frame(vec![("n", numbers(ScalarType::Si8, [2, 1], &[1., -2.])), ("s", texts([2, 1], &["", "a\"b"]))]);
    let text = |contents| {
        let (bytes, meta) = written("m.csv", contents);
        String::from_utf8(bytes).unwrap() + &meta
    };
    check([
        (text(&matrix), "0.100000,0.3333333333333333\n1e-7,nan\n{\"numCols\":2,\"numRows\":2,\"valueType\":\"f64\"}"),
        (
            text(&table),
            "1,\n-2,\"a\"\"b\"\n{\"numCols\":2,\"numRows\":2,\"schema\":[{\"label\":\"n\",\"valueType\":\"si8\"},…",
        ),
    ]);
}

#[test]
fn what_a_format_cannot_hold_is_refused_and_leaves_no_file() {
    let (folder, words) = (tempfile::tempdir().unwrap(), texts([1, 1], &["a"]));
    let long_label = frame(vec![(&"x".repeat(1 << 16), numbers(ScalarType::F64, [1, 1], &[1.0]))]);
    let cause = |name, contents| write(&folder.path().join(name), contents, false).unwrap_err().cause;
    check([
        (cause("m.npy", &long_label), "this format cannot hold a frame…"),
        (cause("m.dbdf", &Contents::Matrix(words)), "this format cannot hold strings…"),
        (cause("m.dbdf", &long_label), "cannot be written: a label in a .dbdf file has at most 65535 bytes"),
        (cause("m.txt", &long_label), "the name must end in…"),
    ]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
