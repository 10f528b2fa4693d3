"""Each contestant runs in a process of its own, so that cold is cold and peak memory is its own."""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.peers import find_absent_peer


class Timing(NamedTuple):
    cold: float  # seconds, first call
    warm: float  # seconds, median of the later calls
    memory: float  # GB, the process's peak
    result: Any


class Row(NamedTuple):
    """One line of the table: a call of ours beside its fastest alternative."""

    case: str
    ours: Timing
    rival: str
    theirs: Timing


def versus(case: str, runs: dict[str, Timing]) -> Row:
    """Set the first of `runs` against the fastest of the others."""
    ours, *others = runs
    rival = min(others, key=lambda name: runs[name].warm)
    return Row(case, runs[ours], rival, runs[rival])


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(call: Callable[[], Any], repeats: int = 7) -> Timing:
    import jax

    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    # Linux's own count, since `ru_maxrss` starts from the parent's.
    memory = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e6
    return Timing(seconds[0], statistics.median(seconds[1:] or seconds), memory, result)


def race(contestants: dict[str, tuple[Any, ...]], rounds: int = 3) -> dict[str, Timing]:
    """Run each (function, *arguments) in turn, several times over, and return the medians."""
    runs = [run_installed(contestants) for _ in range(rounds)]
    middle = lambda name, field: statistics.median(run[name][field] for run in runs)
    return {name: Timing(*(middle(name, field) for field in range(3)), runs[0][name].result) for name in runs[0]}


def run_installed(jobs: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    """Run each (function, *arguments) in its own process. Omit those whose peer is absent, as long as two remain."""
    results, skipped_count = {}, 0
    for name, job in jobs.items():
        try:
            results[name] = isolated(*job)
        except ModuleNotFoundError as error:
            skipped_count += 1
            if not find_absent_peer(str(error)) or len(jobs) - skipped_count < 2:
                raise
            print(f"Skipped {name}: {error.name} is not installed.", file=sys.stderr)
    return results


def process(*arguments: object, cache: Path) -> tuple[float, float, Any]:
    """Run Python with this compilation cache. Return its seconds, its peak GB and the JSON that it prints."""
    return isolated(_process, [sys.executable, *map(str, arguments)], str(cache))  # a peak starts from the parent's


def _process(command: list[str], cache: str) -> tuple[float, float, Any]:
    environment, start = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as child:
        output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    assert status == 0, f"{' '.join(command)} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1e6, json.loads(output)


def describe_device() -> str:
    import jax

    from jbias._enclosure.selftest import faults

    with jax.enable_x64():
        verdict = ", ".join(faults(device := jax.devices()[0])) or "none"
    return f"Device: {device.device_kind}, JAX {jax.__version__}. Faults found in its arithmetic: {verdict}."


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)
