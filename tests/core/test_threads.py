import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401 (loads the second BLAS library)
import threadpoolctl

import jbias
from jbias._core.threads import one_blas_thread


def get_thread_counts():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_blas_threads():
    def set_limit(limit):
        """The limit is set by a thread that ends, since threadpoolctl ignores other threads while that one lives."""
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(threadpoolctl.threadpool_limits, limit, "blas").result()

    original = max(get_thread_counts())
    set_limit(2)
    yield
    set_limit(original)


def test_overlapping_limits_restore_the_thread_count():
    entered, exited = threading.Event(), threading.Event()

    def exit_last():
        with one_blas_thread(1):
            entered.set()
            exited.wait(60)

    with ThreadPoolExecutor(1) as pool:
        with one_blas_thread(1):
            future = pool.submit(exit_last)
            assert entered.wait(60) and get_thread_counts() == {1}
        exited.set()
        future.result()
    assert get_thread_counts() == {2}


def test_certify_on_four_threads_restores_the_thread_count():
    certify = lambda shift: jbias.certify(lambda t: t**2 / 2, lambda t: -shift * t, 0.0)
    shifts = [1.5, 2.5, 3.5, 4.5]
    with ThreadPoolExecutor(4) as pool:
        assert all(shift in result.gap for shift, result in zip(shifts, pool.map(certify, shifts), strict=True))
    assert get_thread_counts() == {2}
