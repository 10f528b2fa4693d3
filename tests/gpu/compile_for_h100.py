"""Every kernel of every public function compiles for an H100, and proof kernels keep their arithmetic there.

`make test-h100` runs this file. It needs JAX's CUDA plugin, so its name keeps it out of the default collection.
"""

import inspect
import re

import jax
import numpy as np
import pytest

import jbias
from jbias._core.compiler import AS_WRITTEN
from jbias._enclosure import selftest
from jbias._enclosure.ball import settle
from jbias._enclosure.balls import Balls
from jbias._enclosure.derivatives import Enclosed
from jbias._losses import structure
from jbias._losses.loss import Loss
from tests.enclosure.cases import CASES, PLAIN_ONLY
from tests.enclosure.harness import Kernel
from tests.gpu import h100, public_calls

# These compute in NumPy, or compile only through a function that a case calls.
WITHOUT_KERNELS = {"compare", "load_run", "overcost", "sweep"}
MATRIX = np.ones((256, 256))


def compile_for_h100(function, *arguments, options=AS_WRITTEN):
    with jax.enable_x64():
        return h100.compile_kernel(h100.Kernel("test", jax.make_jaxpr(function)(*arguments), options, True))


def compile_call(call):
    """Return the kernels that `call` compiles, each with the convolutions in its code for an H100."""
    with h100.record_kernels() as kernels:
        call()
    results = []
    for kernel in kernels:
        try:
            results.append((kernel, h100.find_convolutions(h100.compile_kernel(kernel))))
        except Exception as error:
            error.add_note(f"while compiling {kernel.name} for an H100")
            raise
    return results


@pytest.mark.parametrize("call", public_calls.PROOFS + public_calls.ESTIMATES, ids=lambda call: call.__name__)
def test_every_kernel_compiles_and_no_proof_kernel_has_a_convolution(call, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # the models select their layers by it
    results = compile_call(call)
    proof_kernels = [(kernel.name, convolutions) for kernel, convolutions in results if kernel.counts_rounding]
    assert proof_kernels if call in public_calls.PROOFS else results
    assert [name for name, convolutions in proof_kernels if convolutions] == []


@pytest.mark.parametrize("case", CASES + PLAIN_ONLY, ids=lambda case: case.name)
def test_every_enclosure_rule_compiles(case):
    with jax.enable_x64():
        kernel, vector = Kernel(case, Balls), np.ones(case.size)
        data = Enclosed(Loss("L", kernel.structure, [*kernel.constants, *map(np.ones, case.data)])).data
    assert not h100.find_convolutions(compile_for_h100(kernel._plain, data, vector, vector, vector))


def test_every_public_function_is_called():
    functions = {name for name in jbias.__all__ if inspect.isfunction(getattr(jbias, name))}
    assert functions - set(re.findall(r"jbias\.(\w+)\(", inspect.getsource(public_calls))) == WITHOUT_KERNELS


def test_the_check_finds_cudnn_in_a_proof_kernel(monkeypatch):
    monkeypatch.setattr(structure, "convolve_directly", jax.lax.conv_general_dilated_p.bind)
    loss = lambda w: (jax.numpy.convolve(np.arange(7.0), w) ** 2).sum()
    results = compile_call(lambda: jbias.forecast(loss, np.ones(3)))
    assert any("__cudnn$convForward" in convolutions for kernel, convolutions in results if kernel.counts_rounding)


def test_the_check_finds_a_kernel_that_does_not_compile():
    kernel = jax.jit(lambda x: settle(x + 1) * 2, compiler_options={"xla_disable_hlo_passes": "cse_barrier_expander"})
    with pytest.raises(jax.errors.JaxRuntimeError, match="opt-barrier"):
        compile_call(lambda: kernel.lower(1.0))


def test_the_self_test_multiplies_by_cublas_at_its_size_for_a_gpu():
    inputs = selftest.make_inputs(selftest._ACCELERATOR_PRODUCT_SIZE)
    hlo = compile_for_h100(lambda inputs: selftest.compute_results(**inputs), inputs)
    assert re.search(r'f64\[4096,4096\].*custom_call_target="__cublas', hlo) and not h100.find_convolutions(hlo)


def test_long_sums_use_only_float64_additions():
    def compute_sums(x):
        pooled = jax.lax.reduce_window(x, 0.0, jax.lax.add, (3, 100), (1, 2), "SAME")
        return x.sum(), x.cumsum(0), x.ravel().cumsum(), pooled, x[0].at[np.arange(256) % 3].add(x[1])

    hlo = compile_for_h100(compute_sums, MATRIX)
    opcodes = set(re.findall(r"= f64\S* ([\w-]+)\(", hlo))
    assert opcodes & {"add", "subtract", "multiply", "divide", "dot", "convert"} == {"add"} and "f32[" not in hlo


def test_a_division_by_a_constant_stays_a_division():
    assert " divide(" in compile_for_h100(lambda x: x / 3, MATRIX)
    assert " divide(" not in compile_for_h100(lambda x: x / 3, MATRIX, options={})


@pytest.mark.parametrize(
    ("compute", "opcodes"),
    [
        (lambda barrier, x: barrier(x.reshape(-1, 2, 2).sum(2)).sum(1), ("reduce", "reduce")),
        (lambda barrier, x: barrier(x * x) - x, ("multiply", "subtract")),
    ],
    ids=["nested sums", "fused multiply-add"],
)
def test_a_barrier_keeps_operations_in_separate_fusions(compute, opcodes):
    def count_computations(hlo):
        return sum(any(f" {opcode}(" in body for opcode in opcodes) for body in hlo.split("\n}\n"))

    assert count_computations(compile_for_h100(lambda x: compute(settle, x), MATRIX)) == 2
    assert count_computations(compile_for_h100(lambda x: compute(lambda y: y, x), MATRIX)) == 1
