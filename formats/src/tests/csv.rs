//! CSV as people save it. In tests a piece is 64 bytes, so the longer cases also cross pieces.

use super::*;
use crate::Columns;

fn check_csv(reader: Reader, cases: &[(&str, &str, &str)]) {
    check(cases.iter().map(|&(text, meta, expected)| (read(reader, "m.csv", text, meta), expected)));
}

#[test]
fn a_matrix_reads_the_same_however_it_was_saved() {
    let utf16: Vec<u8> = "\u{feff}1.5\t-2\r\n3\t40\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "1.5,-2\n3,40",
        "\u{feff}1.5,-2\r\n\r\n3,4e1\r\n  \r\n",
        "1.5,-2\r3,40\r",
        "Sales; by region\n\nwidth,\"height; m\"\n1.5, \u{2212}2\n+3 ,40\n",
        "a;b\n1,5;-2\n3;40\n",
        "1,5;-2\n3;40,0\n",
        "1.5;-2;\n3;40;\n",
        "Sales,\n,\n1.5,-2\n3,40\n",
        ";;\nSales;;\n;;\na;b;\n1.5;-2;\n3;40;\n",
        "1,5\t-2\n3\t40\n",
        "\"1.5\", \"-2\"\n\"3\",\t\"40\"\n",
        "\"1,5\",-2\n3,40\n",
        "sep=|\n1,5|-2\n3|40\n",
        "\"Best\" sellers\n\"two\nlines\",b\n1.5,-2\n3,40\n",
    ];
    for meta in ["", &meta(2, 2, "f64")] {
        let files = texts.map(str::as_bytes).into_iter().chain([&utf16[..]]);
        check(files.map(|bytes| (read(AS_MATRIX, "m.csv", bytes, meta), "f64: 1.5 -2; 3 40")));
    }
}

#[test]
fn a_meta_file_settles_what_the_text_leaves_open() {
    check_csv(
        AS_MATRIX,
        &[
            ("1,5\n2,25\n", &meta(2, 1, "f32"), "f32: 1.5; 2.25"),
            ("y\n1\n2\n", &meta(2, 1, "ui8"), "ui8: 1; 2"),
            ("1,\n,\nNA,4\n", &meta(3, 2, "f64"), "f64: 1 NaN; NaN NaN; NaN 4"),
            ("1,2\n,\n3,4\n", &meta(2, 2, "si8"), "si8: 1 2; 3 4"),
            ("18446744073709551615,3.0,1e2\n", &meta(1, 3, "ui64"), "ui64: 18446744073709551615 3 100"),
            ("a;b\n\n c \n", &meta(3, 1, "str"), "str: <a;b>; <>; < c >"),
            ("x,\n,\n\"a\r\n\"\"b\",5\"\n", &meta(3, 2, "str"), "str: <x> <>; <> <>; <a\r\n\"b> <5\">"),
            ("1,2.5\n", &schema(1, "a=si8 b=f32"), "f64: 1 2.5"),
            (
                "0,1\n3,4\n",
                &meta(1, 2, "ui8"),
                "ui8: 3 4 ! m.csv:1: `0,1` looks like a row, but was read as the header…",
            ),
        ],
    );
    check_csv(
        AS_FRAME,
        &[
            ("oak,\n,2\n", &schema(2, "tree=str size=si8"), "tree=str size=si8: <oak> NULL; <> 2"),
            ("Trees\nTree;Size\noak;1,5\n", &schema(1, "tree=str size=f32"), "tree=str size=f32: <oak> 1.5"),
            ("a,b\nc,d\n", &schema(1, "a=str b=str"), "a=str b=str: <c> <d>"),
            ("a,b\nc,d\n", &schema(2, "a=str b=str"), "a=str b=str: <a> <b>; <c> <d>"),
            ("2020,2021\n1,2\n", &schema(1, "2020=si8 2021=si8"), "2020=si8 2021=si8: 1 2"),
            ("x,y\n1,2\n", &meta(1, 2, "si32"), "x=si32 y=si32: 1 2"),
            ("1,2\n", &schema(1, "=si8 =f32"), "col_0=si8 col_1=f32: 1 2"),
            ("b,a\n1,2\n", &schema(1, "a=si8 b=si8"), "m.csv: its columns are in another order…"),
        ],
    );
}

#[test]
fn a_frame_takes_its_labels_and_types_from_the_text() {
    let trees = "id=si64 name=str size=f64: 1 <oak, red> 1.5; 20 <elm> 2";
    let late_fraction = format!("n\n{}0.5\n", "1\n".repeat(100));
    check_csv(
        AS_FRAME,
        &[
            ("id,name,size\n1,\"oak, red\",1.5\n20,elm,2\n", "", trees),
            ("\u{feff}Trees;;\r\n;;\r\nid;name;size\r\n1;oak, red;1,5\r\n20;elm;2\r\n", "", trees),
            ("# Trees\nid, name, size\n1, \"oak, red\", 1.5\n\n20, elm, 2", "", trees),
            ("id\tname\tsize\t\n1\toak, red\t1.5\t\n20\telm\t2\t\n", "", trees),
            ("id,tags\n1,10|20|30\n2,40|50|60\n", "", "id=si64 tags=str: 1 <10|20|30>; 2 <40|50|60>"),
            ("1,2.5\n3,4\n", "", "col_0=si64 col_1=f64: 1 2.5; 3 4"),
            (",name\n0,oak\n", "", "col_0=si64 name=str: 0 <oak> ! m.csv:1: `,name` may be a row…"),
            ("month,2021\n1,3.5\n", "", "month=si64 2021=f64: 1 3.5"),
            ("a,a,a_1,a\n1,2,3,4\n", "", "a=si64 a_2=si64 a_1=si64 a_3=si64: 1 2 3 4"),
            ("n,zip,s\n1,00501,\"\"\nNA,10001,\n", "", "n=si64 zip=str s=str: 1 <00501> <>; NULL <10001> NULL"),
            ("\"n\",\"s\"\n\"1\",\"\"\n\"\",\"x\"\n", "", "n=si64 s=str: 1 NULL; NULL <x>"),
            (
                "a,b\n9007199254740993,99999999999999999999\n",
                "",
                "a=si64 b=str: 9007199254740993 <99999999999999999999>",
            ),
            ("a,b\n1,7\n2,RT 5\n", "", "a=si64 b=str: 1 <7>; 2 <RT 5>"),
            ("price,list\n1.5,\"1,2\"\n", "", "price=f64 list=str: 1.5 <1,2>"),
            ("ok,day\nTrue,2024-01-31\nfalse,\n", "", "ok=bool day=date: true 2024-01-31; false NULL"),
            (
                "a,b,c\n2024-01-31,2024-01-31T01:00+01:00,2024-02-30\n2024-01-31 12:00:00.000000001,NaT,2024-01-31\n",
                "",
                "a=timestamp(ns) b=timestamp(us,UTC) c=str: 2024-01-31 00:00:00 2024-01-31 00:00:00Z <2024-02-30>; \
                 2024-01-31 12:00:00.000000001 NULL <2024-01-31>",
            ),
            (&late_fraction, "", "n=f64: 1; 1; …"),
        ],
    );
}

#[test]
fn an_ambiguous_file_gets_a_warning_that_its_option_silences() {
    let options = ReadOptions::default;
    let header = |header| ReadOptions { header: Some(header), ..options() };
    let missing = |word: &str| ReadOptions { missing: Some(vec![word.into()]), ..options() };
    let comma = || ReadOptions { separator: Some(b','), ..options() };
    let bar = || ReadOptions { separator: Some(b'|'), ..options() };
    let skip = |lines| ReadOptions { skip: Some(lines), ..options() };
    let decimal_comma = || ReadOptions { decimal: Some(b','), ..options() };
    for (reader, text, taken, option, settled) in [
        (
            AS_FRAME,
            "Ann,Graz\nBo,Linz\n",
            "Ann=str Graz=str: <Bo> <Linz>",
            header(false),
            "col_0=str col_1=str: <Ann> <Graz>; <Bo> <Linz>",
        ),
        (AS_FRAME, "1,oak\n2,elm\n", "1=si64 oak=str: 2 <elm>", header(true), "1=si64 oak=str: 2 <elm>"),
        (
            AS_FRAME,
            "Made on,Monday\na,b,c\n1,2,3\n",
            "a=si64 b=si64 c=si64: 1 2 3",
            header(true),
            "a=si64 b=si64 c=si64: 1 2 3",
        ),
        (AS_FRAME, "age\nsecret\n\nold\n31\n", "old=si64: 31", skip(3), "old=si64: 31"),
        (
            AS_FRAME,
            "a,\nb,\nc,d\ne,3\n",
            "c=str d=si64: <e> 3",
            header(true),
            "a=str col_1=str: <b> NULL; <c> <d>; <e> <3>",
        ),
        (AS_MATRIX, "Title\n1,2,3\n4,5,6\n", "f64: 1 2 3; 4 5 6", skip(1), "f64: 1 2 3; 4 5 6"),
        (AS_MATRIX, "1,10|20|30\n2,40|50|60\n", "f64: 1.1 20 30; 2.4 50 60", bar(), "f64: 1.1 20 30; 2.4 50 60"),
        (AS_FRAME, ",0\n0,1.5\n", "col_0=si64 0=f64: 0 1.5", header(true), "col_0=si64 0=f64: 0 1.5"),
        (AS_MATRIX, "2000,2010\n5.5,6\n", "f64: 2000 2010; 5.5 6", header(true), "f64: 5.5 6"),
        (AS_MATRIX, "0,1,2\n5,6,7\n", "f64: 0 1 2; 5 6 7", header(true), "f64: 5 6 7"),
        (AS_MATRIX, "1x,2\n5,6.5\n", "f64: 5 6.5", header(true), "f64: 5 6.5"),
        (AS_MATRIX, "1,5\n2,25\n", "f64: 1 5; 2 25", decimal_comma(), "f64: 1.5; 2.25"),
        (
            AS_MATRIX,
            "x\n1,5\n2,25\n",
            "f64: 1.5; 2.25",
            comma(),
            "f64: 1 5; 2 25 ! m.csv:1: `x` was skipped as a title…",
        ),
        (AS_FRAME, "x\n1\n\n3\n", "x=si64: 1; NULL; 3", missing(""), "x=si64: 1; NULL; 3"),
        (AS_FRAME, "a,b\n1,2\n,\n", "a=si64 b=si64: 1 2", missing(""), "a=si64 b=si64: 1 2; NULL NULL"),
        (AS_FRAME, "n,s\n1,NA\n2,AT\n", "n=si64 s=str: 1 <NA>; 2 <AT>", missing("NA"), "n=si64 s=str: 1 NULL; 2 <AT>"),
        (AS_FRAME, "n,a|b\n1,c|d\n", "n=si64 a|b=str: 1 <c|d>", comma(), "n=si64 a|b=str: 1 <c|d>"),
    ] {
        check([
            (read(reader, "m.csv", text, ""), &*format!("{taken} ! m.csv:…")),
            (read_with(reader, "m.csv", text, "", &option), settled),
        ]);
    }
}

#[test]
fn options_choose_label_and_type_columns() {
    let labels = |labels: &[&str]| Columns::Labels(labels.iter().map(|&label| label.into()).collect());
    let options = |columns, types: &[(Option<&str>, &str)]| ReadOptions {
        columns,
        types: types.iter().map(|(label, ty)| (label.map(Into::into), ty.parse().unwrap())).collect(),
        ..ReadOptions::default()
    };
    let (text, price) = ("id,name,price\n7,oak,0.25\n", Some("price"));
    let cases = [
        (AS_MATRIX, text, options(labels(&["price", "id"]), &[]), "f64: 0.25 7"),
        (AS_MATRIX, text, options(Columns::Positions(vec![0]), &[(None, "ui8")]), "ui8: 7"),
        (
            AS_FRAME,
            text,
            options(Columns::All, &[(price, "decimal(4,2)")]),
            "id=si64 name=str price=decimal(4,2): 7 <oak> 0.25",
        ),
        (
            AS_FRAME,
            text,
            options(Columns::All, &[(price, "decimal(4,1)")]),
            "m.csv:2: `0.25` in field 3 would be rounded as decimal(4,1)",
        ),
        (AS_FRAME, text, options(labels(&["prise"]), &[]), "m.csv: it has no column `prise`; did you mean `price`?…"),
        (
            AS_FRAME,
            text,
            options(Columns::All, &[(None, "str"), (None, "str")]),
            "m.csv: `types` lists 2 types, but 3…",
        ),
        (AS_FRAME, "1.5,2\n", options(labels(&["x", "y"]), &[]), "x=f64 y=si64: 1.5 2"),
        (
            AS_FRAME,
            "a,b\n1,-9\n",
            ReadOptions { missing: Some(vec!["-9".into()]), ..ReadOptions::default() },
            "a=si64 b=f64: 1 NULL",
        ),
    ];
    check(cases.map(|(reader, text, options, expected)| (read_with(reader, "m.csv", text, "", &options), expected)));
}

#[test]
fn faulty_text_is_refused_with_its_line() {
    let bytes = &meta(1, 2, "ui8");
    let two_faults = format!("{0}1,x\n{0}1,y\n", "1,2\r\n".repeat(50));
    check_csv(
        AS_MATRIX,
        &[
            ("1,2\r\n\r\n3,x\r\n", "", "m.csv:3: `x` in field 2 is not a number"),
            (&two_faults, "", "m.csv:51: `x` in field 2 is not a number"),
            ("x,y\nerror,error\n3,4\n", "", "m.csv:2: `error` in field 1 is not a number"),
            ("1,2\n3\n", "", "m.csv:2: `3` has 1 field, but the table has 2"),
            ("1,2\n3,4,5\n", "", "m.csv:2: `3,4,5` has 3 fields, but the table has 2"),
            ("a,b,c\n1,2\n3,4\n", "", "m.csv:2: `1,2` has 2 fields, but the table has 3"),
            ("9007199254740993,1\n", "", "m.csv:1: `9007199254740993` in field 1 is an integer that f64 would round…"),
            ("1,2\n\"1,234\",5\n", "", "m.csv:2: `1,234` is ambiguous: it may be 1.234 or 1234…"),
            ("1.234;5\n", "", "m.csv:1: `1.234` is ambiguous…"),
            ("1.234;5,5\n", "", "m.csv:1: `5,5` is ambiguous: this file has both…"),
            ("1,1e999\n", "", "m.csv:1: `1e999` in field 2 is out of range for f64"),
            ("1,2\n3,\"4\n5,6\n", "", "m.csv:2: the quote that starts `\"4` is not closed"),
            ("\n", "", "m.csv: it holds no row"),
            ("PK\u{3}\u{4}", "", "m.csv: it is a workbook…"),
            ("1,256\n", bytes, "m.csv:1: `256` in field 2 is out of range for ui8"),
            ("1.0,2.5\n", bytes, "m.csv:1: `2.5` in field 2 is not a whole number…"),
            ("1,\n", bytes, "m.csv:1: the empty field 2 is a missing value, which a matrix of ui8 cannot hold…"),
            ("1,2\n3,4\n5,6\n", bytes, "m.csv: it has 3 rows, but its .meta file says 1"),
            ("1,2\n", &meta(1 << 60, 2, "f64"), "m.csv: it has 1 row, but its .meta file says…"),
            ("1,2\n", &meta(1, 1 << 60, "f64"), "m.csv: it has 1152921504606846976 columns…"),
            ("1,a\n", &schema(1, "a=si8 b=str"), "m.csv: it has columns of strings and of numbers…"),
            ("1\n", "{\n\"numRows\": 1 }", "m.csv.meta:2: missing field `numCols`…"),
        ],
    );
    check_csv(AS_FRAME, &[("a,b\n1,\"x\n2,\"y\"\n3,z\n", "", "m.csv:2: the quote that starts `\"x` is not closed")]);
    check([(read(AS_FRAME, "m.csv", b"n,name\n1,M\xfcller\n", ""), "m.csv:2: `M\u{fffd}ller` is not UTF-8…")]);
}

#[test]
fn a_long_file_is_read_in_windows() {
    let rows = 400 * values::parallel::threads();
    let record = |row: usize| format!("{row},\"two\r\nlines {}\",{row}.5\r\n", row % 3);
    let (text, meta) = (
        format!("\u{feff}id,note,x\r\n{}", String::from_iter((0..rows).map(record))),
        schema(rows as u64, "id=si64 note=str x=f64"),
    );
    let shown = Vec::from_iter((0..rows).map(|row| format!("{row} <two\r\nlines {}> {row}.5", row % 3))).join("; ");
    for meta in ["", &meta] {
        assert_eq!(read(AS_FRAME, "f.csv", &text, meta), format!("id=si64 note=str x=f64: {shown}"));
    }
    check([
        (
            read(AS_FRAME, "f.csv", text.replace("\n300,", "\n3o0,"), &meta),
            "f.csv:602: `3o0` in field 1 is not a number",
        ),
        (read(AS_FRAME, "f.csv", text.replace(",300.5", ",\"300,5\""), &meta), "f.csv:602: `300,5` is ambiguous…"),
        (read(AS_FRAME, "f.csv", text.clone() + &record(1), &meta), "f.csv: it has …"),
        (read(AS_FRAME, "f.csv", text.replace(&(record(77) + &record(78)), ""), &meta), "f.csv: it has …"),
    ]);
}

#[test]
fn no_row_is_taken_for_a_title_and_no_integer_is_rounded() {
    check_csv(
        AS_FRAME,
        &[
            ("n,k\na,1\nb,2\n\nc,\nd,3\n", "", "n=str k=si64: <a> 1; <b> 2; <c> NULL; <d> 3"),
            ("# made by me, today\na,b\n1,2\n", "", "a=si64 b=si64: 1 2"),
            ("id\n9007199254740993\nNaN\n", "", "id=si64: 9007199254740993; NULL"),
        ],
    );
    check_csv(AS_MATRIX, &[("1,2\n,4\n", &schema(2, "a=si64 b=si64"), "f64: 1 2; NaN 4")]);
    let no_header = ReadOptions { header: Some(false), ..ReadOptions::default() };
    check([
        (read_with(AS_MATRIX, "m.csv", "1,2\n3,4\n", &meta(1, 2, "f64"), &no_header), "m.csv: it has 2 rows…"),
        (read_with(AS_FRAME, "m.csv", "# note\n1;2\n", "", &no_header), "col_0=si64 col_1=si64: 1 2"),
    ]);
}
