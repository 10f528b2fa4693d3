"""Each check of the self-test fails under the fault that it is for, and every failure is a refusal."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbias
from jbias._core.compiler import AS_WRITTEN
from jbias._enclosure import selftest


@pytest.fixture(autouse=True)
def disable_cache(monkeypatch):
    monkeypatch.setattr(selftest, "_run_checks", selftest._run_checks.__wrapped__)


def get_faults():
    return set(selftest.faults(jax.devices()[0]))


def test_this_device_passes():
    assert get_faults() == set()


def test_every_result_is_compared_to_the_last_bit(monkeypatch):
    compute_results, names = selftest.compute_results, set()

    def corrupt_last_entry(array):
        flat = array.ravel()
        wrong = ~flat[-1] if array.dtype == bool else jnp.nextafter(flat[-1], jnp.inf)
        return flat.at[-1].set(wrong).reshape(array.shape)

    def compute_corrupted(**inputs):
        names.update(results := compute_results(**inputs))
        return jax.tree.map(corrupt_last_entry, results)

    monkeypatch.setattr(selftest, "compute_results", compute_corrupted)
    assert get_faults() == names and len(names) == 13


def test_pass_names_that_xla_ignores(monkeypatch):
    monkeypatch.setitem(AS_WRITTEN, "xla_disable_hlo_passes", "renamed-algsimp")
    assert "division by a constant" in get_faults()


def test_fast_math(monkeypatch):
    for option in ("xla_cpu_enable_fast_math", "xla_cpu_enable_fast_min_max"):
        monkeypatch.setitem(AS_WRITTEN, option, True)
    assert {"two-sum", "chain of constants", "maximum of NaN"} <= set(selftest.faults(jax.devices("cpu")[0]))


def test_barriers_that_are_removed_before_simplification(monkeypatch):
    monkeypatch.setattr(selftest, "settle", lambda x: x)
    monkeypatch.setitem(AS_WRITTEN, "xla_disable_hlo_passes", "")
    assert "nested sums" in selftest.faults(jax.devices("cpu")[0])


def test_a_convolution_by_fft(monkeypatch):
    def convolve_by_fft(image, kernel, **_):
        length = image.shape[-1]
        spectrum = (jnp.fft.rfft(image) * jnp.fft.rfft(kernel, length).conj()).sum(1, keepdims=True)
        return jnp.fft.irfft(spectrum, length)[..., : length - kernel.shape[-1] + 1]

    monkeypatch.setattr(selftest, "convolve_directly", convolve_by_fft)
    assert get_faults() == {"convolution"}


def test_a_product_in_fixed_point(monkeypatch):
    def round_to_fixed_point(matrix, axis):
        step = jnp.ldexp(1.0, jnp.frexp(abs(matrix).max(axis, keepdims=True))[1] - 79)  # cuBLAS's default bit count
        return jnp.round(matrix / step) * step

    multiply = lambda left, right: round_to_fixed_point(left, 1) @ round_to_fixed_point(right, 0)
    monkeypatch.setattr(selftest, "_multiply_matrices", multiply)
    assert get_faults() == {"large matrix product"}


def test_the_terms_of_the_largest_product_sum_exactly():
    p, q, r, s = selftest.make_inputs(selftest._ACCELERATOR_PRODUCT_SIZE)["addends"].astype(np.int64)
    assert 2**50 < int((p.max() + q) @ (r + s.max())) < 2**53


@pytest.mark.parametrize(
    ("platform", "value", "is_refused"), [("gpu", "1", True), ("gpu", "0", False), ("cpu", "1", False)]
)
def test_emulation_requested_in_the_environment(monkeypatch, platform, value, is_refused):
    monkeypatch.setattr(selftest, "_run_checks", lambda device: ())
    monkeypatch.setenv("CUBLAS_EMULATE_DOUBLE_PRECISION", value)
    expected = ("CUBLAS_EMULATE_DOUBLE_PRECISION is set",) if is_refused else ()
    assert selftest.faults(types.SimpleNamespace(platform=platform)) == expected


def test_an_exception_is_a_refusal(monkeypatch):
    monkeypatch.setitem(AS_WRITTEN, "xla_option_that_was_removed", True)
    (fault,) = get_faults()
    assert "raised" in fault and "xla_option_that_was_removed" in fault


def test_every_proof_refuses_on_a_faulty_device(monkeypatch):
    monkeypatch.setattr(selftest, "_multiply_matrices", lambda left, right: 1 / 0)
    L1, L0 = (lambda x: x @ x), (lambda x: x.sum() / 100)
    certificate = jbias.certify(L1, L0, np.zeros(2))
    assert not certificate.proved and "ZeroDivisionError" in certificate.reason
    assert "ZeroDivisionError" in jbias.critical_points(L1, L0, -np.ones(2), np.ones(2)).reason
    assert "ZeroDivisionError" in jbias.zone_map(L1, L0, -np.ones(2), np.ones(2)).reason
