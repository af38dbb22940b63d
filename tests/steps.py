"""What the profiler shows of how a graph runs."""

import json
import tempfile
from pathlib import Path

import mxnet as mx


def steps_of(run):
    """The names of the steps of a call that has been made before."""
    run()
    mx.nd.waitall()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        mx.profiler.set_config(filename=str(path), continuous_dump=False, profile_api=False, profile_memory=False)
        mx.profiler.set_state("run")
        run()
        mx.nd.waitall()
        mx.profiler.set_state("stop")
        mx.profiler.dump()
        events = json.loads(path.read_text())["traceEvents"]
        mx.profiler.set_config(filename="")
    return [event["name"] for event in events if event["ph"] == "B"]
