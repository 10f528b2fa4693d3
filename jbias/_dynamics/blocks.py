"""Many points, taken a block at a time so that the arrays of a gradient stay in cache."""

import functools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jbias._core.checks import is_traced
from jbias._dynamics.paths import Path
from jbias._dynamics.pointwise import Function, derived
from jbias._losses.program import Program
from jbias._losses.structure import Structure

THREADS = min(os.cpu_count() or 1, 8)
_PATH_ENTRIES = 2**14  # few enough that XLA keeps each operation of a block on one thread
_LANES = 16  # of the widest vector registers; what is left over takes a slow path
_THREAD_ENTRIES = 2**22  # on larger arrays XLA's own threads do well, and ours would multiply the memory


def block_size(loss: Function, exact: bool, entries: int) -> int:
    """How many points give the largest array of a gradient this many entries."""
    if loss.structure.program.uses("conv_general_dilated"):
        return 1  # with a kernel for each point it would be a grouped convolution, which is several times slower
    read, made = _largest(loss.structure, exact)
    return max(1, max(entries, read) // made)  # every block reads all the data, so it may as well be as large


@functools.lru_cache(maxsize=64)
def _largest(structure: Structure, exact: bool) -> tuple[int, int]:
    """The entries of the largest array that a gradient reads, in a loop a chunk at a time, and that it makes."""
    programs = list(_nested(derived(structure, exact).program))
    read = [var for program in programs if not program.inner for var in program.inputs]
    made = [var for program in programs for eqn in program.eqns for var in eqn.outputs if var.varies]
    most = lambda variables: max([structure.size, *(math.prod(var.shape) for var in variables)])
    return most(read), most(made)


def _nested(program: Program) -> Iterator[Program]:
    yield program
    for part in program.inner:
        yield from _nested(part)


def paths_by_blocks(follow: Callable[..., Path], loss: Function, arguments: Any, ys: jax.Array) -> Path:
    """Return `follow(arguments, ys)`. On a CPU, blocks of the starts `ys` run side by side, each for its own steps."""
    shape, total = ys.shape[:-1], math.prod(ys.shape[:-1])
    count = math.ceil(total / block_size(loss, False, _PATH_ENTRIES))
    if count <= 1 or not threads_pay([loss], False, (arguments, ys)):
        return follow(arguments, ys)
    width = math.ceil(total / _rounded_up(count, THREADS))
    width = _rounded_up(width, _LANES) if width > 4 * _LANES else width
    blocks = np.resize(ys, (math.ceil(total / width), width, ys.shape[-1]))  # the first starts fill the last block
    whole = lambda *parts: np.concatenate(parts)[:total].reshape(*shape, *parts[0].shape[1:])
    return jax.device_put(jax.tree.map(whole, *side_by_side(functools.partial(follow, arguments), blocks)))


def _rounded_up(number: int, unit: int) -> int:
    return math.ceil(number / unit) * unit


def threads_pay(losses: list[Function], exact: bool, values: Any) -> bool:
    """Whether the losses are small, and work on these values runs now and on one CPU device."""
    if any(max(_largest(loss.structure, exact)) > _THREAD_ENTRIES for loss in losses):
        return False
    if is_traced((values, here := jax.device_put(0.0))):  # under jit, even a new constant is traced
        return False
    arrays = (leaf for leaf in jax.tree.leaves(values) if isinstance(leaf, jax.Array))
    devices = here.devices().union(*(array.devices() for array in arrays))
    return [device.platform for device in devices] == ["cpu"]


def side_by_side(function: Callable[[Any], Any], jobs: Any) -> list[Any]:
    """Run each job on a thread. A gradient is many short operations, and XLA gains little by sharing out each one."""
    wide, device = jax.config.jax_enable_x64, jax.device_put(0.0).devices().pop()

    def work(job: Any) -> Any:
        with jax.enable_x64(wide), jax.default_device(device):  # a new thread has neither setting
            return jax.device_get(function(job))

    with ThreadPoolExecutor(min(len(jobs), THREADS)) as pool:
        return list(pool.map(work, jobs))
