"""XLA options for the kernels whose rounding errors are counted.

XLA ignores a pass name that it does not know. `_enclosure/selftest.py` therefore checks the effect of these options on
the device, and `tests/gpu` checks it in the code compiled for an H100.
"""

_DISABLED_PASSES = (
    "algsimp",  # turns a division into a multiplication, and regroups chains of operations
    "gpu-algebraic-simplifier",  # the same pass in the GPU back end of JAX 0.12
    "reshape-mover",  # without algsimp to cancel them, adds transposes until the compiler's stack overflows
)
AS_WRITTEN: dict[str, str | bool | int] = {
    "xla_disable_hlo_passes": ",".join(_DISABLED_PASSES),
    # These are XLA's defaults. Stating them overrides XLA_FLAGS.
    "xla_cpu_enable_fast_math": False,
    "xla_cpu_enable_fast_min_max": False,
    "xla_gpu_enable_fast_min_max": False,
    # YNNPACK would take over arithmetic on large arrays only, so the self-test would not see its own graph optimiser.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Matrix products go to cuBLAS, which the self-test exercises, and not to kernels generated for each shape.
    "xla_gpu_enable_triton_gemm": False,
    # Autotuning selects kernels by timing, so the last bits of a bound would differ between processes.
    "xla_gpu_autotune_level": 0,
}
