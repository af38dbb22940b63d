"""Compares many seeded programs with the original: search_programs.py [--first SEED] [--count N] [--verbose]"""

import argparse
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

from libraries import OURS  # noqa: E402
from oracle import Oracle  # noqa: E402

os.environ["MXNET_LIBRARY_PATH"] = str(OURS)

import comparison  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--count", type=int, default=1000)
parser.add_argument("--verbose", action="store_true", help="print the steps of each program that differs")
options = parser.parse_args()

original = Oracle()
found = 0
for seed, steps, difference in comparison.differences(original, range(options.first, options.first + options.count)):
    found += 1
    print(f"{seed}: {steps[-1]}: {difference}", *(steps if options.verbose else []), sep="\n    ", flush=True)
original.close()
print(f"{found} of {options.count} programs differ")
sys.exit(bool(found))
