"""Say where in the user's source code an operation comes from, and which library function the user called there."""

import linecache
import os
import sysconfig
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from jbias._core.compat import JAX_DIRECTORY

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARY_DIRECTORIES = (os.path.dirname(os.path.dirname(JAX_DIRECTORY)), sysconfig.get_path("stdlib"))
_WRAPPERS = {"cache_miss", "reraise_with_filtered_traceback", "op", "deferring_binary_op", "meth", "wrapper", "bind"}


class Source(NamedTuple):
    function: str | None  # of a library, as the user called it
    location: str


def find_source(call_stack: Sequence[Any]) -> Source:
    """`call_stack` holds a jaxpr equation, after the calls and loops that contain it."""
    # JAX shares the trace of a library function among its calls, so the frames inside it may be those of another call.
    depth = next((index for index, eqn in enumerate(call_stack) if is_library_call(eqn)), len(call_stack) - 1)
    frames: list[Any] = []
    for eqn in reversed(call_stack[: depth + 1]):
        frames += eqn.source_info.traceback.frames if eqn.source_info.traceback else []
    entry = next((i for i, frame in enumerate(frames) if frame.function_name == "call_with_leaves"), len(frames))
    frames = [frame for frame in frames[:entry] if not frame.file_name.startswith(_PACKAGE_DIRECTORY)]
    for excluded in (_LIBRARY_DIRECTORIES, JAX_DIRECTORY):  # the user's own code may be installed too
        for index, frame in enumerate(frames):
            if not frame.file_name.startswith(excluded):
                return Source(_get_called_name(frames[:index], call_stack[depth]), _format_frame(frame))
    return Source(_get_called_name(frames, call_stack[depth]) if call_stack else None, "a function of JAX's")


def is_library_call(eqn: Any) -> bool:
    body = eqn.params.get("jaxpr") if eqn.primitive.name == "jit" else eqn.params.get("call_jaxpr")
    return body is not None and JAX_DIRECTORY in (body.debug_info.func_src_info or "")


def _get_called_name(frames: Sequence[Any], eqn: Any) -> str | None:
    """Return the outermost public function among `frames`, or else the name of the compiled function `eqn` calls."""
    is_dispatch = lambda frame: os.path.basename(frame.file_name) in ("pjit.py", "core.py", "partial_eval.py")
    for frame in reversed(frames):
        name = frame.function_name.rpartition(".")[2]
        if is_dispatch(frame) or name == "__call__":
            break
        if not name.startswith(("_", "<")) and name not in _WRAPPERS:
            return name
    body = eqn.params.get("call_jaxpr")
    name = eqn.params.get("name") or (body and body.debug_info.func_name)
    return name.lstrip("_") if name else None


def _format_frame(frame: Any) -> str:
    function = frame.function_name.rpartition(".")[2]
    location = f"{os.path.basename(frame.file_name)}, line {frame.line_num}, in {function}"
    text = textwrap.shorten(linecache.getline(frame.file_name, frame.line_num), 120, placeholder=" ...")
    return f"{location}: `{text}`" if text else location
