"""CIFAR-10 (Krizhevsky 2009) with one rare class, from the binary release, which holds no pickles."""

import dataclasses
from pathlib import Path

import numpy as np

from jbias.datasets._dataset import Dataset
from jbias.datasets._files import Archive, Folder, find_file
from jbias.datasets._sampling import first_of_each, shrink, thin

ARCHIVE = Archive(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_MEAN, _STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)  # the authors' constants
_RECORD = 1 + 3 * 32 * 32


def cifar10(
    imbalance: float = 0.01,
    seed: int = 0,
    *,
    rare: int | str = "dog",
    classes: tuple[int | str, ...] = CLASSES,
    per_class: int | None = None,
    size: int = 32,
    augment: bool = True,
    thin_test: bool = False,
    folder: Folder = None,
) -> Dataset:
    """Colour images in ten classes of 5,000, of which the class `rare` is the minority and is thinned.

    Args:
        imbalance: the share of the rare class that is kept, the paper's zeta. 0.01 keeps 50 images and 1 keeps all.
        seed: draws the images that are kept.
        rare: a name or a number. The paper's runs use dogs.
        classes: the classes to use, which are labelled 0, 1 and so on in this order.
        per_class: use only this many training images of each class, before thinning.
        size: average the images down to this side, a divisor of 32.
        augment: whether training crops and flips at random.
        thin_test: thin the held-out images too, as the authors do. That leaves 10 to measure with at 1%.
        folder: where `cifar-10-batches-bin` is. By default it is looked for in `JBIAS_DATA`, else downloaded once.
    """
    labels, rare_label = [_label(name, "classes") for name in classes], _label(rare, "rare")
    if len(set(labels)) != len(labels) or len(labels) < 2 or rare_label not in labels:
        raise ValueError(f"classes must be two or more distinct classes with rare={rare!r} among them: {classes!r}.")
    names, relabel = tuple(CLASSES[label] for label in labels), np.full(len(CLASSES), -1, np.int32)
    relabel[labels] = range(len(labels))

    def build(files: list[str], count: int | None, share: float) -> Dataset:
        paths = [find_file(f"cifar-10-batches-bin/{file}.bin", ARCHIVE, folder) for file in files]
        batches = [_read(path) for path in paths]
        y = relabel[np.concatenate([records[:, 0] for records in batches])]
        rows = np.flatnonzero(y >= 0)
        if count is not None:
            rows = rows[first_of_each(y[rows], count)]
        # Rows are chosen by their numbers, so that only the images that are kept get copied.
        data = Dataset(f"CIFAR-{len(labels)}", rows, y[rows], y[rows] == relabel[rare_label], class_names=names)
        data = thin(data, share, seed)
        return shrink(dataclasses.replace(data, X=_images(batches, data.X), mean=_MEAN, std=_STD), size)

    train = build([f"data_batch_{number}" for number in range(1, 6)], per_class, imbalance)
    return dataclasses.replace(train, augment=augment, test=build(["test_batch"], None, imbalance if thin_test else 1))


def cifar2(
    imbalance: float = 0.0308,
    seed: int = 0,
    *,
    per_class: int | None = None,
    size: int = 32,
    augment: bool = True,
    thin_test: bool = False,
    folder: Folder = None,
) -> Dataset:
    """The 5,000 trucks (0) of CIFAR-10 and, by default, 154 automobiles (1). The arguments are those of `cifar10`."""
    return cifar10(
        imbalance,
        seed,
        rare="automobile",
        classes=("truck", "automobile"),
        per_class=per_class,
        size=size,
        augment=augment,
        thin_test=thin_test,
        folder=folder,
    )


def _label(name: int | str, argument: str) -> int:
    if name in CLASSES:
        return CLASSES.index(name)
    if name not in range(len(CLASSES)):
        raise ValueError(f"{argument} takes a number from 0 to 9 or one of {', '.join(CLASSES)}, but got {name!r}.")
    return int(name)


def _read(path: Path) -> np.ndarray:
    size = path.stat().st_size
    if size and size % _RECORD == 0:
        records = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, _RECORD)
        if records[:, 0].max() < len(CLASSES):
            return records
    raise ValueError(f"{path} is damaged, or is not from the binary release of CIFAR-10. Unpack {ARCHIVE.url} again.")


def _images(batches: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Gather the ascending `rows` of the batches, and move their channels last."""
    images, done = np.empty((len(rows), 32 * 32, 3), np.uint8), 0
    for records in batches:
        own, rows = rows[rows < len(records)], rows[rows >= len(records)] - len(records)
        for chunk in np.array_split(own, 1 + len(own) // 64):  # a few at a time stay in the processor's cache
            planes = records[chunk, 1:].reshape(-1, 3, 32 * 32)
            np.stack(list(planes.swapaxes(0, 1)), axis=-1, out=images[done : done + len(chunk)])
            done += len(chunk)
    return images.reshape(-1, 32, 32, 3)
