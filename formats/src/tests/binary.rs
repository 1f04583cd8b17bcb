//! `.npy`, `.dbdf`, Parquet and Arrow files that other programs write.

use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, DictionaryArray, Float32Array, Int16Array,
    Int64Array, LargeStringArray, RecordBatch,
};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::*;

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn npy_layouts_are_converted() {
    let big_endian: Vec<u8> = [1, 4, 2, 5, 3, 6].into_iter().flat_map(i32::to_be_bytes).collect();
    let cases = [
        (npy("'>i4'", "True", "(2, 3)", &big_endian), "si32: 1 2 3; 4 5 6"),
        (npy("'|b1'", "False", "(2,)", &[1, 0]), "bool: true; false"),
        (npy("'<f4'", "False", "()", &2.5_f32.to_le_bytes()), "f32: 2.5"),
        (npy("'<U2'", "False", "(1,)", &[0xfc, 0, 0, 0, 0, 0, 0, 0]), "str: <ü>"),
        (npy("'|u1'", "False", "(1, 1, 1)", &[0]), "a.npy: its array of shape [1, 1, 1] is not a matrix…"),
        (npy("'<f2'", "False", "(2,)", &[0, 0xb8, 1, 0]), "f32: -0.5; 0.00000005960464477539063"),
        (npy("'>i2'", "True", "(2, 2)", &[255, 254, 0, 1, 1, 0, 0, 2]), "si32: -2 256; 1 2"),
        (npy("'<u2'", "False", "(1,)", &[255; 2]), "ui32: 65535"),
        (npy("'<c8'", "False", "(1,)", &[0; 8]), "a.npy: its values have the type `<c8`…"),
        (npy("'<f4'", "False", "(3000000000,)", &[0; 8]), "a.npy: the file is cut short…"),
        (npy("'<f4'", "False", "(4294967296, 4294967296)", &[]), "a.npy: its header states a shape that is too large"),
        (npy("[('a', '<f4')]", "False", "(1,)", &[0; 4]), "a.npy: it holds a structured array…"),
        (npy("'<f4'", "maybe", "(1,)", &[0; 4]), "a.npy: its header is malformed…"),
        (b"1,2,3\n4,5,6\n".to_vec(), "a.npy: this is not a .npy file"),
    ];
    check(cases.map(|(bytes, expected)| (read(AS_MATRIX, "a.npy", bytes, ""), expected)));
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A matrix of `f64`, whose block goes on with `rest`.
fn dbdf(kind: u8, [rows, columns]: [u32; 2], rest: &[&[u8]]) -> Vec<u8> {
    let shape = words(&[rows.into(), columns.into()]);
    [&[1, kind], &shape[..], &[7], &[0; 16], &rows.to_le_bytes(), &columns.to_le_bytes(), &rest.concat()].concat()
}

#[test]
fn dbdf_files_have_upstreams_layout() {
    let values = words(&[0.5, -2.0].map(f64::to_bits));
    let dense = dbdf(1, [1, 2], &[&[1, 7], &values]);
    let csr = |positions: &[u64]| dbdf(2, [2, 3], &[&[2, 7], &words(positions), &values]);
    let table =
        [&[1, 3], &words(&[2, 2])[..], &[3, 1], b"\x01\0a\x02\0bc", &[0; 16], &[1, 2, 0, 0, 0, 3, 4, 0, 0, 0]].concat();
    let columns =
        vec![("a", numbers(ScalarType::Ui8, [2, 1], &[1., 3.])), ("bc", numbers(ScalarType::Si32, [2, 1], &[2., 4.]))];
    let bytes = |matrix| written("m.dbdf", &Contents::Matrix(matrix)).0;
    assert_eq!(bytes(numbers(ScalarType::F64, [1, 2], &[0.5, -2.0])), dense);
    assert_eq!(bytes(sparse_matrix([2, 3], &[(1, 0, 0.5), (1, 2, -2.0)])), csr(&[2, 0, 0, 2, 0, 2]));
    assert_eq!(written("m.dbdf", &frame(columns)).0, table);

    let matrix = |bytes: &[u8], meta: &str| read(AS_MATRIX, "m.dbdf", bytes, meta);
    check([
        (matrix(&csr(&[2, 0, 0, 2, 2, 0]), ""), "2 of f64: 0 0 0; -2 0 0.5"),
        (matrix(&table, ""), "si64: 1 2; 3 4"),
        (matrix(&dbdf(1, [1, 2], &[&[0]]), ""), "f64: 0 0"),
        (matrix(&dense, &meta(1, 2, "f32")), "f32: 0.5 -2"),
        (matrix(&dense, &meta(1, 2, "si8")), "m.dbdf: si8 cannot hold 0.5, but the .meta file says si8; delete…"),
        (matrix(&dense[..50], ""), "m.dbdf: the file is cut short…"),
        (matrix(&dense[..20], ""), "m.dbdf: the file ends too early"),
        (matrix(&csr(&[2, 0, 3, 2, 0, 2]), ""), "m.dbdf: the starts of its rows do not ascend from 0 to 2"),
        (matrix(&csr(&[2, 0, 0, 2, 0, 3]), ""), "m.dbdf: it has an entry in column 3, but only 3 columns"),
        (matrix(&csr(&[1 << 62, 0, 0, 2, 0, 2]), ""), "m.dbdf: the file is cut short…"),
        (matrix(&dbdf(1, [30_000, 30_000], &[&[0]]), ""), "m.dbdf: 30000 x 30000 is too large…"),
        (matrix(&dbdf(2, [u32::MAX, 1], &[&[0]]), ""), "m.dbdf: 4294967295 x 1 is too large…"),
    ]);
}

/// As Parquet, as a compressed Arrow file and as an Arrow stream, each in several parts.
fn columnar_files(columns: Vec<(&str, ArrayRef)>) -> [(&'static str, Vec<u8>); 3] {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let groups = WriterProperties::builder().set_max_row_group_row_count(Some(1)).build();
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD)).unwrap();
    let mut parquet = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(groups)).unwrap();
    let mut file = FileWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    for row in (0..batch.num_rows()).map(|row| batch.slice(row, 1)) {
        parquet.write(&row).unwrap();
        file.write(&row).and_then(|()| stream.write(&row)).unwrap();
    }
    let (parquet, file, stream) = (parquet.into_inner(), file.into_inner(), stream.into_inner());
    [("t.parquet", parquet.unwrap()), ("t.feather", file.unwrap()), ("t.arrow", stream.unwrap())]
}

pub fn files_of_many_types() -> [(&'static str, Vec<u8>); 3] {
    columnar_files(vec![
        ("short", Arc::new(Int16Array::from(vec![-1, 2]))),
        ("gap", Arc::new(Int64Array::from(vec![None, Some(7)]))),
        ("single", Arc::new(Float32Array::from(vec![Some(0.5), None]))),
        ("flag", Arc::new(BooleanArray::from(vec![true, false]))),
        ("price", Arc::new(Decimal128Array::from(vec![110, -325]).with_precision_and_scale(5, 2).unwrap())),
        ("name", Arc::new(LargeStringArray::from(vec![None, Some("elm")]))),
        ("kind", Arc::new([Some("tree"), None].into_iter().collect::<DictionaryArray<Int8Type>>())),
        ("day", Arc::new(Date32Array::from(vec![Some(365), None]))),
        ("__index_level_0__", Arc::new(Int64Array::from(vec![5, 9]))),
    ])
}

#[test]
fn arrow_types_and_nulls_keep_their_meaning() {
    for (name, bytes) in files_of_many_types() {
        let expected = format!(
            "short=si32 gap=si64 single=f32 flag=bool price=decimal(5,2) name=str kind=str day=date: \
             -1 NULL 0.5 true 1.10 NULL <tree> 1971-01-01; 2 7 NULL false -3.25 <elm> NULL NULL \
             ! {name}: pandas' nameless index was taken for row numbers…"
        );
        check([(read(AS_FRAME, name, bytes, ""), &*expected)]);
    }
    let as_matrices: [(ArrayRef, &str, &str); 6] = [
        (Arc::new(Int64Array::from(vec![None, Some(1)])), "", "f64: NaN; 1"),
        (
            Arc::new(Int64Array::from(vec![None, Some((1 << 53) + 1)])),
            "",
            "f64 would round the integer 9007199254740993",
        ),
        (Arc::new(Int64Array::from(vec![None, Some(1)])), &meta(2, 1, "si64"), "row 0 of the column `a` is missing"),
        (Arc::new(Int64Array::from(vec![1])), &schema(1, "b=si64"), "its column `a` is `b` in its .meta file"),
        (Arc::new(BinaryArray::from_vec(vec![b"x", "ü".as_bytes()])), "", "str: <x>; <ü>"),
        (Arc::new(BinaryArray::from_vec(vec![b"x", b"\xff"])), "", "`a`, binary values cannot be computed with"),
    ];
    for (array, meta, part) in as_matrices {
        for (name, bytes) in columnar_files(vec![("a", array)]) {
            let message = read(AS_MATRIX, name, bytes, meta);
            assert!(message.contains(part), "{message}");
        }
    }
}

#[test]
fn a_columnar_file_that_is_cut_short_is_refused() {
    for (name, bytes) in files_of_many_types() {
        let message = read(AS_FRAME, name, &bytes[..bytes.len() - 20], "");
        assert!(message.starts_with(&format!("{name}: it cannot be read as")), "{message}");
    }
}
