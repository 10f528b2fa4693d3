import os
import subprocess
import sys

from jbias._cli.compilation_cache import prune_cache

SCRIPT = """
import os, pathlib
from jbias._cli import compilation_cache
compilation_cache.MAX_CACHE_BYTES = 10**6
compilation_cache.enable_compilation_cache()
import jax

directory = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
triple = jax.jit(lambda x: 3 * x)
for _ in range(3):  # the same warning must be handled each time
    assert triple(2.0) == 6
    (entry,) = directory.glob("*lambda*-cache")
    assert entry.stat().st_size > 100
    entry.write_bytes(entry.read_bytes()[:100])
    jax.clear_caches()
(directory / "old-cache").write_bytes(bytes(10**6))
os.utime(directory / "old-cache", (0, 0))
"""


def test_a_truncated_entry_is_replaced_silently_and_the_cache_is_pruned_at_exit(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "compilation cache" not in result.stderr, result.stderr
    assert {path.name[:4] for path in tmp_path.rglob("*-cache")} == {"jit_"}


def test_the_least_recently_used_entries_are_deleted(tmp_path):
    times = {"a-cache": (9, 1), "b-cache": (2, 2), "c-cache": (3, 3), "notes.txt": (0, 0)}
    for name, access_and_modification in times.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, access_and_modification)
    prune_cache(tmp_path, 250)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-cache", "c-cache", "notes.txt"]
