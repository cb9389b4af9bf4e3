"""The example's ladder of two timm classifiers, for the tests and the benchmark.

PyPI's torchvision is built for CUDA, and fails to import beside PyTorch's CPU build, which would
break transformers too. So it is installed with timm in a folder of its own, and the two operators
that importing it needs are declared above the example's code. No classifier calls them.
"""

import shutil
import sys
from pathlib import Path

PACKAGES = Path(sys.prefix, "timm")
INSTALL = f"pip install --no-deps -c constraints.txt --target {PACKAGES} timm torchvision"
EXAMPLE = Path(__file__).parents[1] / "examples/function"
PRELUDE = f"""
import sys, torch
sys.path.append({str(PACKAGES)!r})
if torch.version.cuda is None and sys.platform == "linux":
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{{name}}", "(Tensor a, Tensor b, float c) -> Tensor")
"""


def is_installed():
    return (PACKAGES / "timm").is_dir()


def copy_example(folder):
    """Returns the path of its task file."""
    Path(folder, "classify.py").write_text(PRELUDE + (EXAMPLE / "classify.py").read_text())
    return Path(shutil.copy(EXAMPLE / "task.toml", folder))
