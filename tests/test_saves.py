"""What a save leaves for handles, links and readers, also when the disk fills, a call is missing or a kill comes."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import pytest
from libraries import OURS, ROOT

OLD, NEW = mx.sym.var("old" * 100), mx.sym.var("new" * 9000)
SAVE = """
import ctypes, sys
library, symbol = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
library.MXGetLastError.restype = ctypes.c_char_p
library.MXSymbolCreateVariable(b"new" * 9000, ctypes.byref(symbol))
if library.MXSymbolSaveToFile(symbol, sys.argv[2].encode()):
    print(library.MXGetLastError().decode())
"""


def save_records(path, number):
    writer = mx.recordio.MXRecordIO(path, "w")
    writer.write(b"record" * number)
    writer.close()


def save_profile(path, number):
    mx.profiler.set_config(filename=path)
    mx.profiler.set_state("run")
    mx.profiler.Domain("saves").new_marker("marker" * number).mark()
    mx.profiler.dump()


WRITERS = {
    "params": lambda path, number: mx.nd.save(path, mx.nd.ones(number)),
    "symbol": lambda path, number: mx.sym.var("x" * number).save(path),
    "records": save_records,
    "profile": save_profile,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_handles_and_hard_links_see_every_save(tmp_path, writer):
    seen = set()
    with tempfile.NamedTemporaryFile(dir=tmp_path, buffering=0) as handle:
        os.link(handle.name, tmp_path / "link")
        fcntl.flock(handle, fcntl.LOCK_EX)
        for number in [100, 5000, 1]:
            WRITERS[writer](handle.name, number)
            handle.seek(0)
            with open(handle.name, "rb") as named:
                contents = named.read()
            assert contents == handle.read() == (tmp_path / "link").read_bytes()
            seen.add(len(contents))
    assert len(seen) == 3 and os.listdir(tmp_path) == ["link"]


def test_a_file_without_a_name_is_saved_through_its_descriptor():
    with tempfile.TemporaryFile() as handle:
        for symbol in [NEW, OLD]:
            symbol.save(f"/dev/fd/{handle.fileno()}")
        assert handle.read().decode() == OLD.tojson()


def test_saves_at_once_never_mix_for_a_reader(tmp_path):
    path = str(tmp_path / "shared")
    mx.nd.save(path, mx.nd.zeros(1))

    def save_and_load(number):
        for _ in range(15):
            mx.nd.save(path, mx.nd.full(50_000 + number, number))
            values = mx.nd.load(path)[0].asnumpy()
            assert (values == len(values) - 50_000).all()

    with open(path, "rb") as handle, ThreadPoolExecutor(3) as pool:
        list(pool.map(save_and_load, range(3)))
        assert handle.read() == (tmp_path / "shared").read_bytes()
    assert os.listdir(tmp_path) == ["shared"]


@pytest.fixture(scope="module")
def faulty_disk(tmp_path_factory):
    library = tmp_path_factory.mktemp("disk") / "faulty_disk.so"
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, ROOT / "tests/faulty_disk.c", "-o", library], check=True)
    return library


@pytest.fixture
def target(tmp_path):
    OLD.save(str(tmp_path / "target"))
    return tmp_path / "target"


@pytest.fixture
def save_new(faulty_disk, target):
    """Saves NEW in a process with the faults that faulty_disk.c lists."""

    def save(**faults):
        variables = {**os.environ, "LD_PRELOAD": str(faulty_disk), "TARGET": str(target), **faults}
        return subprocess.run([sys.executable, "-c", SAVE, OURS, target], env=variables, capture_output=True, text=True)

    return save


@pytest.mark.parametrize("lacking", ["rename", "link", "chmod", "sync", "lock", "rename link chmod sync lock seek"])
def test_a_save_needs_none_of_these_calls(save_new, target, lacking):
    with target.open() as handle:
        assert save_new(LACKING=lacking).stdout == ""
        assert handle.read() == target.read_text() == NEW.tojson()
    target.unlink()
    assert save_new(LACKING=lacking).stdout == ""
    assert target.read_text() == NEW.tojson() and os.listdir(target.parent) == ["target"]


@pytest.mark.parametrize("lacking", ["", "rename"])
def test_a_file_that_cannot_grow_stays_as_it_was(save_new, target, lacking):
    with target.open() as handle:
        assert "No space" in save_new(LACKING=lacking, FAULT="full").stdout
        assert handle.read() == target.read_text() == OLD.tojson()
    assert os.listdir(target.parent) == ["target"]


# A little is left for the lock file.
ROOM_FOR_BOTH = len(OLD.tojson()) + len(NEW.tojson()) + 200


@pytest.mark.parametrize("lacking", ["", "rename", "lock"])
@pytest.mark.parametrize(("room", "expected"), [(ROOM_FOR_BOTH, NEW), (ROOM_FOR_BOTH - 300, OLD)], ids=["fits", "full"])
def test_a_save_needs_room_for_the_old_and_the_new_bytes(save_new, target, lacking, room, expected):
    with target.open() as handle:
        said = save_new(LACKING=lacking, ROOM=str(room)).stdout
        assert said == "" if expected is NEW else "No space" in said
        assert handle.read() == target.read_text() == expected.tojson()
    assert os.listdir(target.parent) == ["target"]


@pytest.mark.parametrize("next_name", ["target", "other"])
@pytest.mark.parametrize(
    ("faults", "expected"),
    [({"KILL": "draft"}, OLD), ({"FAULT": "kill"}, NEW), ({"KILL": "rewrite", "ROOM": str(ROOM_FOR_BOTH)}, OLD)],
    ids=["draft", "overwrite", "rewrite"],
)
def test_the_next_save_removes_what_a_killed_one_has_left(save_new, target, faults, expected, next_name):
    assert save_new(**faults).returncode == -signal.SIGKILL
    assert target.read_text() == expected.tojson() and list(target.parent.glob(".mxide-*.tmp"))
    OLD.save(str(target.with_name(next_name)))
    assert set(os.listdir(target.parent)) == {"target", next_name}


def test_a_killed_saves_draft_does_not_take_the_next_ones_room(save_new, target):
    save_new(KILL="draft")
    assert save_new(ROOM=str(ROOM_FOR_BOTH)).stdout == ""


def test_a_save_leaves_the_draft_of_one_that_is_running(tmp_path):
    draft = tmp_path / ".mxide-abc.tmp"
    draft.touch()
    with open(tmp_path / ".mxide-0.lock", "w") as lock:
        print(draft.name, "kept", sep="\n", file=lock, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        OLD.save(str(tmp_path / "kept"))
        assert draft.exists()
    OLD.save(str(tmp_path / "other"))
    assert set(os.listdir(tmp_path)) == {"kept", "other"}


@pytest.mark.parametrize("fault", ["kill", "error"])
def test_the_name_has_a_whole_file_while_the_old_one_is_overwritten(save_new, target, fault):
    outcome = save_new(FAULT=fault)
    assert outcome.returncode == -signal.SIGKILL if fault == "kill" else "handles are damaged" in outcome.stdout
    assert target.read_text() == NEW.tojson()


@pytest.mark.parametrize("fault", ["kill", "error"])
def test_without_renaming_a_torn_file_says_so_and_the_draft_stays(save_new, target, fault):
    outcome = save_new(LACKING="rename", FAULT=fault)
    [draft] = target.parent.glob(".mxide-*.tmp")
    assert draft.read_text() == NEW.tojson() and (fault == "kill" or draft.name in outcome.stdout)
    with pytest.raises(mx.MXNetError, match="a save that was cut short"):
        mx.sym.load(str(target))
    # It is the only whole copy, until a save to that name succeeds.
    OLD.save(str(target.with_name("other")))
    assert "No space" in save_new(ROOM="0").stdout and draft.exists()
    OLD.save(str(target))
    assert set(os.listdir(target.parent)) == {"target", "other"}


def test_a_full_disk_leaves_the_profile_complete(tmp_path):
    script = """
import resource, sys, mxnet as mx
mx.profiler.set_config(filename=sys.argv[1], continuous_dump=True, dump_period=1000)
mx.profiler.set_state("run")
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
for name in ["first", "long" * 1000]:
    mx.profiler.Domain("saves").new_marker(name).mark()
    mx.profiler.dump(finished=False)
"""
    outcome = subprocess.run([sys.executable, "-c", script, tmp_path / "trace"], capture_output=True, text=True)
    assert "too large" in outcome.stderr
    assert "first" in [event["name"] for event in json.loads((tmp_path / "trace").read_text())["traceEvents"]]
