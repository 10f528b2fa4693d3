"""Timings of jbias beside its alternatives. Run `python -m benchmarks` on an idle machine."""
