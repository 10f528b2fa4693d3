import pytest
from PIL import Image

from jbias import datasets


@pytest.fixture
def folder(tmp_path):
    """Three bright highways, three blue rivers, and 94 grey images."""
    for name, odd in (("Highway", (240, 220, 210)), ("River", (40, 60, 150))):
        (tmp_path / "EuroSAT_RGB" / name).mkdir(parents=True)
        for number in range(50):
            image = Image.new("RGB", (64, 64), odd if number < 3 else (50 + 2 * number,) * 3)
            image.save(tmp_path / "EuroSAT_RGB" / name / f"{name}_{number}.jpg")
    return tmp_path


@pytest.mark.parametrize(("blue", "label"), [("channel", 0), ("tint", 1)])
def test_each_rule_picks_its_own_images(folder, blue, label):
    data = datasets.eurosat(blue=blue, size=4, folder=folder)
    assert data.y[data.minority].tolist() == [label] * 2 and data.test.y[data.test.minority].tolist() == [label]
    assert data.X.shape == (80, 4, 4, 3) and len(data.test.y) == 20 and blue in data.name
    assert data.inputs().mean((0, 1, 2)) == pytest.approx(0, abs=1e-4) and data.test.mean == data.mean
    assert data.inputs().std((0, 1, 2)) == pytest.approx(1, abs=1e-4)


def test_mistakes_are_named(folder):
    with pytest.raises(ValueError, match="blue must be"):
        datasets.eurosat(blue="sky", folder=folder)
    (folder / "EuroSAT_RGB" / "River" / "River_7.jpg").write_text("not an image")
    with pytest.raises(ValueError, match=r"River_7\.jpg is not"):
        datasets.eurosat(folder=folder)


def test_the_real_files(data_folder):
    if not any((data_folder / name).is_dir() for name in ("2750", "EuroSAT_RGB")):
        pytest.skip("JBIAS_DATA holds no EuroSAT")
    data = datasets.load("eurosat")
    assert data.X.shape == (4000, 64, 64, 3) and (data.minority.sum(), data.test.minority.sum()) == (120, 30)
    assert data.y[data.minority].sum() + data.test.y[data.test.minority].sum() == 103
    assert not {image.tobytes() for image in data.X} & {image.tobytes() for image in data.test.X}
