"""HDF5, `.npz`, packed CSV and folders of Parquet files, against the libraries that people write them with."""

import ctypes.util
import gzip
import os

import daphne
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

has_library = any(map(ctypes.util.find_library, ["hdf5_serial", "hdf5"])) or "DAPHNE_HDF5" in os.environ
needs_hdf5 = pytest.mark.skipif(
    not has_library and os.environ.get("DAPHNE_REQUIRE_TOOLS") != "1", reason="the HDF5 library is missing"
)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def value(expression):
    return daphne.Script(f'send("R", {expression});')()["R"]


def table(path, options=""):
    return pa.table(value(f'readFrame("{path}"{options})')).to_pydict()


def run(text):
    daphne.Script(text)()


def refusal(text):
    with pytest.raises(daphne.Error) as failure:
        run(text)
    return str(failure.value)


@needs_hdf5
@pytest.mark.parametrize("kind", [">f8", "<f4", ">f2", "i1", ">i2", "<u2", ">u4", ">i8", "<u8", "?"])
@pytest.mark.parametrize(
    "layout", [{}, {"chunks": (2, 3, 2), "compression": "gzip", "shuffle": True, "fletcher32": True}]
)
def test_numbers_of_h5py_read_equal(kind, layout):
    cells = np.arange(5 * 7 * 3).reshape(5, 7, 3).astype(kind)
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("group/x", data=cells, **layout)
    assert_array_equal(value('readTensor("f.h5:/group/x")'), cells)
    assert_array_equal(value('readMatrix("f.h5")'), cells.reshape(5, 21))


@needs_hdf5
def test_strings_records_and_odd_shapes_of_h5py_read_equal():
    words = ["", "grün", "a b "]
    kinds = [("n", ">i2"), ("fixed", "S5"), ("x", "f8"), ("free", h5py.string_dtype()), ("ok", "?")]
    with h5py.File("f.hdf5", "w") as file:
        file["free"], file["fixed"] = words, np.array([word.encode() for word in words])
        file["scalar"], file["empty"] = 2.5, np.zeros((0, 3))
        records = np.array([(-3, b"ab", 0.5, "é", True), (4, b"abcde", -1, "", False)], dtype=kinds)
        file.create_dataset("records", data=records, compression="gzip")
    for name in ["free", "fixed"]:
        assert table(f"f.hdf5:{name}") == {"col_0": words}
    assert_array_equal(value('readMatrix("f.hdf5:/scalar")'), [[2.5]])
    assert value('readMatrix("f.hdf5:/empty")').shape == (0, 3)
    expected = {"n": [-3, 4], "fixed": ["ab", "abcde"], "x": [0.5, -1], "free": ["é", ""], "ok": [True, False]}
    assert table("f.hdf5:/records") == expected
    assert_array_equal(value('readMatrix("f.hdf5:/records", columns=["x", "n"])'), [[0.5, -3], [-1, 4]])


@needs_hdf5
def test_h5py_reads_ours_and_finds_its_own_still_there():
    with h5py.File("f.h5", "w") as file:
        file["kept/x"] = [1, 2]
        file["kept"].attrs["unit"] = "m"
        file["a/b/m"] = [0]
    run(
        """M = reshape(seq(1.0, 6.0), 2, 3);
        write(t(M), "f.h5:/a/b/m"); write(as.bool(M > 2.0), "f.h5:flags"); write(as.f16(M), "f.h5:halves");
        write(["x", "grün"], "f.h5:words"); write(sparse(M - 1.0), "f.h5:sparse"); write(fill(1, 0, 2), "f.h5:empty");
        write(fill(7, 3000, 100), "f.h5:even"); write(as.tensor(M)[1, ], "f.h5:line");
        write({"n": [1, 2], "s": ["a", "é"], "x": [0.5, nan]}, "f.h5:table");"""
    )
    m = np.arange(1.0, 7).reshape(2, 3)
    with h5py.File("f.h5") as file:
        expected = {"a/b/m": m.T, "flags": m > 2, "halves": m.astype("f2"), "sparse": m - 1, "line": m[1]}
        for name, cells in (expected | {"even": np.full((3000, 100), 7), "empty": np.zeros((0, 2), int)}).items():
            assert_array_equal(file[name][:], cells, strict=True)
        assert (file["even"].compression, file["kept"].attrs["unit"], list(file["kept/x"])) == ("gzip", "m", [1, 2])
        assert file["words"].asstr()[:].tolist() == [["x"], ["grün"]]
        assert file["table"][0].tolist() == (1, b"a", 0.5)
    assert os.listdir() == ["f.h5"]


@needs_hdf5
def test_what_hdf5_cannot_do_is_named_and_loses_nothing(tmp_path):
    with h5py.File("f.h5", "w") as file:
        file["g/x"], file["wide"], file["g/again"] = [1], np.ones(2, np.longdouble), file
        file.create_dataset("lzf", data=np.zeros(999), compression="lzf")
    before = (tmp_path / "f.h5").read_bytes()
    (tmp_path / "text.h5").write_text("1,2\n")
    assert "no dataset `/y`; it has `/lzf`, `/wide`, `/g/x`" in refusal('readMatrix("f.h5:/y");')
    assert "name the dataset after a colon" in refusal('readMatrix("f.h5");')
    assert "128 bits" in refusal('readMatrix("f.h5:wide");')
    assert "filter" in refusal('readMatrix("f.h5:lzf");')
    assert "cannot be read as HDF5" in refusal('readMatrix("text.h5");')
    assert "`g` is a group" in refusal('write([1], "f.h5:g");')
    assert "cannot be written" in refusal('write([1], "f.h5:g/x/y");') + refusal('write([1], "text.h5");')
    assert (tmp_path / "f.h5").read_bytes() == before and (tmp_path / "text.h5").read_text() == "1,2\n"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_of_numpy_is_read_and_added_to(save, tmp_path):
    cells = np.asfortranarray(np.arange(24, dtype=">i4").reshape(2, 3, 4))
    save("a.npz", cells=cells, words=["a", "bc"], x=[0.5])
    assert_array_equal(value('readTensor("a.npz:cells")'), cells)
    assert table("a.npz:words") == {"col_0": ["a", "bc"]}
    assert "no array `y`; it has `cells`, `words`, `x`" in refusal('readMatrix("a.npz:y");')
    run('write([1, 2], "a.npz:x"); write([3.5], "b.npz");')
    assert {name: it.tolist() for name, it in np.load("a.npz").items() if name != "cells"} == {
        "words": ["a", "bc"],
        "x": [[1], [2]],
    }
    assert value('readMatrix("b.npz")') == np.load("b.npz")["arr_0"] == 3.5
    (tmp_path / "b.npz").write_bytes((tmp_path / "b.npz").read_bytes().replace(np.float64(3.5).tobytes(), bytes(8)))
    assert "checksum" in refusal('readMatrix("b.npz");')


@pytest.mark.parametrize(("extension", "codec"), [("gz", "gzip"), ("zst", "zstd")])
def test_packed_csv_reads_as_plain_csv(extension, codec, tmp_path):
    text = ("\ufeffn;word\r\n" + "".join(f"{n};w{n % 7}\r\n" for n in range(50_000))).encode()
    (tmp_path / "a.csv").write_bytes(text)
    packed = b"".join(pa.compress(part, codec, asbytes=True) for part in [text[:1001], text[1001:]])
    (tmp_path / f"a.csv.{extension}").write_bytes(packed)
    assert table(f"a.csv.{extension}") == table("a.csv")
    run(f'write([1, 2], "b.csv.{extension}");')
    assert pa.input_stream(f"b.csv.{extension}").read() == b"1\n2\n"
    (tmp_path / f"a.csv.{extension}").write_bytes(packed[:-9])
    assert f"a.csv.{extension}: " in refusal(f'readFrame("a.csv.{extension}");')
    (tmp_path / "c.csv").write_bytes(gzip.compress(text))
    assert ".csv.gz" in refusal('readFrame("c.csv");')


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "year": [9, 10, 10], "zip": ["007", "a/b", None]})
    pq.write_to_dataset(pa.table(frame), "sales", partition_cols=["year", "zip"], compression="brotli")
    (tmp_path / "sales/_SUCCESS").touch()
    assert table("sales") == {"x": [1.5, 3.5, 2.5], "year": [9, 10, 10], "zip": ["007", None, "a/b"]}
    assert table("sales/", ', columns=["year"]') == {"year": [9, 10, 10]}
    os.mkdir("t.parquet")
    pq.write_table(pa.table({"a": [None], "b": [1]}), "t.parquet/part-2")
    pq.write_table(pa.table({"b": [2], "a": ["x"]}), "t.parquet/part-10")
    assert table("t.parquet") == {"a": [None, "x"], "b": [1, 2]}
    run('registerView("t", readFrame("t.parquet")); send("R", sql("SELECT sum(b) FROM t"));')
    for columns, cause in [({"a": ["y"]}, "has the column `b`"), ({"a": ["y"], "b": [0.5]}, "but f64 in part-11")]:
        pq.write_table(pa.table(columns), "t.parquet/part-11")
        assert cause in refusal('readFrame("t.parquet");')
