"""peaks.py SEED: runs a program at a size where memory shows, and prints its steps and what it adds to the peak."""

import json
import re
import signal
import sys
from pathlib import Path

import machine
from mxnet import nd

# A matrix is 4 MB.
SIDE = 1024
PATIENCE_SECONDS = 120


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    seed = int(sys.argv[1])
    signal.alarm(PATIENCE_SECONDS)
    # Those copies would count against the original, and no value is compared here.
    machine.ADDS_APART = False
    # The same program in small pays for what is loaded or started once.
    machine.run(seed, is_watched=False)
    nd.waitall()
    before = megabytes("VmRSS")
    trace = machine.run(seed, SIDE, is_watched=False)
    steps = [step + " (refused)" * bool(outcome) for step, outcome in trace]
    print(json.dumps({"steps": steps, "megabytes": megabytes("VmHWM") - before}))
