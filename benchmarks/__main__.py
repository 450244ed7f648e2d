"""Times the cases of one module: python -m benchmarks DATA MODULE [TEXT]."""

import importlib
import sys
from pathlib import Path

from benchmarks.harness import CASES, measure

importlib.import_module(f"benchmarks.cases.{sys.argv[2]}")
for name, case in CASES.items():
    if "".join(sys.argv[3:]) in name:
        for row in measure(case, Path(sys.argv[1])):
            print(name, row, f"{row.get('peer', 0) / row['run']:.1f}x", flush=True)
