import numpy as np
import pytest

from jbias._tables.options import ReadOptions
from jbias._tables.reading import read_table
from tests.audit.tables import loans

FRAME = loans(60)
FRAME.loc[3, "area"], FRAME.loc[7, "debt"] = "São Paulo, SP", np.nan
CLEAN = FRAME.to_csv(index=False)
HEAD, *BODY = CLEAN.splitlines(keepends=True)


@pytest.fixture
def load_csv(tmp_path):
    def load_csv(content, **options):
        (path := tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_table(path, ReadOptions(**options))
        for column in table.columns:
            table.validate_column(column)
        return table

    return load_csv


def assert_is_the_frame(columns):
    for column, name in zip(columns, FRAME, strict=True):
        cells = column.numbers if column.is_numeric else column.levels[column.codes]
        np.testing.assert_array_equal(cells, FRAME[name].to_numpy())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        FRAME.to_csv(index=False, sep=";", decimal=","),
        FRAME.to_csv(index=False, sep="\t"),
        FRAME.to_csv(index=False, sep="|"),
        FRAME.to_csv(index=False, sep=" ", na_rep="NA"),
        FRAME.to_csv(index=False, na_rep="?"),
        FRAME.to_csv(index=False, quoting=1),
        FRAME.to_csv(index=False, sep="|").replace("São Paulo, SP", '"São Paulo, SP"').replace("|", ", "),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("ã", "a\u0303").replace("-", "\u2212"),
        "\n" + HEAD + "".join(BODY[:9]) + "\n,,,,\n" + "".join(BODY[9:]) + "\n\n",
    ],
    ids=range(12),
)
def test_a_dialect_gives_the_clean_table(load_csv, content):
    table = load_csv(content)
    assert [column.name for column in table.columns] == list(FRAME)
    assert_is_the_frame(table.columns)


def test_a_file_with_no_header_keeps_its_first_row(load_csv):
    table = load_csv("".join(BODY))
    assert_is_the_frame(table.columns)
    assert table.get_column(2, "").name == "column 2" and "no header" in table.notes[1]
    assert load_csv("".join(BODY), names=list(FRAME)).get_column("debt", "").numbers[0] == FRAME["debt"][0]
    with pytest.raises(ValueError, match=r"numbered from 1 to 5.*--names"):
        table.get_column("debt", "--target")


def test_the_numbered_header_of_pandas_is_not_data(load_csv):
    assert_is_the_frame(load_csv("0,1,2,3,4\n" + "".join(BODY)).columns)


def test_parquet_and_frames_give_the_same_table(tmp_path):
    typed = FRAME.astype({"area": "category", "income": "float32", "age": "Int64"})
    typed.to_parquet(tmp_path / "table.parquet")
    for source in (FRAME, typed, tmp_path / "table.parquet", FRAME.set_index("area")):
        assert_is_the_frame(read_table(source, ReadOptions()).columns)


def test_a_number_that_marks_a_missing_value_is_found_however_it_is_stored(load_csv):
    marked = FRAME.fillna({"debt": -999})
    for frame in (marked, marked.astype({"debt": "float32"})):
        assert_is_the_frame(read_table(frame, ReadOptions(missing=["-999"])).columns)
    assert "-999.0" in marked.to_csv()
    for dialect in ({}, {"sep": ";", "decimal": ","}):
        assert_is_the_frame(load_csv(marked.to_csv(index=False, **dialect), missing=["-999"]).columns)


def test_skipped_lines_are_listed(load_csv):
    table = load_csv("Loans\n" + HEAD + BODY[0] + "\n" + "".join(BODY[1:]).replace("city", '"ci\nty"', 1), skip_rows=1)
    assert "1 line(s) at the top" in table.notes[1] and "1 empty row(s) were skipped, from line 4" in table.notes[3]
    assert "span several lines" in table.notes[4]


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (
            FRAME.to_csv(index=False, na_rep="withheld"),
            "line 9 contains 'withheld'.*--missing",
            {"missing": ["withheld"]},
        ),
        (FRAME.to_csv(index=False, sep=":"), "--sep", {"sep": ":"}),
    ],
    ids=range(2),
)
def test_a_message_names_the_option_that_resolves_it(load_csv, content, message, options):
    with pytest.raises(ValueError, match=message):
        load_csv(content)
    assert_is_the_frame(load_csv(content, **options).columns)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEAD, "0 rows"),
        (CLEAN + "city,1,2,3,no,4\n", "line 62 has 6 cell"),
        (CLEAN + 'city,1,2,3,"no\n' + BODY[0], "line 62 cannot be read"),
        (CLEAN + "city,inf,2,3,no\n", "line 62 contains 'inf'"),
        (CLEAN + "city,1_000,2,3,no\n", "line 62 contains '1_000'"),
        ("pay;y\n1.200;a\n950;b\n", "thousands separator.*--decimal"),
        (CLEAN + "city,1,2,no\n", "line 62 contains 'no'"),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_refused(load_csv, content, message):
    with pytest.raises(ValueError, match=message):
        load_csv(content)


def test_declared_categories_keep_their_spelling(load_csv):
    assert load_csv("zip,y\n02134,a\n2134,b\n", categorical=["zip"]).columns[0].labels == ["02134", "2134"]


def test_an_array_is_not_a_table():
    with pytest.raises(TypeError, match="DataFrame"):
        read_table(np.zeros((3, 3)), ReadOptions())


def test_a_table_of_strings_keeps_every_data_row(load_csv):
    body = "a,b,yes\n" + "c,d,no\ne,d,yes\n" * 20
    for content in (body, "u,v,w\n" + body, "Title\nu,v,w\n" + body + "Source: survey\n"):
        assert len(load_csv(content).row_numbers) == 41


def test_a_sparse_first_row_is_data(load_csv):
    for content in (HEAD + ",,,40,\n" + "".join(BODY), ",,,40,\n" + "".join(BODY), HEAD + "city\n" + "".join(BODY)):
        assert len(load_csv(content).row_numbers) == 61
