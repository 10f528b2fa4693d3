"""Record the programs that JAX compiles, and compile them again for an H100 that need not be present."""

import contextlib
import functools
import re
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax._src.interpreters import pxla
from jax.experimental import topologies
from jax.extend.core import jaxpr_as_fun

KIB = 1024
_NAME, _CUDA_VERSION, _CUDNN_VERSION = "NVIDIA H100 80GB HBM3", "13.0.0", (9, 10, 0)
# Fields of XLA's GpuDeviceInfoProto for the SXM5 card. XLA calls a streaming multiprocessor a core.
_DEVICE_INFO = {
    "name": f'"{_NAME}"',
    "cuda_compute_capability": "{major: 9, feature_extension: ACCELERATED_FEATURES}",  # sm_90a
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 81_008 * KIB**2,
    "memory_bandwidth": 3_352 * 10**9,
    "l2_cache_size": 50 * KIB**2,
    "shared_memory_per_core": 228 * KIB,
    "shared_memory_per_block": 48 * KIB,
    "shared_memory_per_block_optin": 227 * KIB,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "threads_per_block_limit": 1024,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("core", "block")},
    **{f"thread_dim_limit_{axis}": limit for axis, limit in zip("xyz", (1024, 1024, 64), strict=True)},
    **{f"block_dim_limit_{axis}": 2**bits - 1 for axis, bits in zip("xyz", (31, 16, 16), strict=True)},
    **{f"{part}_version": f'"{_CUDA_VERSION}"' for part in ("driver", "runtime", "compile_time_toolkit")},
    "dnn_version": '"{}.{}.{}"'.format(*_CUDNN_VERSION),
    "cub_version": '"3.1.2"',
}


class Kernel(NamedTuple):
    name: str
    jaxpr: Any
    compiler_options: dict[str, Any]
    is_x64_enabled: bool

    @property
    def counts_rounding(self):
        return "algsimp" in self.compiler_options.get("xla_disable_hlo_passes", "")


@functools.cache
def get_device():
    """Return a compile-only device. It needs JAX's CUDA plugin and ptxas, but no driver."""
    jax.devices()  # loads the plugins
    fields = {
        "platform_name": '"CUDA"',
        "device_description_str": f'"{_NAME}"',
        "dnn_version_info": "{{major: {}, minor: {}, patch: {}}}".format(*_CUDNN_VERSION),
        "gpu_device_info": f"{{{_format_fields(_DEVICE_INFO)}}}",
    }
    return topologies.get_topology_desc("h100", "cuda", target_config=_format_fields(fields), topology="1x1x1").devices[
        0
    ]


def _format_fields(fields):
    return "\n".join(f"{name}: {value}" for name, value in fields.items())


@contextlib.contextmanager
def record_kernels():
    """Yield a list that receives every program lowered in any thread: jitted, ahead of time, or one eager operation."""
    kernels, lower = [], pxla.lower_sharding_computation

    def record_and_lower(jaxpr, api_name, name, *arguments, **options):
        kernels.append(Kernel(name, jaxpr, dict(options["compiler_options_kvs"]), jax.config.jax_enable_x64))
        return lower(jaxpr, api_name, name, *arguments, **options)

    with mock.patch.object(pxla, "lower_sharding_computation", record_and_lower):
        yield kernels


def compile_kernel(kernel):
    """Return the optimised HLO of `kernel` on an H100."""
    sharding = jax.NamedSharding(jax.sharding.Mesh([get_device()], ("batch",)), jax.P())
    options = kernel.compiler_options | {"xla_gpu_autotune_level": 0}  # autotuning needs the card
    with jax.enable_x64(kernel.is_x64_enabled):
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in kernel.jaxpr.in_avals]
        # Exporting detaches the sharding constraints in the jaxpr from the CPU device that they name.
        exported = jax.export.export(jax.jit(jaxpr_as_fun(kernel.jaxpr)), platforms=["cuda"])(*shapes)
        function = jax.jit(exported.call, in_shardings=sharding, out_shardings=sharding, compiler_options=options)
        return function.lower(*shapes).compile().as_text()


def find_convolutions(hlo):
    """Return the convolutions in optimised HLO: calls to cuDNN, its fusions, and XLA's own instruction."""
    return re.findall(r"__cudnn\$\w+|\bconvolution\(", hlo)
