"""The examples in the README, the manual and examples/ run as they are printed."""

import re
import runpy
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    x64 = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", x64)  # an example may set it for its whole process
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page):
    text, namespace = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
    prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
    assert all((page.parent / target).exists() for target in re.findall(r"\]\((?!http)([^)#]+)", prose))


def test_the_api_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert "### `certify`" in page and (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == page


def test_the_statements_page_names_real_tests():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    names = re.findall(r"`(test_\w+)`", (ROOT / "docs" / "statements.md").read_text(encoding="utf-8"))
    assert names and [name for name in names if f"def {name}" not in sources] == []


def test_the_adult_example(data_folder, capsys):
    runpy.run_path(str(ROOT / "examples" / "certify_adult.py"))
    weak, strong = capsys.readouterr().out.split("ridge 10")
    assert "[2.26056" in weak and "proved by convexity" in weak and re.search(r"Theorem 1 +holds", strong)


def test_figure_1(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "zones_2d.py"), run_name="__main__")
    image = plt.imread(tmp_path / "zones_2d.png")
    assert 0.002 < ((image[..., 0] > 0.8) & (image[..., 1] < 0.45)).mean() < 0.2  # some red, and mostly not
