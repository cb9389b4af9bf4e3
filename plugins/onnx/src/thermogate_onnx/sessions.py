"""Opening a graph in ONNX Runtime."""

from pathlib import Path
from typing import Any

import onnxruntime as ort


def open_session(file: Path, threads: int, *, pooled: bool) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # The graphs are written fused already.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = pooled
    # These would keep each buffer until a call ends, in case a later node has use for it.
    options.enable_mem_pattern = options.enable_mem_reuse = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(file, options, providers=["CPUExecutionProvider"])
