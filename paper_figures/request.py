"""What was asked for, and how its results are labelled and saved."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class Request:
    name: str
    small: bool
    out: Path
    model: str | None = None
    cluster: str | None = None

    @property
    def folder(self) -> Path:
        return self.out / ("small" if self.small else "paper")

    @property
    def title(self) -> str:
        scale = "SMALL SCALE, not the paper's settings" if self.small else "the paper's scale"
        return f"{self.name[:-1].title()} {self.name[-1]} at {scale}"

    def file(self, suffix: str) -> Path:
        return self.folder / (self.name + (f"-{self.model}" if self.model else "") + suffix)

    def save(self, figure: Figure, subject: str) -> None:
        figure.suptitle(f"{self.title}: {subject}", fontsize="medium")
        figure.savefig(self.file(".png"), dpi=100 if self.small else 200)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
