"""One table, in every supported format and spelling, gives one design matrix."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.tables.helpers import assert_same_study, get_roles, make_loan_book, prepare_source

FRAME = make_loan_book()
EXPECTED = prepare_source(FRAME)
CSV = FRAME.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
DATES = pd.to_datetime(FRAME["opened"])


def format_column(name, template, frame=FRAME, **csv_options):
    return frame.assign(**{name: frame[name].map(template)}).to_csv(index=False, **csv_options)


def format_dates(pattern):
    return FRAME.assign(opened=DATES.dt.strftime(pattern)).to_csv(index=False)


def format_point_thousands(value):
    return f"{value:,}".replace(",", ".")


TEXT_VARIANTS = {
    "currency code": format_column("income", "{} EUR".format),
    "currency prefix": format_column("income", "CHF {:,}".format).replace("CHF 950", "950"),
    "dollar": format_column("income", "${:,}".format),
    "thousands commas": format_column("income", "{:,}".format),
    "thousands points": format_column("income", format_point_thousands, sep=";", decimal=","),
    "thousands spaces": format_column("income", lambda value: f"{value:,}\u00a0€".replace(",", "\u202f")),
    "percent": format_column("rate", "{}%".format),
    "unit": format_column("age", "{} years".format),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    **{
        pattern: format_dates(pattern)
        for pattern in (
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%Y%m%d"),
            *("%d/%m/%y", "%m/%d/%y", "%y-%m-%d", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM", "%a, %d %b %Y"),
        )
    },
    "title": "Loan book, fourth quarter\n\n" + CSV,
    "padded title": "Loan book,,,,,,,\nExported,2024-01-05,,,,,,\n" + CSV,
    "title above semicolons": "Loans, all\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
    "generated header above": "X0,X1,X2,X3,X4,X5,X6,Y\n" + CSV,
    "group names above": "Client,,,,Loan,,,\n" + CSV,
    "units below": f"{HEADER}\n,,,years,EUR,%,,\n{BODY}",
    "descriptions below": f"{HEADER}\nWho,Where,Gender,How old,Pay,Interest,Start,Outcome\n{BODY}",
    "separator directive": "sep=,\n" + CSV,
    "totals and footnote": CSV + "Total,,,15012,13677490,2378.21,,\nSource: the bank\n",
    "repeated header": CSV.replace("Client 150,", f"{HEADER}\nClient 150,"),
    "short rows": f"{HEADER},remark\n{BODY}",
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "row names of R": HEADER + "\n" + FRAME.to_csv(header=False),
    "duplicate unused names": f"{HEADER},note,note\n" + BODY.replace("\n", ",,x\n"),
    "utf-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "windows-1252": FRAME.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variant_gives_the_same_study(tmp_path, variant):
    content = TEXT_VARIANTS[variant]
    (path := tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert_same_study(prepare_source(path), EXPECTED)


TYPED = FRAME.assign(opened=DATES)
WRITERS = {
    **{f"t.csv.{end}": lambda path: FRAME.to_csv(path, index=False) for end in ("gz", "bz2", "xz", "zst", "zip")},
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.json": lambda path: FRAME.to_json(path, orient="records", indent=1),
    "t.XLSX": lambda path: TYPED.to_excel(path, index=False, startrow=2, engine="openpyxl"),
    "t.dta": lambda path: TYPED.astype({"sex": "category"}).to_stata(path, write_index=False, version=118),
    "t.feather": TYPED.to_feather,
    "t.parquet": TYPED.astype({"rate": "float32", "sex": "category"}).to_parquet,
}


@pytest.mark.parametrize("file_name", WRITERS)
def test_file_format_gives_the_same_study(tmp_path, file_name):
    WRITERS[file_name](tmp_path / file_name)
    assert_same_study(prepare_source(tmp_path / file_name), EXPECTED)


@pytest.mark.parametrize("file_name", ["t.csv.gz", "t.jsonl", "t.XLSX", "t.dta", "t.feather", "t.parquet"])
def test_truncated_file_raises_value_error(tmp_path, file_name):
    WRITERS[file_name](path := tmp_path / file_name)
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(ValueError, match="cannot be read as"):
        prepare_source(path)


def test_semicolons_inside_cells_are_not_separators(tmp_path):
    frame = FRAME.assign(tags=["car;home", "car;boat"] * 150)
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    assert_same_study(prepare_source(path), prepare_source(frame))


def test_ambiguous_point_requires_a_flag(tmp_path):
    (path := tmp_path / "table.csv").write_text(format_column("income", format_point_thousands), "utf-8")
    with pytest.raises(ValueError, match=r"'income'.*line 2.*--thousands \..*--decimal \."):
        prepare_source(path)
    assert_same_study(prepare_source(path, thousands="."), EXPECTED)
    as_decimals = FRAME.assign(income=FRAME["income"].where(FRAME["income"] < 1000, FRAME["income"] / 1000))
    assert_same_study(prepare_source(path, decimal="."), prepare_source(as_decimals))


def test_partitioned_directory_restores_the_partition_column(tmp_path):
    FRAME.to_parquet(tmp_path / "table", partition_cols=["sex"])
    (tmp_path / "table" / "_SUCCESS").touch()
    expected = FRAME.sort_values("sex", kind="stable")[[*FRAME.columns.drop("sex"), "sex"]]
    assert_same_study(prepare_source(tmp_path / "table"), prepare_source(expected))


def test_integer_categoricals_stay_categorical_in_parquet(tmp_path):
    frame = FRAME.assign(band=pd.Categorical(np.arange(300) % 3))
    frame.to_parquet(tmp_path / "pandas.parquet")
    parquet.write_table(pa.Table.from_pandas(frame).replace_schema_metadata(), tmp_path / "arrow.parquet")
    for source in (frame, tmp_path / "pandas.parquet", tmp_path / "arrow.parquet"):
        assert {"band is 0", "band is 1", "band is 2"} <= set(prepare_source(source).features)


def test_dictionary_and_sparse_columns_are_read():
    dictionary = pd.arrays.ArrowExtensionArray(pa.array(FRAME["region"].tolist()).dictionary_encode())
    sparse = {"age": pd.SparseDtype(int, 0), "rate": pd.SparseDtype(float), "sex": pd.SparseDtype(object, "Male")}
    assert_same_study(prepare_source(FRAME.astype(sparse).assign(region=dictionary)), EXPECTED)
    assert_same_study(prepare_source(FRAME.convert_dtypes(dtype_backend="pyarrow")), EXPECTED)


def test_nested_json_is_flattened(tmp_path):
    frame = FRAME.assign(rate=[{"percent": rate} for rate in FRAME["rate"]])
    frame.to_json(path := tmp_path / "table.jsonl", orient="records", lines=True)
    assert get_roles(prepare_source(path))["rate.percent"] == "number"


def test_sheet_is_chosen_by_the_target_or_by_name(tmp_path):
    def write_workbook(sheets):
        with pd.ExcelWriter(tmp_path / "table.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return tmp_path / "table.xlsx"

    dictionary = pd.DataFrame({"column": FRAME.columns, "meaning": "see the manual"})
    assert_same_study(prepare_source(write_workbook({"About": dictionary, "Data": FRAME})), EXPECTED)
    path = write_workbook({"2023": FRAME.head(50), "2024": FRAME})
    with pytest.raises(ValueError, match=r"'2023', '2024'.*--sheet"):
        prepare_source(path)
    assert_same_study(prepare_source(path, sheet="2024"), EXPECTED)


def test_duplicate_names_are_ambiguous_only_as_one_column():
    frame = pd.concat([FRAME, (FRAME["age"] % 7 / 2)], axis=1)
    assert {"age#1", "age#2"} <= set(prepare_source(frame).features)
    assert not {"age#1", "age#2"} & set(prepare_source(frame, exclude=["age"]).features)
    with pytest.raises(ValueError, match="Use one of 'age#1', 'age#2'"):
        prepare_source(frame, minority="age>60")
    assert prepare_source(frame, minority="age#1>60").minority.sum() == (FRAME["age"] > 60).sum()


def test_json_columns_are_not_converted_by_their_name(tmp_path):
    frame = FRAME.assign(date=DATES.dt.strftime("%d/%m/%Y"), paid_at=FRAME["income"] * 10**5).drop(columns="opened")
    frame.to_json(path := tmp_path / "table.jsonl", orient="records", lines=True)
    assert_same_study(prepare_source(path), prepare_source(frame))
