"""Leaks, codes, repeated subjects, placeholders and personal names."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import jbias
from tests.tables.helpers import assert_same_study, get_roles, make_loan_book, prepare_source

FRAME = make_loan_book(2000)
IS_REPAID = (FRAME["repaid"] == "yes").to_numpy()
UNIFORM = np.random.default_rng(1).random(2000)


def compute_held_out_accuracy(study):
    model = LogisticRegression(alpha=1e-3 * study.training).fit(study.X[study.train], study.labels[study.train])
    return model.score(study.X[study.held_out], study.labels[study.held_out])


LEAKS = {
    "noisy copy": IS_REPAID ^ (UNIFORM < 0.01),
    "superset, as is_recid in COMPAS": (IS_REPAID | (UNIFORM < 0.06)).astype(int),
    "presence, as boat in Titanic": np.where(
        IS_REPAID ^ (UNIFORM < 0.025), np.resize([*map(str, range(1, 17)), "A", "B", "C", "D"], 2000), None
    ),
    "presence of a rare description": np.where(IS_REPAID, [f"charge {i % 400}" for i in range(2000)], None),
    "continuous": IS_REPAID + UNIFORM,
    "date": np.where(IS_REPAID, FRAME["opened"], None),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_leak_stops_and_each_flag_resolves_it(kind):
    frame = FRAME.assign(later=LEAKS[kind])
    with pytest.raises(ValueError, match=r"alone: 'later' \([^)]*\)\..*--exclude later.*--allow-leak later"):
        prepare_source(frame)
    assert_same_study(prepare_source(frame, exclude=["later"]), prepare_source(FRAME))
    assert compute_held_out_accuracy(prepare_source(frame, allow_leak=["later"])) > 0.94


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        (UNIFORM < 0.04, (UNIFORM < 0.04) ^ (FRAME.index % 100 == 0)),
        ((UNIFORM * 4).astype(int), UNIFORM),
        (np.exp(3 * UNIFORM), UNIFORM),
    ],
    ids=["rare class", "multiclass", "numeric"],
)
def test_leak_is_found_for_every_kind_of_target(target, leak):
    with pytest.raises(ValueError, match="alone: 'later'"):
        prepare_source(FRAME.assign(repaid=target, later=leak))


def test_strong_predictors_are_named_only_beside_a_leak():
    frame = FRAME.assign(event=IS_REPAID ^ (UNIFORM > 0.88))
    assert "event" in prepare_source(frame).sources
    with pytest.raises(ValueError, match=r"in combination: check .*--exclude event"):
        prepare_source(frame.assign(later=IS_REPAID))


def test_ordinary_tables_never_stop_and_keep_their_quantities():
    for seed in range(30):
        frame, rng = make_loan_book([40, 300, 1500][seed % 3], seed), np.random.default_rng(100 + seed)
        frame["customer_id"] = rng.integers(0, len(frame) // 3, len(frame))
        frame["visits"] = rng.poisson(3, len(frame))
        frame["strong"] = (frame["repaid"] == "yes") + rng.normal(0, 0.6, len(frame))
        roles = get_roles(prepare_source(frame))
        assert roles["age"] == roles["visits"] == roles["strong"] == "number"


@pytest.mark.parametrize(
    "levels",
    [[10, 2310, 4700, 5240, 9130], [1, 2, 3, 4, 5], np.arange(1, 41), 10_000 + np.arange(60) ** 2],
    ids=["sparse", "consecutive", "many", "many and sparse"],
)
def test_codes_are_as_accurate_as_declared_categories(levels):
    indices = np.random.default_rng(2).integers(0, len(levels), 2000)
    frame = FRAME.assign(job=np.array(levels)[indices], repaid=(indices % 2 == 0) ^ (UNIFORM < 0.08))
    accuracy = compute_held_out_accuracy(prepare_source(frame))
    assert accuracy == pytest.approx(compute_held_out_accuracy(prepare_source(frame, categorical=["job"])), abs=0.005)
    assert accuracy > 0.88 and compute_held_out_accuracy(prepare_source(frame, numeric=["job"])) < 0.7


@pytest.mark.parametrize(
    ("name", "levels", "minority"),
    [
        ("zip", ["10001", "60614", "73301", "94110"], "sex=Female"),
        ("area", ["02134", "10001", "60614", "94110"], "sex=Female"),
        ("area", ["10001", "60614", "73301", "94110"], "area=94110"),
    ],
    ids=["name", "leading zero", "condition"],
)
def test_postal_codes_are_categories(name, levels, minority):
    frame = FRAME.assign(**{name: levels * 500})
    expected = prepare_source(frame, minority=minority, categorical=[name])
    assert_same_study(prepare_source(frame, minority=minority), expected)


def make_visits(name="patient_id", template=int):
    """Return 100 subjects of 40 rows, each with a random label."""
    rng, subjects = np.random.default_rng(3), np.repeat(np.arange(100), 40)
    return pd.DataFrame(
        {
            name: [template(subject) for subject in subjects],
            "sex": np.where(subjects % 4 == 0, "Female", "Male"),
            "dose": rng.normal(size=4000),
            "repaid": rng.integers(0, 2, 100)[subjects],
        }
    )


@pytest.mark.parametrize(
    ("name", "template"),
    [("patient_id", int), ("patient_id", "P{:03}".format), ("Subject", int), ("siteID", int), ("who", "x{}".format)],
)
def test_repeated_subjects_stop_and_split_by_subject(name, template):
    frame = make_visits(name, template)
    with pytest.raises(ValueError, match=f"'{name}'.*--subject {name}"):
        prepare_source(frame)
    study = prepare_source(frame, subject=name)
    training_subjects, held_out_subjects = (
        set(frame[name][study.order[rows]]) for rows in (study.train, study.held_out)
    )
    assert (len(training_subjects), len(held_out_subjects)) == (80, 20) and not training_subjects & held_out_subjects
    assert study.minority[study.held_out].sum() == 5 * 40 and name not in study.sources
    assert (pd.crosstab(study.subjects, frame[name].to_numpy()[study.order]) > 0).sum().eq(1).all()
    assert compute_held_out_accuracy(study) < 0.75


def test_independent_rows_are_split_by_row():
    with pytest.raises(ValueError, match=r"--subject patient_id.*--independent-rows"):
        prepare_source(make_visits(), exclude=["patient_id"])
    expected = prepare_source(make_visits().drop(columns="patient_id"))
    assert_same_study(prepare_source(make_visits(), independent_rows=True), expected)
    with pytest.raises(ValueError, match="1 subject"):
        prepare_source(make_visits(), minority="patient_id=3", subject="patient_id")


@pytest.mark.parametrize(
    ("classes", "placeholder"),
    [(["0", "1"], "-"), (["no", "yes"], "Unknown"), (["0", "1"], "x"), ([0, 1], -999), ([1, 2], 9)],
)
def test_placeholder_among_the_classes_stops(classes, placeholder):
    frame = FRAME.assign(repaid=np.where(FRAME.index < 12, placeholder, np.array(classes)[IS_REPAID.astype(int)]))
    with pytest.raises(ValueError, match=f"'repaid' is '{placeholder}' in 12 row.*--missing.*--not-missing"):
        prepare_source(frame)
    assert_same_study(prepare_source(frame, missing=[f"repaid={placeholder}"]), prepare_source(FRAME[12:]))
    assert len(prepare_source(frame, not_missing=[str(placeholder)]).label_names) == 3


@pytest.mark.parametrize(
    "classes", [["none", "mild", "severe"], ["-", "0", "+"], [-1, 0, 1], [7, 8, 9], ["0", "1", "2+"]]
)
def test_ordinary_classes_do_not_stop(classes):
    assert len(prepare_source(FRAME.assign(repaid=np.resize(classes, 2000))).label_names) == 3


COMMON_NAMES = ["Maria", "James", "Wei", "Fatima", "Olga", "Priya", "Zebedee", "Quilla", "MARIA"]
RARE_NAMES = [f"Zy{first}{second}" for first in "aeiou" for second in "bcdfg"]


@pytest.mark.parametrize(
    ("name", "values"),
    [("firstName", RARE_NAMES), ("Name", RARE_NAMES), ("who", COMMON_NAMES), ("to", ["a@b.org", "c@b.org", "d@b.org"])],
)
def test_personal_names_are_neither_features_nor_in_messages(name, values):
    frame = FRAME.assign(**{name: np.resize(values, 2000)})
    assert get_roles(prepare_source(frame))[name] == "left out"
    requested = prepare_source(frame, features=[name])
    with pytest.raises(ValueError, match="personal identifiers") as error:
        prepare_source(frame, minority=f"{name}=Zy")
    output = str((error.value, requested.features, requested.notes, requested.treatments))
    assert len(requested.features) > 3 and not any(value in output for value in values)


def test_personal_names_reach_no_output_of_the_audit():
    frame = FRAME[:300].assign(who=pd.Categorical(np.resize(COMMON_NAMES, 300)))
    audit = jbias.audit(frame, "repaid", "sex=Female", prove=False, controls=0)
    output = json.dumps(audit.to_dict()) + str(audit)
    assert "personal names" in output and not any(name in output for name in COMMON_NAMES)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("city", ["Charlotte", "Victoria", "Jackson"]),
        ("airport", ["San Jose", "San Diego", "San Antonio"]),
        ("product_name", RARE_NAMES),
        ("account_name", ["Savings", "Checking", "Loan"]),
        ("plan", ["Max", "Pro Max", "Ultra Max"]),
        ("email", ["yes", "no", "opted out"]),
    ],
)
def test_other_names_are_features(name, values):
    assert get_roles(prepare_source(FRAME.assign(**{name: np.resize(values, 2000)})))[name] == "categories"
