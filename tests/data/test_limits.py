"""Small files that would unpack to gigabytes are refused quickly, by a process that may not take two."""

import gzip
import sys

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from extrabert.data import read
from tests.support import run_python

LONG = pyarrow.DictionaryArray.from_arrays([0] * 10_000, ["a" * 1_000_000])


def repeated_string(path):
    pyarrow.parquet.write_table(pyarrow.table({"text": LONG}), path, compression="zstd", store_schema=False)


def repeated_string_in_a_list(path):
    lists = pyarrow.ListArray.from_arrays([0, len(LONG)], LONG)
    table = pyarrow.table({"text": ["a"], "tags": pyarrow.StructArray.from_arrays([lists], ["inner"])})
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=False)


def shared_beginnings(path):
    table = pyarrow.table({"text": pyarrow.chunked_array([["a" * 1_000_000] * 10] * 250)})
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "write_statistics": False}
    pyarrow.parquet.write_table(table, path, compression="zstd", **options)


def many_empty_rows(path):
    table = pyarrow.table({"text": pyarrow.chunked_array([pyarrow.nulls(10**6, pyarrow.int8())] * 300)})
    pyarrow.parquet.write_table(table, path)


def one_huge_field(path):
    path.write_bytes(gzip.compress(b"text,label\n") + gzip.compress(b"a" * 19_000_000) * 100 + gzip.compress(b",x\n"))


def far_cell(path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    book.active.append(["a", "b"])
    book.active["CL1000000"] = "stray"
    book.save(path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on the heap")
@pytest.mark.parametrize(
    "write", [repeated_string, repeated_string_in_a_list, shared_beginnings, many_empty_rows, one_huge_field, far_cell]
)
def test_a_small_file_cannot_fill_the_memory(write, tmp_path):
    write(tmp_path / "small")
    code = """
        import resource, sys, extrabert as eb
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
        try:
            eb.data.read(sys.argv[1])
        except eb.InputError as error:
            print(error)
    """
    assert (tmp_path / "small").stat().st_size < 3_000_000
    assert ("CL1000000" if write is far_cell else "unpacks to more") in run_python(code, tmp_path / "small")


def test_a_far_cell_that_has_only_a_style_does_no_harm(tmp_path):
    far_cell(tmp_path / "a.xlsx")
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    book.active["CL1000000"].value, book.active["CL1000000"].number_format = None, "0.00"
    book.save(tmp_path / "a.xlsx")
    assert len(read(tmp_path / "a.xlsx")) == 1
