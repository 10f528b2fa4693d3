import numpy as np
import pytest

from jbias import datasets

RECORDS = np.random.default_rng(0).integers(0, 256, (6, 100, 3073), np.uint8)
RECORDS[..., 0] = np.arange(100) % 10
IMAGES = RECORDS[..., 1:].reshape(600, 3, 32, 32).transpose(0, 2, 3, 1)


@pytest.fixture
def folder(tmp_path):
    (batches := tmp_path / "cifar-10-batches-bin").mkdir()
    for name, records in zip([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"], RECORDS, strict=True):
        records.tofile(batches / f"{name}.bin")
    return tmp_path


def test_planes_become_channels(folder):
    data = datasets.cifar10(1, folder=folder)
    assert (IMAGES[:500] == data.X).all() and (IMAGES[500:] == data.test.X).all() and data.X.dtype == np.uint8
    assert (data.y == np.arange(500) % 10).all() and (data.minority == (data.y == 5)).all()
    assert data.inputs()[7, 1, 2, 2] == pytest.approx((RECORDS[0, 7, 1 + 2048 + 32 + 2] / 255 - 0.4465) / 0.2010)
    assert data.augment and not data.test.augment and data.test.std == data.std and data.classes == 10


def test_only_the_rare_class_is_thinned(folder):
    load = lambda *args, **options: datasets.load("cifar10", *args, rare="cat", folder=folder, **options)
    cats = lambda data: {image.tobytes() for image in data.X[data.minority]}
    data = load(0.1)
    assert np.bincount(data.y).tolist() == [50, 50, 50, 5, *[50] * 6] and (data.groups == (data.y == 3)).all()
    assert cats(data) < cats(load(0.3)) < {image.tobytes() for image in IMAGES[3:500:10]}
    assert cats(data) == cats(load(0.1)) != cats(load(0.1, seed=1))
    assert data.test.minority.sum() == 10 and load(0.1, thin_test=True).test.minority.sum() == 1


def test_cifar2_at_a_small_scale(folder):
    data = datasets.cifar2(0.1, per_class=20, size=8, folder=folder)
    assert data.class_names == ("truck", "automobile") and np.bincount(data.y).tolist() == [20, 2]
    trucks = IMAGES[9:200:10].reshape(20, 8, 4, 8, 4, 3).mean((2, 4))
    assert np.abs(data.X[~data.minority] - trucks).max() <= 0.5 and data.test.X.shape == (20, 8, 8, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"imbalance": 10}, "write 0.01"),
        ({"imbalance": 0.001}, "keeps none"),
        ({"rare": "wolf"}, "rare takes"),
        ({"classes": (0, 1)}, "among them"),
        ({"size": 5}, "size must divide"),
        ({"per_class": 51}, "from 1 to 50"),
        ({"seed": None}, "seed must"),
        ({"ratio": 0.1}, "no option 'ratio'"),
        ({"name": "cifar100"}, "Choose one of"),
    ],
)
def test_a_wrong_option_is_named(folder, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        datasets.load(**{"name": "cifar10", "imbalance": 1, "folder": folder} | options)


@pytest.mark.parametrize("content", [b"", RECORDS[0].tobytes()[:-1], b"\x80" * 3073])
def test_a_damaged_file_is_refused(folder, content):
    (folder / "cifar-10-batches-bin" / "data_batch_2.bin").write_bytes(content)
    with pytest.raises(ValueError, match=r"data_batch_2\.bin is damaged"):
        datasets.cifar10(1, folder=folder)


def test_the_real_files(data_folder):
    if not (data_folder / "cifar-10-batches-bin").is_dir():
        pytest.skip("JBIAS_DATA holds no CIFAR-10")
    data = datasets.load("cifar10")
    assert np.bincount(data.y).tolist() == [*[5000] * 5, 50, *[5000] * 4] and data.class_names[data.y[0]] == "frog"
    assert np.abs(data.take(slice(3000)).inputs().mean((0, 1, 2))).max() < 0.03
    assert np.bincount(datasets.load("cifar2").y).tolist() == [5000, 154]
