"""`python -m thermogate_cpufreq [ROOT]` restores any clock cap left by a killed process."""

import sys
from pathlib import Path

from thermogate_cpufreq.ledger import Ledger

try:
    Ledger(Path(sys.argv[1] if len(sys.argv) > 1 else "/")).apply()
except OSError as error:
    sys.exit(f"the CPU clock cap can't be restored: {error}")
