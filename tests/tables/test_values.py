"""Parsing of numbers, dates and missing-value markers."""

import numpy as np
import pandas as pd
import pytest

from jbias._tables.date_parsing import is_date_column, parse_dates
from jbias._tables.options import ReadOptions
from jbias._tables.reading import read_table
from tests.tables.helpers import assert_same_study, get_roles, make_loan_book, prepare_source

FRAME = make_loan_book()


def read_column(cells, **options):
    table = read_table(pd.DataFrame({"x": cells, "y": 0}), ReadOptions(**options))
    return table.validate_column(table.columns[0])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-$1,200.50", "($3.00)", "$-4", "5.50-", "0"], [-1200.5, -3, -4, -5.5, 0]),
        (["1.234,5 €", "12,25 €"], [1234.5, 12.25]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["1.234.567", "2.500", "12"], [1234567, 2500, 12]),
        (["1 year", "2 Years", "0"], [1, 2, 0]),
        (["12 m²", "1e2 m²"], [12, 100]),
        (["5 km/h", "\u22127 km/h"], [5, -7]),
        (["0.125", "1.250", "3"], [0.125, 1.25, 3]),
        (["1.125", "2.250"], [1.125, 2.25]),
        (["#DIV/0!", "1.5", "\uff12"], [np.nan, 1.5, 2]),
        (["-", "None", "unknown", *map(str, range(12))], [np.nan] * 3 + [*range(12)]),
    ],
)
def test_numbers_have_their_written_value(cells, expected):
    np.testing.assert_array_equal(read_column(cells).numbers, expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["9th", "10th", "11th"],
        ["A11", "A12"],
        ["Client 1", "Client 2"],
        ["6 months", "2 years"],
        ["< 1 year", "1 year", *(f"{number} years" for number in range(2, 10)), "10+ years"],
        [f"{number} Main St" for number in range(40)],
        [*map(str, range(250, 290)), "V57", "E909", "V45"],
        [f"192.168.100.{number}" for number in range(90, 130)],
        [f"{day} Jan" for day in range(1, 20)],
        [str(2**60 + number) for number in range(3)],
    ],
)
def test_labels_that_contain_digits_are_categories(cells):
    assert read_column(cells).labels == sorted(cells)


@pytest.mark.parametrize("invalid", ["500 g", "0.5", "about 3 kg"])
def test_a_second_unit_is_an_error(invalid):
    with pytest.raises(ValueError, match=f"row 40 contains '{invalid}'"):
        read_column([*(f"{number} kg" for number in range(40)), invalid])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2024-03-01T01:30:00+02:00", "2024-03-01 23:00:00-0500"], ["2024-02-29T23:30", "2024-03-02T04:00"]),
        (["1/31/2024 1:05 PM", "2/1/2024 12:00 AM"], ["2024-01-31T13:05", "2024-02-01"]),
        (["March 3rd, 2021", "2021-04-05", "6 Sept 2021"], ["2021-03-03", "2021-04-05", "2021-09-06"]),
        (["15-Jan-50", "15-Jan-75", "15-Jan-99", "15-Jan-05"], [f"{year}-01-15" for year in (1950, 1975, 1999, 2005)]),
        (["9:30", "11:15:30 PM"], ["1970-01-01T09:30", "1970-01-01T23:15:30"]),
        (["Dec-2011", "2012-01"], ["2011-12-01", "2012-01-01"]),
        (["2024年1月31日"], ["2024-01-31"]),
    ],
)
def test_dates_match_numpy(texts, expected):
    assert is_date_column(texts)
    expected_days = np.array(expected, "datetime64[s]").astype(float) / 86400
    np.testing.assert_allclose(parse_dates("x", texts, None), expected_days, rtol=0, atol=1e-9)


def test_ambiguous_dates_require_an_order():
    frame = FRAME.assign(opened=["01/02/2024", "03/02/2024", "02/05/2024"] * 100)
    with pytest.raises(ValueError, match=r"'opened'.*--date-order dmy or --date-order mdy"):
        prepare_source(frame)
    for order, pattern in (("dmy", "%d/%m/%Y"), ("mdy", "%m/%d/%Y")):
        expected = prepare_source(frame.assign(opened=pd.to_datetime(frame["opened"], format=pattern)))
        assert_same_study(prepare_source(frame, date_order=order), expected)


def test_invalid_date_is_named():
    with pytest.raises(ValueError, match="'2021-02-30' is not a valid date"):
        prepare_source(FRAME.assign(opened=FRAME["opened"].mask(FRAME.index == 5, "2021-02-30")))
    assert not is_date_column(["2010-11", "2011-12", "2012-13"]) and not is_date_column(["1.2.10", "2.1.15"])


def test_conditions_accept_units_and_dates():
    frame = FRAME.assign(age=FRAME["age"].map("{} years".format))
    expected_count = ((FRAME["age"] >= 60) & (FRAME["opened"] < "2022-01-01")).sum()
    assert prepare_source(frame, minority=["age>=60 years", "opened<2022-01-01"]).minority.sum() == expected_count


def test_marker_in_a_condition_selects_only_its_own_rows(tmp_path):
    frame = make_loan_book(1000).assign(region=np.repeat(["NA", "", "EU"], [401, 125, 474]))
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    for source in (frame, path):
        study = prepare_source(source, minority="region=NA")
        assert sorted(study.order[study.minority]) == list(range(401))
        assert {"region is NA", "region is missing"} <= set(study.features)
        assert prepare_source(source, minority="region=?").minority.sum() == 526
    with pytest.raises(ValueError, match=r"526 row.*--not-missing NA"):
        prepare_source(path, minority="region=EU")
    assert len(prepare_source(path, minority="region=EU", not_missing=["NA"], drop_missing=True).X) == 875


@pytest.mark.parametrize("marker", ["-999", "unknown"])
def test_extra_marker_keeps_the_default_markers(marker):
    frame = FRAME.assign(repaid=FRAME["repaid"].mask(FRAME.index < 20, "NA").mask(FRAME.index < 5, marker))
    study = prepare_source(frame, missing=[marker])
    assert study.label_names == ("repaid is no", "repaid is yes") and len(study.X) == 280


def test_rounding_noise_is_not_a_feature(tmp_path):
    frame = FRAME.assign(
        total=[0.3, 0.1 + 0.2] * 150,
        residue=[0.0, 0.1 + 0.2 - 0.3] * 150,
        single=np.array([0.3, np.nextafter(np.float32(0.3), 1)] * 150, np.float32),
        charge=[1.6e-19, 3.2e-19] * 150,
        nanoseconds=[1.7e15, 1.7e15 + 1] * 150,
    )
    roles = get_roles(prepare_source(frame))
    assert [roles[name] for name in frame.columns[-5:]] == ["left out"] * 3 + ["number"] * 2
    FRAME.assign(total=[0.3, 0.1 + 0.2, 0.5] * 100).to_csv(path := tmp_path / "table.csv", index=False)
    assert prepare_source(path, minority="total=0.3").minority.sum() == 200
