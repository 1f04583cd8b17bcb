//! Matrix Market files.

use super::*;

fn check_mtx(cases: &[(&str, &str, &str)]) {
    let read = |text, meta| read(AS_MATRIX, "m.mtx", format!("%%MatrixMarket matrix {text}"), meta);
    check(cases.iter().map(|&(text, meta, expected)| (read(text, meta), expected)));
}

#[test]
fn every_layout_field_and_symmetry_is_read() {
    check_mtx(&[
        (
            "coordinate real general\n% note\n\n2 3 4\n2 3 1D1\n1 2 .5\n2 1 -1\n1 2 2\n",
            "",
            "3 of f64: 0 2.5 0; -1 0 10",
        ),
        ("Coordinate Integer General\r\n1 3 3\r\n 1\t1  0 \r\n1 2 4\r\n1 2 -4", "", "0 of si64: 0 0 0"),
        ("coordinate pattern symmetric\n3 3 3\n2 1\n3 3\n2 1\n", "", "3 of f64: 0 1 0; 1 0 0; 0 0 1"),
        ("coordinate integer skew-symmetric\n2 2 1\n1 2 7\n", &meta(2, 2, "si8"), "2 of si8: 0 7; -7 0"),
        ("array integer general\n2 3\n1\n4\n2\n5\n3\n6\n", "", "si64: 1 2 3; 4 5 6"),
        ("array real symmetric\n2 2\n1\n2\n3\n", &meta(2, 2, "f32"), "f32: 1 2; 2 3"),
        ("array real skew-symmetric\n3 3\n1\n0\n3\n", "", "f64: 0 -1 0; 1 0 -3; 0 3 0"),
    ]);
}

#[test]
fn a_faulty_file_is_refused_and_a_huge_claim_is_not_allocated() {
    check_mtx(&[
        ("coordinate complex general\n1 1 0\n", "", "m.mtx:1: `complex` is not real, integer or pattern"),
        ("coordinate real general\n2 2\n", "", "m.mtx:2: `2 2` is not the numbers of rows, columns and entries"),
        ("coordinate real general\n2 2 1\n0 1 1\n", "", "m.mtx:3: there is no row 0: they count from 1 to 2"),
        ("coordinate real general\n2 2 1\n1 1\n", "", "m.mtx:3: `1 1` is not a row, a column and a value"),
        ("coordinate integer general\n2 2 1\n1 1 1.5\n", "", "m.mtx:3: `1.5` is not a whole number…"),
        ("coordinate real general\n2 2 1\n1 1 1\n2 2 1\n", "", "m.mtx: the file is too long…"),
        ("coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "", "m.mtx:4: there are entries on both sides…"),
        ("coordinate real symmetric\n2 3 0\n", "", "m.mtx:2: a symmetric or skew-symmetric matrix must be square"),
        ("coordinate real skew-symmetric\n2 2 1\n1 1 1\n", "", "m.mtx:3: the diagonal…"),
        ("coordinate integer general\n1 1 2\n1 1 200\n1 1 56\n", &meta(1, 1, "ui8"), "m.mtx: the sum of the entries…"),
        (
            "array real general\n1 1\n1\n",
            &meta(2, 1, "f64"),
            "m.mtx: it holds 1 x 1 values, but its .meta file says 2 x 1; delete that if it is out of date",
        ),
        ("coordinate real general\n4000000000 2 0\n", "", "m.mtx: 4000000000 x 2 is too large…"),
        ("coordinate real general\n4000000000 2 4000000000\n1 1 1\n", "", "m.mtx: the file is cut short…"),
        ("array real general\n4000000000 9000000000\n1\n", "", "m.mtx: the file is cut short…"),
    ]);
}

#[test]
fn a_sparse_matrix_too_large_to_be_dense_is_written_and_read() {
    let matrix = sparse_matrix([100_000, 4_000_000_000], &[(99_999, 3_999_999_999, 2.5), (0, 1, -1.0)]);
    let folder = tempfile::tempdir().unwrap();
    for path in ["m.mtx", "m.dbdf"].map(|name| folder.path().join(name)) {
        write(&path, &Contents::Matrix(matrix.clone()), false).unwrap();
        let copy = read_matrix(&path, &ReadOptions::default()).unwrap().0;
        assert_eq!(
            (copy.ty, copy.get(99_999, 3_999_999_999).to_f64(), copy.get(0, 1).to_f64()),
            (matrix.ty, 2.5, -1.0)
        );
    }
}
