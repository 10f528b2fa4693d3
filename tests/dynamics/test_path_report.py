import jax
import numpy as np
import pytest

import jbias

L1, L0 = lambda x: x**2 / 2, lambda x: -x
L = lambda x: L1(x) + L0(x)


def test_shares_by_time_and_length_leave_out_what_was_not_reached():
    # x = 1 + (start - 1) exp(-t). The majority-adverse zone is [0, 1], and the minority-adverse one is x >= 1.
    ts, starts = np.linspace(0, 6, 601), np.array([-1.0, 3.0, np.nan])
    paths = jbias.gradient_descent(L, starts, 1e-3, range(0, 6001, 10), batch_ndim=1, until=lambda x: abs(x - 1) - 0.02)
    report = jax.jit(lambda paths: jbias.path_report(L1, L0, paths))(paths)
    np.testing.assert_allclose(report.majority_adverse.by_time, [1 - np.log(2) / np.log(100), 0, np.nan], atol=1e-3)
    np.testing.assert_allclose(report.majority_adverse.by_length, [0.98 / 1.98, 0, np.nan], atol=1e-3)
    np.testing.assert_allclose(report.minority_adverse.by_time, [0, 1, np.nan])
    expected = np.where(paths.reached[0], 2 * np.exp(-ts) - 1, np.nan)
    np.testing.assert_allclose(report.minority_loss[0], expected, atol=1e-3)
    assert not (report.zones.majority_adverse | report.zones.minority_adverse)[~paths.reached].any()
    assert "of the length" in str(report) and report.to_dict()["majority_adverse"]["by_time"][2] is None


def test_a_result_without_a_curve_is_an_error():
    with pytest.raises(TypeError, match="path"):
        jbias.path_report(L1, L0, np.zeros(3))
