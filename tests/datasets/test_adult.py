import numpy as np
import pytest

import jbias

ROWS = """\
20, Private, 100, HS-grad, 9, Single, Sales, Child, White, Female, 0, 0, 40, Peru, >50K
30, ?, 200, HS-grad, 9, Single, Sales, Child, White, Male, 0, 0, 40, Peru, >50K
40, Private, 600, Masters, 14, Single, Sales, Child, White, Female, 0, 0, 40, Peru, <=50K
"""


def read(folder, text):
    (folder / "adult.data").write_bytes(text.encode())
    return jbias.datasets.adult(folder)


def test_the_real_file(data_folder):
    data = jbias.datasets.adult()
    assert data.X.shape == (32561, 108) and data.minority.sum() == 1179 and data.y.sum() == 7841
    assert np.allclose(data.X[:, :6].std(0), 1) and (data.X[:, 6:].sum(1) == 8).all()


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "\ufeff" + ROWS.replace("\n", "\r\n"),
        ROWS.replace(", ", ","),
        "\n" + ROWS.replace("\n", " \n\n") + "," * 14,
    ],
)
def test_a_file_saved_another_way_reads_the_same(tmp_path, text):
    data = read(tmp_path, text)
    columns = dict(zip(data.feature_names, data.X.T, strict=True))
    assert data.y.tolist() == [1, 1, 0] and data.minority.tolist() == [True, False, False]
    assert np.allclose(columns["age"], np.array([-1, 0, 1]) * 1.5**0.5) and columns["workclass=?"].tolist() == [0, 1, 0]
    assert data.X.shape == (3, 17) and np.isfinite(data.X).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS.replace(",", ";"), "1 value"),
        ("Adult\n" + ROWS, "cannot be read"),
        ("", "cannot be read"),
        (ROWS[:-20], "in row 3"),
        (ROWS.replace("30", "thirty"), "'thirty' as age in row 2"),
        (ROWS.replace("Male", "M"), "'M' as sex in row 2"),
    ],
)
def test_another_file_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_a_named_folder_must_hold_the_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="Unpack"):
        jbias.datasets.adult(tmp_path)


def test_held_out_rows_are_encoded_as_the_training_rows_are(tmp_path):
    plain = read(tmp_path, ROWS)
    held_out = "50, Army, 100, Masters, 9, Single, Sales, Child, White, Female, 0, 0, 40, Peru, >50K.\n"
    (tmp_path / "adult.test").write_text("|1x3 Cross validator\n" + held_out)
    data = jbias.datasets.load("adult", folder=tmp_path)
    assert (data.X == plain.X).all() and data.feature_names == plain.feature_names and data.classes == 2
    assert [data.group_names[group] for group in data.groups] == [
        "high-income women",
        "high-income men",
        "low-income women",
    ]
    row = dict(zip(data.feature_names, data.test.X[0], strict=True))
    assert row["age"] == pytest.approx(6**0.5) and row["workclass=Private"] == row["workclass=?"] == 0
    assert row["education=Masters"] == 1 and data.test.y.tolist() == [1] and data.test.minority.all()
    codes = jbias.datasets.load("adult", folder=tmp_path, encoding="codes")
    assert codes.X.shape == (3, 14) and codes.X[:, 6].tolist() == [1, 0, 1] and codes.test.X[0, 6:8].tolist() == [-1, 1]


def test_the_real_held_out_rows(data_folder):
    data = jbias.datasets.load("adult", imbalance=0.1)
    assert data.minority.sum() == 118 and len(data.y) == 32561 - 1179 + 118
    assert data.test.X.shape == (16281, 108) and data.test.minority.sum() == 590 and data.test.y.sum() == 3846
