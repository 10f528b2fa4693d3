import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.audit.tables import loans
from tests.tables.helpers import assert_same_study, prepare_source

FRAME = loans()


def make_study(frame=FRAME, target="repaid", minority="area=rural", **options):
    return prepare_source(frame, target, minority, **options)


@pytest.mark.parametrize(
    ("conditions", "query"),
    [
        (["area=rural", "age>=65"], "area == 'rural' and age >= 65"),
        (["area != city", "debt<-0.5"], "area != 'city' and debt < -0.5"),
        (["area==rural|city", "age<=30"], "area in ('rural', 'city') and age <= 30"),
        (["age=40.0|41"], "age in (40, 41)"),
        (["AGE > 70", "repaid=no"], "age > 70 and repaid == 'no'"),
    ],
)
def test_conditions_pick_the_rows_that_pandas_picks(conditions, query):
    study = make_study(minority=conditions)
    assert sorted(study.order[study.minority]) == list(FRAME.query(query).index)
    assert study.through_label == ("repaid" in query)


def test_names_and_values_may_hold_operators():
    frame = FRAME.assign(**{"pay>0": np.where(FRAME["income"] > 60, ">50K", "<=50K")})
    for condition, count in (
        ("pay>0=>50K", (FRAME["income"] > 60).sum()),
        ("pay>0=<=50K", (FRAME["income"] <= 60).sum()),
    ):
        assert make_study(frame, minority=condition).minority.sum() == count


def test_a_mask_with_one_label_counts_as_defined_through_it():
    assert make_study(minority=(FRAME["repaid"] == "no") & (FRAME["age"] > 60)).through_label


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "repayed"}, "--target names the column 'repayed'.*Did you mean 'repaid'"),
        ({"minority": "aera=rural"}, "--minority names.*Did you mean 'area'"),
        ({"exclude": ["incme"]}, "--exclude names.*Did you mean 'income'"),
        ({"minority": "area=rurall"}, "Did you mean 'rural'"),
        ({"minority": "area=rural and age>60"}, "a --minority of its own"),
        ({"minority": "area"}, "not a condition"),
        ({"minority": "area>city"}, "contains categories"),
        ({"minority": "age=>65"}, "needs a number"),
        ({"minority": "age>200"}, "matches no row"),
        ({"minority": "age>0"}, "matches every row"),
        ({"minority": np.arange(400) == 0}, "matches 1 of 400"),
        ({"minority": [1, 1, 0, np.nan] * 100}, "minority has a missing or invalid label in row 3"),
        ({"minority": {"rural": FRAME["area"] == "rural"}}, "one group, but is a dict with the keys 'rural'"),
        ({"minority": [True, False]}, "2 labels"),
        ({"frame": FRAME.assign(repaid="yes")}, "only one class"),
        ({"frame": FRAME.assign(repaid=np.nan)}, "missing in every row"),
        ({"frame": FRAME.assign(repaid=[f"c{i % 21}" for i in range(400)])}, "21 classes"),
        ({"task": "numeric"}, "need numbers"),
        ({"target": "income", "cutoff": 500}, "--cutoff 500"),
        ({"exclude": ["area", "income", "debt", "age"]}, "no column is left"),
        ({"frame": FRAME.assign(day=["01/02/2024", "03/02/2024"] * 200)}, "--date-order"),
        ({"frame": FRAME.assign(**{f"c{k}": [f"v{i % 90}" for i in range(400)] for k in range(25)})}, "2,000 param"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_study(**options)


def test_a_row_with_no_group_is_an_error_unless_it_may_be_dropped():
    frame = FRAME.copy()
    frame.loc[[1, 2], "area"], frame.loc[9, "repaid"] = None, None
    with pytest.raises(ValueError, match=r"2 row.*first: row 1.*--drop-missing"):
        make_study(frame)
    study = make_study(frame, drop_missing=True)
    assert set(range(400)) - set(study.order) == {1, 2, 9}
    assert "1 row(s) with no target" in study.notes[0] and "2 row(s) with no 'area'" in study.notes[1]
    assert make_study(frame, minority="area=?").minority.sum() == 2


def test_every_column_is_accounted_for():
    rng = np.random.default_rng(0)
    frame = FRAME.assign(
        serial=rng.permutation(400),
        customer_id=rng.choice(10**6, 400, replace=False),
        cents=rng.choice(10**6, 400, replace=False),
        name=[f"person {i}" for i in range(400)],
        country="FR",
        blank=np.nan,
        day=pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(400), "D"),
        town=[f"t{i % 130}" for i in range(400)],
    )
    study = make_study(frame, exclude=["age"])
    roles = {each.column: each.role for each in study.treatments}
    assert list(roles) == list(frame)
    assert [name for name in roles if roles[name] == "number"] == ["income", "debt", "cents", "day"]
    assert {name for name in roles if roles[name] == "left out"} == {
        "age",
        "serial",
        "customer_id",
        "name",
        "country",
        "blank",
    }
    towns = study.X[:, np.array(study.sources) == "town"]
    assert towns.shape[1] == 101 and (towns.sum(1) == 1).all()
    assert make_study(frame, features=["serial"]).features == ("serial", "intercept")


def test_numbers_are_imputed_and_scaled_as_scikit_learn_does_on_the_training_rows():
    frame = FRAME.assign(income=FRAME["income"].where(FRAME.index % 7 > 0))
    study = make_study(frame)
    income = frame[["income"]].iloc[study.order]
    oracle = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()).fit(income[: study.training])
    column = study.features.index("income")
    np.testing.assert_allclose(study.X[:, column], oracle.transform(income)[:, 0], atol=1e-12)
    np.testing.assert_array_equal(study.X[:, column + 1], income["income"].isna())
    assert study.treatments[1].missing == 58 and "imputed" in study.treatments[1].detail


def test_the_split_is_seeded_and_holds_out_a_share_of_each_group():
    first, again, other = make_study(), make_study(), make_study(seed=1)
    assert (first.order == again.order).all() and (first.order != other.order).any()
    assert first.training == 320 and first.minority[first.held_out].sum() == 16


def test_the_kind_of_target():
    frame = FRAME.assign(grade=FRAME.index % 3, flag=FRAME.index % 7 > 2)
    kinds = {name: make_study(frame, name).task.kind for name in ("flag", "grade", "age")}
    assert kinds == {"flag": "binary", "grade": "multiclass", "age": "numeric"}
    assert make_study(frame, "grade", task="numeric").task.kind == "numeric"
    cut = make_study(frame, "age", cutoff=65)
    np.testing.assert_array_equal(cut.labels, frame["age"][cut.order] > 65)


def test_other_spellings_give_the_clean_result():
    frame, rows = FRAME.copy(), FRAME.index[FRAME["area"] == "rural"][:3]
    frame.loc[rows, "area"] = ["Rural.", "RURAL", "\uff52ural"]
    frame.loc[:20, "repaid"] = frame.loc[:20, "repaid"].str.upper()
    clean = make_study()
    for study in (make_study(frame, minority="area=Rural"), make_study(frame.astype({"area": "category"}))):
        assert (study.minority == clean.minority).all() and (study.labels == clean.labels).all()
        assert study.features == clean.features and any("'RURAL', 'Rural.'" in note for note in study.notes)
    apart = make_study(frame, categorical=["area"])
    assert apart.minority.sum() == clean.minority.sum() - 3


def test_a_mask_made_from_the_label_steers_no_decision():
    rural = FRAME["area"] == "rural"
    assert make_study(minority=rural & (FRAME["repaid"] == "no")).attribute is None
    assert make_study(minority=rural).attribute.sum() == rural.sum()


def test_a_series_mask_is_aligned_by_index(tmp_path):
    shuffled, mask = FRAME.sample(frac=1, random_state=0), FRAME["area"] == "rural"
    shuffled.to_parquet(tmp_path / "table.parquet")
    for source in (shuffled, shuffled.rename_axis("id"), tmp_path / "table.parquet"):
        assert_same_study(make_study(source, minority=mask), make_study(shuffled))
    with pytest.raises(ValueError, match="cannot be aligned"):
        make_study(FRAME, minority=mask.set_axis(FRAME.index + 1))


def test_a_reordered_series_is_refused_for_a_file_without_an_index(tmp_path):
    FRAME.to_csv(path := tmp_path / "table.csv", index=False)
    mask = FRAME["area"] == "rural"
    assert_same_study(make_study(path, minority=mask), make_study())
    with pytest.raises(ValueError, match="no index to align"):
        make_study(path, minority=mask.sample(frac=1, random_state=0))


def test_group_columns_name_the_columns_of_the_conditions():
    assert make_study(minority=["age>30", "age<60", "repaid=no"]).group_columns == ("age", "repaid")
    assert make_study(minority=FRAME["area"] == "rural").group_columns == ()
