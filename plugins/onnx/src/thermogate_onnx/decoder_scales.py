"""Which int8 scales the decoder gets on this processor."""

import re
from pathlib import Path
from typing import Literal

Scales = Literal["block", "row"]
"""A scale for each block of 64 values, or one for each row. Blocks lose less to rounding."""


def fastest_scales(cpuinfo: Path = Path("/proc/cpuinfo")) -> Scales:
    """ONNX Runtime's kernel for blocks needs AVX2 on x86, and dot-product instructions on Arm.

    Without them it expands every weight to float32 for every token, which is 30 times slower.
    """
    if not cpuinfo.exists():  # A Mac or a Windows PC. Only very old ones lack the instructions.
        return "block"
    return "block" if re.search(rb"\b(avx2|asimddp)\b", cpuinfo.read_bytes()) else "row"
