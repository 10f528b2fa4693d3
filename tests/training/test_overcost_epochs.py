"""Curves that were not recorded at every epoch."""

import numpy as np
import pandas as pd
import pytest

import jbias

EPOCHS = np.arange(1, 2001)
FULL = pd.DataFrame(
    {"all": 1 - np.exp(-EPOCHS / 20), "rare": 1 - np.exp(-EPOCHS / 700)}, pd.Index(EPOCHS, name="epoch")
)
SAMPLE = FULL.sample(500, random_state=0).sort_index()
# The curves cross 0.9 at 20 log 10 and 700 log 10.
EXPECTED = tuple(SAMPLE.index[SAMPLE.index >= scale * np.log(10)][0] for scale in (20, 700))


@pytest.mark.parametrize(
    "make_arguments",
    [
        lambda frame: (frame["all"], frame["rare"], None),
        lambda frame: (frame["all"].rename_axis(None), frame["rare"].to_numpy(), None),
        lambda frame: (frame["all"], frame["rare"].iloc[::-1], None),
        lambda frame: (frame["all"].iloc[::-1], frame["rare"].sample(frac=1, random_state=1), None),
        lambda frame: (frame["all"].tolist(), frame["rare"].tolist(), frame.index),
        lambda frame: (*(frame.reset_index()[name] for name in ("all", "rare", "epoch")),),
        lambda frame: (*(pd.DataFrame([frame[name]] * 2, index=[0, 1]) for name in frame), None),
        lambda frame: (*(pd.DataFrame([frame[name]], index=[0]).rename(columns=str) for name in frame), None),
        lambda frame: (*([frame[name].to_numpy(), frame[name].to_numpy()[:-5]] for name in frame), frame.index),
        lambda frame: (*(pd.concat({3: frame[name]}, names=["seed"]) for name in frame), None),
    ],
)
def test_sampled_curves_are_measured_in_epochs(make_arguments):
    accuracy, minority_accuracy, epochs = make_arguments(SAMPLE)
    result = jbias.overcost(accuracy, minority_accuracy, epochs=epochs)
    assert (result.t_early, result.t_final) == EXPECTED
    assert result.value == pytest.approx(700 / 20 - 1, rel=0.1)


def test_seeds_may_have_their_own_epochs():
    result = jbias.overcost([[0.5, 0.9, 1]] * 2, [[0, 0, 0.9]] * 2, epochs=[[5, 10, 30], [0.25, 0.5, 1]])
    assert [run.value for run in result.runs] == [2, 1] and "coarse" in str(result)


def test_the_lower_bound_and_the_plateau_use_the_epochs():
    result = jbias.overcost(FULL["all"].iloc[9:1000:10], FULL["rare"].iloc[9:1000:10])
    assert (result.at_least, result.last_epoch, result.status) == ((1001 - 50) / 50, 1000, "not yet")
    flat = pd.Series(0.6, SAMPLE.index)
    assert jbias.overcost(SAMPLE["all"], flat).plateau == pytest.approx(0.6)


def test_an_index_of_row_numbers_is_not_epochs():
    table = pd.DataFrame({"all": [0.5, 0.9, 1] * 2, "rare": [0, 0, 0.9] * 2})
    assert jbias.overcost(table["all"][:3], table["rare"][:3]).t_early == 2
    assert jbias.overcost(table["all"][3:], table["rare"][3:], first_epoch=1).t_early == 2
    with pytest.raises(ValueError, match="index of accuracy counts from 3 and has no name"):
        jbias.overcost(table["all"][3:], table["rare"][3:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epochs": [1, 2]}, "one entry for each of the 500"),
        ({"epochs": np.ones(500)}, "strictly increasing"),
        ({"epochs": SAMPLE.index, "first_epoch": 0}, "not both"),
        ({"first_epoch": 0}, "index of accuracy gives the epochs"),
        ({"minority_accuracy": FULL["rare"][:500]}, "minority_accuracy cannot be aligned with accuracy"),
        ({"accuracy": SAMPLE["all"].rename_axis(None).iloc[::-1]}, "index of accuracy must be .* increasing"),
    ],
)
def test_invalid_epochs_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        jbias.overcost(**{"accuracy": SAMPLE["all"], "minority_accuracy": SAMPLE["rare"]} | arguments)
