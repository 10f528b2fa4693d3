"""EuroSAT (Helber et al. 2019, MIT licence; Copernicus Sentinel data), with the bluish images as the minority."""

import dataclasses
from pathlib import Path

import numpy as np

from jbias.datasets._dataset import Dataset
from jbias.datasets._files import Archive, Folder, find_file
from jbias.datasets._sampling import channel_statistics, generator, shrink, thin

ARCHIVE = Archive(
    "https://zenodo.org/records/7711810/files/EuroSAT_RGB.zip",
    "b4f5b234ecb7d7ff9c6cddb046543b4717c53fd6e9815be6c0e80cc614f51b90",
)
CLASSES = ("Highway", "River")
_BLUE = {"tint": (-1, -1, 2), "channel": (0, 0, 1)}  # weights of red, green and blue
_BLUISH_SHARE, _HELD_OUT_SHARE = 0.03, 0.2


def eurosat(
    imbalance: float = 1.0, seed: int = 0, *, blue: str = "tint", size: int = 64, folder: Folder = None
) -> Dataset:
    """Highway (0) against River (1) on 5,000 satellite images, a fifth held out. The bluest 3% are the minority.

    Args:
        imbalance: the share of the bluish training images that is kept.
        seed: draws the held-out images, a fifth of each group.
        blue: "tint" ranks images by their mean of B - (R + G) / 2, and picks blue ones. "channel" ranks them by their
            mean of B, as the paper's text says, and picks bright beige ones.
        size: average the images down to this side, a divisor of 64.
        folder: where `EuroSAT_RGB` or `2750` is. By default it is looked for in `JBIAS_DATA`, else downloaded once.
    """
    if blue not in _BLUE:
        raise ValueError(f"blue must be 'tint' or 'channel', but is {blue!r}.")
    files = [_files(find_file(f"EuroSAT_RGB/{name}", ARCHIVE, folder, older=f"2750/{name}")) for name in CLASSES]
    images = np.stack([_read(path) for paths in files for path in paths])
    labels = np.repeat(np.arange(len(CLASSES), dtype=np.int32), [len(paths) for paths in files])
    blueness = images.sum(1, np.uint16).sum(1, np.int64) @ _BLUE[blue]
    bluish, held_out = np.zeros((2, len(images)), bool)
    bluish[np.argsort(-blueness, kind="stable")[: round(_BLUISH_SHARE * len(images))]] = True
    for group in (bluish, ~bluish):
        rows = generator(seed, stream=1).permutation(np.flatnonzero(group))
        held_out[rows[: round(_HELD_OUT_SHARE * len(rows))]] = True
    data = shrink(Dataset(f"EuroSAT (bluish by {blue})", images, labels, bluish, class_names=CLASSES), size)
    train = thin(data.take(~held_out), imbalance, seed)
    mean, std = channel_statistics(train.X)
    test = dataclasses.replace(data.take(held_out), mean=mean, std=std)
    return dataclasses.replace(train, mean=mean, std=std, test=test)


def _files(folder: Path) -> list[Path]:
    if not (paths := sorted(folder.glob(f"{folder.name}_*.jpg"), key=lambda path: path.name)):
        raise FileNotFoundError(f"{folder} holds no file like {folder.name}_1.jpg. Unpack {ARCHIVE.url} again.")
    return paths


def _read(path: Path) -> np.ndarray:
    from PIL import Image

    try:
        with Image.open(path, formats=["JPEG"]) as image:
            return np.asarray(image).reshape(64, 64, 3)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} is not a colour JPEG of 64 x 64 pixels. Unpack {ARCHIVE.url} again.") from error
