"""Opening a graph in ONNX Runtime."""

import functools
from pathlib import Path
from typing import Any

import onnxruntime as ort

_GROW_BY_WHAT_IS_ASKED = 1


def open_session(file: Path, threads: int, *, pooled: bool) -> Any:
    """`pooled` sessions keep their freed buffers, in one pool that they all share."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # The graphs are written fused already.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = pooled
    if pooled:
        _register_pool()
        options.add_session_config_entry("session.use_env_allocators", "1")
    # This would plan one large buffer for a whole call, and keep it until the call ends.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def shrinking_pool() -> Any:
    """Options for a run, after which the pool gives back the buffers that aren't in use."""
    options = ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    return options


@functools.cache
def _register_pool() -> None:
    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
    settings = ort.OrtArenaCfg({"arena_extend_strategy": _GROW_BY_WHAT_IS_ASKED})
    ort.create_and_register_allocator(memory, settings)
