"""The profiler's trace and summary."""

import json
import os
import subprocess
import sys
import time

import mxnet as mx
import pytest
from libraries import OURS, environment
from mxnet import profiler


def start(path, **settings):
    usual = {"filename": str(path), "aggregate_stats": True, "continuous_dump": False, "profile_api": False}
    profiler.set_config(**{**usual, **settings})
    profiler.dumps(reset=True)
    profiler.set_state("run")


def summary(**options):
    mx.nd.waitall()
    return json.loads(profiler.dumps(format="json", **options))


def events(path, phases="BEbeCi"):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] in phases]


def names(path, phases="B"):
    return [event["name"] for event in events(path, phases)]


@pytest.fixture
def trace(tmp_path):
    yield tmp_path / "trace.json"
    profiler.set_config(filename="")
    profiler.set_state("run")
    profiler.set_state("stop")
    profiler.dump()


def record_own_objects(path):
    start(path)
    domain = profiler.Domain("domain")
    for span in [domain.new_task("task"), domain.new_frame("frame"), profiler.Event("event")] * 2:
        span.start()
        span.stop()
    counter = domain.new_counter("counter", 5000)
    counter += 2000
    mx.nd.sqrt(mx.nd.ones(4) + 1 + 1)
    times = summary()["Time"]
    profiler.set_state("stop")
    rows = {name: times[category][name] for category in ["domain", "domain,frame", "event"] for name in times[category]}
    rows.update({name: times["operator"][name] for name in ["sqrt", "_plus_scalar"]})
    counts = {name: (row["Count"], list(row)) for name, row in rows.items()}
    headings = {line for line in profiler.dumps().splitlines() if line.startswith(("Name", "---", "===", "Profile"))}
    return counts, [rows["counter"][key] for key in ["Total", "Min", "Max"]], headings


def test_the_summary_is_the_originals(original, trace):
    assert record_own_objects(trace) == original(record_own_objects, str(trace.with_name("theirs")))
    assert summary()["Time"]["domain"]["counter"]["Avg"] == 6


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("key", ["total", "avg", "min", "max", "count"])
def test_sorting(trace, key, ascending):
    start(trace)
    domain = profiler.Domain("domain")
    for name, values in {"a": [9, 1, 2], "b": [4], "c": [3, 8]}.items():
        counter = domain.new_counter(name)
        for value in values:
            counter.set_value(value * 1000)
    expected = {"total": "abc", "avg": "abc", "min": "acb", "max": "bca", "count": "bca"}[key]
    got = "".join(summary(sort_by=key, ascending=ascending)["Time"]["domain"])
    assert got == (expected if ascending else expected[::-1])


def bound_network():
    dense = mx.sym.FullyConnected(mx.sym.sin(mx.sym.exp(mx.sym.var("x")), name="wave"), num_hidden=4, name="dense")
    return mx.sym.softmax(dense, name="soft").simple_bind(mx.cpu(), x=(2, 3))


def test_a_plans_steps_are_named_after_their_layers(trace):
    executor = bound_network()
    start(trace, profile_imperative=False)
    executor.forward()
    mx.nd.sqrt(executor.outputs[0])
    times = summary()["Time"]
    assert set(times["operator"]) == {"sin", "FullyConnected", "softmax"}
    assert times["layer"]["wave (sin)"]["Count"] == 1 and "wave (_elementwise)" in names(trace)
    assert {event["args"]["layer"] for event in events(trace, "B")} == {"dense", "wave", "soft"}


@pytest.mark.parametrize("is_hybridized", [False, True])
def test_totals_by_operator_keep_forward_and_backward_apart(trace, is_hybridized):
    net = mx.gluon.nn.HybridSequential()
    net.add(*[mx.gluon.nn.Dense(3, "tanh", in_units=3, prefix=f"{'long_' * 10}{index}_") for index in range(2)])
    net.initialize()
    net.hybridize(is_hybridized)
    x = mx.nd.ones((2, 3))
    start(trace)
    with mx.autograd.record():
        y = net(x)
    y.backward(x)
    operators = summary()["Time"]["operator"]
    assert {"FullyConnected", "_backward_FullyConnected", "Activation", "_backward_Activation"} <= set(operators)
    assert operators["FullyConnected"]["Count"] == operators["_backward_Activation"]["Count"] == 2
    for table in profiler.dumps().split("=================\n")[1:]:
        assert len({len(line) for line in table.split("\n\n")[0].splitlines()}) == 1


def test_only_what_is_asked_for_is_recorded(trace):
    executor, x = bound_network(), mx.nd.ones(3)
    start(trace, profile_symbolic=False, profile_memory=False)
    executor.forward()
    profiler.pause()
    mx.nd.exp(x)
    profiler.resume()
    mx.nd.sin(x)
    profiler.set_state("stop")
    mx.nd.cos(x)
    assert summary()["Memory"] == {} and names(trace) == ["sin"]


def test_calls_of_the_c_api_are_recorded(trace):
    start(trace, profile_api=True)
    mx.nd.ones(1).asnumpy()
    calls = summary()["Time"]["MXNET_C_API"]
    assert calls["MXImperativeInvokeEx"]["Count"] == calls["MXNDArraySyncCopyToCPU"]["Count"] == 1
    assert not any("Profile" in name for name in calls)


def test_memory_rises_and_falls(trace):
    start(trace)
    mx.nd.ones(1000, mx.cpu(7)).wait_to_read()
    assert summary()["Memory"]["Device Storage"]["Memory: cpu/7"] == {"Count": 2, "Min": 0, "Max": 4, "Avg": 2}


def test_the_trace_is_json_after_every_dump_whatever_the_names(trace):
    start(trace)
    awkward = 'a "b"\\\n' + "c" * 200
    for count in range(3):
        profiler.dump(finished=False)
        assert names(trace, "i") == [awkward] * count
        profiler.Domain(awkward).new_marker(awkward).mark("global")
    profiler.dump()
    mx.nd.ones(1)
    profiler.dump()
    assert names(trace, "Bi") == [awkward] * 3


def test_continuous_dumps_need_no_call(trace):
    start(trace, continuous_dump=True, dump_period=0.01)
    mx.nd.ones(1)
    deadline = time.monotonic() + 30
    while "_ones" not in trace.read_text() if trace.exists() else True:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_events_do_not_pile_up_in_memory(trace):
    start(trace)
    counter = profiler.Domain("domain").new_counter("c" * 1000)
    for _ in range(5000):
        counter += 1
    assert 2500 < len(names(trace, "C")) < 5000


def test_a_forked_child_leaves_the_trace_alone(trace):
    start(trace)
    profiler.dump(finished=False)
    child = os.fork()
    if child == 0:
        try:
            mx.nd.ones(1)
            profiler.dump()
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    mx.nd.zeros(1)
    profiler.dump()
    assert names(trace) == ["_zeros"]


def test_autostart_writes_a_trace_at_exit(tmp_path):
    variables = environment(OURS, MXNET_PROFILER_AUTOSTART="1", MXNET_PROFILER_MODE="1")
    subprocess.run([sys.executable, "-c", "import mxnet; mxnet.nd.ones(1)"], env=variables, cwd=tmp_path, check=True)
    assert [name for name in names(tmp_path / "profile.json") if not name.startswith(("MX", "NN"))] == ["_ones"]


def test_a_file_that_cannot_be_written_fails_the_dump(trace):
    start(trace / "missing" / "trace.json")
    with pytest.raises(mx.MXNetError, match="cannot write .*missing"):
        profiler.dump()
