"""Limits are enforced before a table is loaded."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from jbias._tables import delimited, frames, limits
from tests.tables.helpers import make_loan_book, prepare_source


@pytest.fixture
def forbid_conversion(monkeypatch):
    for module, name in ((frames, "_convert_series"), (frames, "convert_rows"), (delimited, "convert_rows")):
        monkeypatch.setattr(module, name, lambda *_: pytest.fail("cells were converted before the refusal"))


@pytest.fixture(scope="module")
def large_parquet_path(tmp_path_factory):
    nulls, bits = pa.nulls(1_000_000), pa.array(np.arange(1_000_000) // 1000 % 2, pa.int8())
    columns = {"repaid": bits, "sex": bits[::-1], **{f"x{index}": nulls for index in range(299)}}
    path = tmp_path_factory.mktemp("limits") / "table.parquet"
    parquet.write_table(pa.table(columns | {"age": pa.array(np.arange(1_000_000) % 7)}), path)
    return path


def test_large_parquet_file_is_refused_from_its_metadata(large_parquet_path, forbid_conversion):
    with pytest.raises(ValueError, match=r"1,000,000 rows and 301 feature columns.*--feature"):
        prepare_source(large_parquet_path, minority="sex=1")


def test_only_selected_columns_are_loaded(large_parquet_path):
    tracemalloc.start()
    study = prepare_source(large_parquet_path, minority="sex=1", features=["age"])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert study.X.shape == (1_000_000, 2) and peak_bytes < 300e6


@pytest.mark.parametrize("file_name", ["t.csv", "t.csv.gz", "t.jsonl", "t.dta", "t.xlsx", "t.feather"])
def test_wide_file_is_refused_from_its_first_rows(tmp_path, forbid_conversion, file_name):
    frame, path = pd.DataFrame(np.ones((3, 2100), np.int8)).add_prefix("x"), tmp_path / file_name
    writers = {
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        ".dta": lambda: frame.to_stata(path, write_index=False),
        ".xlsx": lambda: frame.to_excel(path, index=False),
        ".feather": lambda: frame.to_feather(path),
    }
    writers.get(path.suffix, lambda: frame.to_csv(path, index=False))()
    with pytest.raises(ValueError, match="2,100 columns, past the limit"):
        prepare_source(path)


def test_long_inputs_are_refused(tmp_path, forbid_conversion):
    (tmp_path / "t.csv").write_text("sex,repaid\n" + "1,0\n" * 1_000_001)
    for source in (tmp_path / "t.csv", pd.DataFrame(np.zeros((1_000_001, 2), np.int8))):
        with pytest.raises(ValueError, match="1,000,001 rows, past the limit"):
            prepare_source(source)


def test_byte_limit_applies_before_and_after_decompression(tmp_path, monkeypatch, forbid_conversion):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    content = b"sex,repaid\n" + b"1,0\n" * 5000
    (tmp_path / "t.csv").write_bytes(content)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(content))
    pd.DataFrame(np.zeros((200, 2))).to_excel(tmp_path / "t.xlsx")
    for file_name, message in (("t.csv", "the file"), ("t.csv.gz", "decompressed"), ("t.xlsx", "decompressed")):
        with pytest.raises(ValueError, match=f"{message}.*past the limit"):
            prepare_source(tmp_path / file_name)


def test_parameter_limit_is_found_in_the_first_rows(monkeypatch):
    column = pd.Categorical(np.resize([f"v{index}" for index in range(90)], 90_000))
    frame = pd.concat([make_loan_book()[["sex", "repaid"]]] * 300, ignore_index=True)
    row_counts, convert = [], frames._convert_series
    monkeypatch.setattr(frames, "_convert_series", lambda *args: row_counts.append(len(args[0])) or convert(*args))
    with pytest.raises(ValueError, match="at least 2,253 parameters"):
        prepare_source(frame.assign(**{f"c{index}": column for index in range(25)}))
    assert max(row_counts) == 2000
