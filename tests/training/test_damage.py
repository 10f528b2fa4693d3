"""A damaged file is rebuilt from the checkpoint or named in an error, and never gives a wrong number."""

import contextlib
import re
import shutil
import warnings

import jax
import numpy as np
import pytest

import jbias
from tests.training.toys import assert_same_history, contents, remove_checksums, train_linear


def change_digit(data, start):
    index = re.compile(rb"[1-8]").search(data, start).start()
    return data[:index] + bytes([data[index] + 1]) + data[index + 1 :]


DAMAGES = {
    "deleted": None,
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "last line lost": lambda data: data[: data.rfind(b"\n", 0, -1) + 1],
    "zeroed": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "binary": lambda data: b"\xff\xfe" + data[::-1],
    "other JSON": lambda data: b"[]",
    "empty object": lambda data: b"{}",
}


def damage_file(path, damage):
    path.unlink() if damage is None else path.write_bytes(damage(path.read_bytes()))


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    return train_linear(out=tmp_path_factory.mktemp("intact"))


@pytest.fixture
def directory(intact, tmp_path):
    return shutil.copytree(intact.folder, tmp_path / "run")


@pytest.mark.parametrize("name", ["history.csv", "settings.json", "outcome.json"])
@pytest.mark.parametrize("damage", [*DAMAGES, "one digit"])
def test_a_file_is_rebuilt_from_the_checkpoint(intact, directory, name, damage):
    if (name, damage) == ("outcome.json", "deleted"):  # as in a run that was killed just before it ended
        (directory / name).unlink()
        assert jbias.load_run(directory).status == "unfinished"
        return
    change_late_digit = lambda data: change_digit(data, min(len(data) // 2, data.find(b"epoch 4") % len(data)))
    damage_file(directory / name, DAMAGES.get(damage, change_late_digit))
    before = contents(directory)
    with pytest.warns(RuntimeWarning, match=name):
        run = jbias.load_run(directory)
    assert run.to_dict() == intact.to_dict() | {"folder": str(directory)} and contents(directory) == before


def test_training_rewrites_damaged_files(intact, directory):
    names = ("history.csv", "settings.json", "outcome.json")
    for name in names:
        damage_file(directory / name, DAMAGES["truncated"])
    train_linear(out=directory)
    assert all((directory / name).read_bytes() == (intact.folder / name).read_bytes() for name in names)


@pytest.mark.parametrize("is_released_format", [False, True])
@pytest.mark.parametrize("name", ["history.csv", "settings.json"])
@pytest.mark.parametrize("damage", ["deleted", "truncated", "last line lost", "zeroed"])
def test_without_a_checkpoint_the_file_is_named(directory, name, damage, is_released_format):
    if is_released_format:
        remove_checksums(directory)
    shutil.rmtree(directory / "checkpoints")
    damage_file(directory / name, DAMAGES[damage])
    with pytest.raises(ValueError, match=re.escape(str(directory / name))):
        jbias.load_run(directory)


def test_a_directory_without_checksums_is_checked_against_its_checkpoint(intact, directory):
    remove_checksums(directory)
    damage_file(directory / "history.csv", lambda data: change_digit(data, data.index(b"\n2,") + 3))
    with pytest.raises(ValueError, match=r"history\.csv and the history in .* have different values"):
        jbias.load_run(directory)
    for name, damage in (("history.csv", "truncated"), ("outcome.json", "empty")):
        damage_file(directory / name, DAMAGES[damage])
        with pytest.warns(RuntimeWarning, match=name):
            assert jbias.load_run(directory).to_dict() == intact.to_dict() | {"folder": str(directory)}


def test_an_impossible_accuracy_after_the_last_checkpoint_is_dropped(intact, directory):
    (directory / "outcome.json").unlink()
    row = {name: column[-1] for name, column in intact.history.items()} | {"epoch": 5, "minority_accuracy": 0.85}
    damage_file(directory / "history.csv", lambda data: data + ",".join(map(str, row.values())).encode() + b"\n")
    with pytest.warns(RuntimeWarning, match="ratio of row counts"):
        assert_same_history(jbias.load_run(directory).history, intact.history)


@pytest.mark.parametrize("damage", [None, DAMAGES["truncated"], lambda data: data[:-9] + bytes(9)])
def test_a_damaged_checkpoint_is_named_or_gives_the_right_arrays(intact, directory, damage, caplog):
    error_count = 0
    for path in sorted(path for path in (directory / "checkpoints").rglob("*") if path.is_file()):
        original = path.read_bytes()
        damage_file(path, damage)
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            run = jbias.load_run(directory)
        assert_same_history(run.history, intact.history)
        try:
            jax.tree.map(np.testing.assert_array_equal, run.variables, intact.variables)
        except ValueError as error:
            assert str(directory / "checkpoints" / "4") in str(error) and "\n" not in str(error)
            error_count += 1
        path.write_bytes(original)
    assert error_count >= 3 and "Traceback" not in caplog.text


def test_arrays_that_orbax_reads_without_an_error_are_checked(directory, tmp_path):
    other = train_linear(out=tmp_path / "other", seed=1).folder / "checkpoints" / "4"
    shutil.copytree(other, directory / "checkpoints" / "4", dirs_exist_ok=True, ignore=shutil.ignore_patterns("_*"))
    before = contents(directory)
    with contextlib.chdir(tmp_path), pytest.raises(ValueError, match=r"checkpoints/4 is damaged.*cannot be resumed"):
        train_linear(out="run", epochs=5)
    assert contents(directory) == before
