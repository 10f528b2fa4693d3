"""Print the default device and the result of its arithmetic self-test. The exit code is 1 if a check failed."""

import sys
import time

import jax

from benchmarks.timing import describe_device
from jbias._enclosure.selftest import faults

if __name__ == "__main__":
    device, start = jax.devices()[0], time.perf_counter()
    failed_checks = faults(device)
    print(f"{describe_device()} The self-test took {time.perf_counter() - start:.2f} s.")
    sys.exit(bool(failed_checks))
