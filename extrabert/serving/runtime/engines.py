"""ONNX Runtime and OpenVINO, each as a function from a graph's named inputs to its one output."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from extrabert.errors import importing_extra, require, require_choice

Graph = Callable[[Mapping[str, NDArray[Any]]], NDArray[Any]]

BACKENDS = ("onnx", "openvino")
_PRECISIONS = {"onnx": ("auto", "fp32", "int8"), "openvino": ("auto", "fp32", "bf16", "int8")}
_SHARES_CORES = ContextVar("shares_cores", default=False)


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Graphs that are loaded in this block never spin, because a server's own threads need the same cores."""
    token = _SHARES_CORES.set(True)
    try:
        yield
    finally:
        _SHARES_CORES.reset(token)


def require_supported(backend: str, precision: str, device: object = "auto") -> None:
    require_choice("backend", backend, BACKENDS)
    require_choice(f"precision for the backend {backend!r}:", precision, _PRECISIONS[backend])
    require(str(device) in ("auto", "cpu"), f"The backend {backend!r} runs on the CPU. Leave device= out.")


def load_encoder(path: Path, backend: str, precision: str) -> tuple[Graph, str]:
    """Also returns the precision that "auto" came to."""
    if backend == "openvino":
        return _on_openvino(path, precision)
    return on_onnx_runtime(path), "fp32" if precision == "auto" else precision


def import_onnx_runtime() -> Any:
    # Its wheels report to Microsoft unless they are told not to.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with importing_extra("onnx"):
        import onnxruntime
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def on_onnx_runtime(path: Path, threads: int | None = None) -> Graph:
    onnxruntime = import_onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or _thread_count()
    # A memory plan is kept for each shape of input, and packed batches have thousands.
    options.enable_mem_pattern = False
    # Idle threads spin long enough to catch a next request. By default they may hold their cores for a second.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0" if _SHARES_CORES.get() else "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    outputs = [output.name for output in session.get_outputs()]
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(outputs, {name: inputs[name] for name in names})[0]


@cache
def _openvino_core() -> Any:
    """One for the process. Each core swaps in a signal stack, and dropping several leaves a freed one in place."""
    # Importing OpenVINO reports to Intel. Without its telemetry package, it takes a stub instead.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    with importing_extra("openvino"):
        import openvino
    return openvino.Core()


def _on_openvino(path: Path, precision: str) -> tuple[Graph, str]:
    settings: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": _thread_count()}
    if precision in ("fp32", "bf16"):
        settings["INFERENCE_PRECISION_HINT"] = precision.replace("fp", "f")
    compiled = _openvino_core().compile_model(path, "CPU", settings)
    request, lock = compiled.create_infer_request(), threading.Lock()

    names = [each.any_name for each in compiled.inputs]

    def run(inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        with lock:
            return request.infer({name: inputs[name] for name in names}, share_inputs=True)[0]

    chosen = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return run, "int8" if precision == "int8" else chosen if chosen == "bf16" else chosen.replace("f", "fp")


def _thread_count() -> int:
    """The variable that torch obeys. 0 leaves the choice to the engine."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0
