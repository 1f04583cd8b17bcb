//! CSV as people save it. In tests a piece is 64 bytes, so the longer cases also cross pieces.

use super::*;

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
        "Sales; by region\n\nwidth,\"height; m\"\n1.5, \u{2212}2\n+3 ,40\n,\n",
        "a;b\n1,5;-2\n3;40\n",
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
        ],
    );
    check_csv(
        AS_FRAME,
        &[
            ("oak,\nelm,2\n", &schema(2, "tree=str size=f64"), "tree=str size=f64: <oak> NaN; <elm> 2"),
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
            ("\u{feff}Trees;;\r\n;;\r\nid;name;size\r\n1;oak, red;1,5\r\n20;elm;2\r\n;;\r\n", "", trees),
            ("Made on,Monday\nid, name, size\n1, \"oak, red\", 1.5\n\n20, elm, 2", "", trees),
            ("id\tname\tsize\t\n1\toak, red\t1.5\t\n20\telm\t2\t\n", "", trees),
            ("1,oak\n2,elm\n", "", "col_0=si64 col_1=str: 1 <oak>; 2 <elm>"),
            ("Ann;2020-01-01;x;1,5\n", "", "col_0=str col_1=str col_2=str col_3=f64: <Ann> <2020-01-01> <x> 1.5"),
            (",name\n0,oak\n", "", "col_0=si64 name=str: 0 <oak>"),
            ("name,city\nAnn,Graz\n", "", "name=str city=str: <Ann> <Graz>"),
            ("Ann,Graz\nBo,Graz\n", "", "col_0=str col_1=str: <Ann> <Graz>; <Bo> <Graz>"),
            ("n,zip\n1,00501\nNA,10001\n", "", "n=f64 zip=str: 1 <00501>; NaN <10001>"),
            (
                "a,b\n9007199254740993,99999999999999999999\n",
                "",
                "a=si64 b=str: 9007199254740993 <99999999999999999999>",
            ),
            (&late_fraction, "", "n=f64: 1; 1; …"),
        ],
    );
}

#[test]
fn doubtful_text_is_refused_with_its_line() {
    let bytes = &meta(1, 2, "ui8");
    let two_faults = format!("{0}1,x\n{0}1,y\n", "1,2\r\n".repeat(50));
    check_csv(
        AS_MATRIX,
        &[
            ("1,2\r\n\r\n3,x\r\n", "", "m.csv:3: `x` in field 2 is not a number"),
            (&two_faults, "", "m.csv:51: `x` in field 2 is not a number"),
            ("1,2\n3\n", "", "m.csv:2: `3` has 1 field, but the table has 2"),
            ("1,2\n3,4,5\n", "", "m.csv:2: `3,4,5` has 3 fields, but the table has 2"),
            ("1,,3\n", "", "m.csv:1: the empty field 2 is a missing value…"),
            ("1,2\n,\n3,4\n", "", "m.csv:2: this row has only empty fields…"),
            ("a,b\n,\n3,4\n", "", "m.csv:2: this row has only empty fields…"),
            ("\"\"\n3\n", "", "m.csv:1: this row has only empty fields…"),
            ("a,b,c\n1,2,\n3,4,\n", "", "m.csv:2: the empty field 3…"),
            ("abc\n2\n3\n", "", "m.csv:1: `abc` is ambiguous: it may be the header of this single column…"),
            ("x\n1,5\n2,25\n", "", "m.csv:2: `1,5` is ambiguous: it may be two numbers, or one with a decimal comma…"),
            (",a,b\n0,1,2\n", "", "m.csv:1: `,a,b` is ambiguous…"),
            ("#DIV/0!\n2\n", "", "m.csv:1: `#DIV/0!` in field 1 is not a number"),
            ("1x,NA\n1,2\n", "", "m.csv:1: `1x` in field 1 is not a number"),
            ("1,2\n\"1,234\",5\n", "", "m.csv:2: `1,234` is ambiguous: it may be 1.234 or 1234…"),
            ("1.234;5\n", "", "m.csv:1: `1.234` is ambiguous…"),
            ("1.234;5,5\n", "", "m.csv:1: `5,5` is ambiguous: this file has both…"),
            ("1,1e999\n", "", "m.csv:1: `1e999` in field 2 is out of range for f64"),
            ("1,2\n3,\"4\n5,6\n", "", "m.csv:2: the quote that starts `\"4` is not closed"),
            ("a,b\n", "", "m.csv: it holds no row of numbers…"),
            ("PK\u{3}\u{4}", "", "m.csv: it is a workbook…"),
            ("1,256\n", bytes, "m.csv:1: `256` in field 2 is out of range for ui8"),
            ("1.0,2.5\n", bytes, "m.csv:1: `2.5` in field 2 is not a whole number…"),
            ("1,\n", bytes, "m.csv:1: the empty field 2 is a missing value, which ui8 cannot hold"),
            ("1,2\n3,4\n", bytes, "m.csv: it has 2 rows, but its .meta file says 1"),
            ("1,2\n", &meta(1 << 60, 2, "f64"), "m.csv: it has 1 row, but its .meta file says…"),
            ("1,2\n", &meta(1, 1 << 60, "f64"), "m.csv:1: `1,2` has 2 fields, but the .meta file says…"),
            ("1,a\n", &schema(1, "a=si8 b=str"), "m.csv: it has columns of strings and of numbers…"),
            ("1\n", "{\n\"numRows\": 1 }", "m.csv.meta:2: missing field `numCols`…"),
        ],
    );
    check_csv(
        AS_FRAME,
        &[
            ("oak\nelm\n", "", "m.csv:1: `oak` is ambiguous…"),
            (
                "id,2020\n1,5\n",
                "",
                "m.csv:1: `id,2020` is ambiguous: it may be a header or a row with a faulty number…",
            ),
            ("oak,,\nelm,1,2\n", "", "m.csv:1: `oak,,` is ambiguous…"),
            ("a,b\nm,kg\n1,2\n", "", "m.csv:2: `m,kg` is ambiguous…"),
            (
                "a,b\n1,2\n3,4\n\"1,200.5\",6\n",
                "",
                "m.csv:4: `1,200.5` in field 1 is not a number, but most of its column is…",
            ),
            ("a,a\n1,2\n", "", "m.csv: a frame's column labels must be unique…"),
            ("", &meta(0, 1 << 40, "f64"), "m.csv: it has 1099511627776 columns…"),
        ],
    );
    check([(read(AS_FRAME, "m.csv", b"1,M\xfcller\n", ""), "m.csv:1: `M\u{fffd}ller` is not UTF-8…")]);
}

#[test]
fn a_long_file_is_read_in_windows_and_a_faulty_one_whole() {
    let rows = 400 * crate::parallel::threads();
    let record = |row: usize| format!("{row},\"two\r\nlines {}\",{row}.5\r\n", row % 3);
    let (text, meta) = (
        format!("\u{feff}id,note,x\r\n{}", String::from_iter((0..rows).map(record))),
        schema(rows as u64, "id=si64 note=str x=f64"),
    );
    let shown = Vec::from_iter((0..rows).map(|row| format!("{row} <two\r\nlines {}> {row}.5", row % 3))).join("; ");
    assert_eq!(read(AS_FRAME, "f.csv", &text, &meta), format!("id=si64 note=str x=f64: {shown}"));
    check([
        (
            read(AS_FRAME, "f.csv", text.replace("\n300,", "\n3o0,"), &meta),
            "f.csv:602: `3o0` in field 1 is not a number",
        ),
        (read(AS_FRAME, "f.csv", text.replace(",300.5", ",\"300,5\""), &meta), "f.csv:603: `300,5` is ambiguous…"),
        (read(AS_FRAME, "f.csv", text.clone() + &record(1), &meta), "f.csv: it has …"),
        (read(AS_FRAME, "f.csv", text.replace(&(record(77) + &record(78)), ""), &meta), "f.csv: it has …"),
    ]);
}
