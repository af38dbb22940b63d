"""`make sweep` leaves nothing out."""

import json
import sys

from libraries import OURS, ROOT
from programs import run
from running import registry
from test_io import iterator_texts


def test_every_operator_and_iterator_is_timed_or_has_a_reason():
    printed = run(sys.executable, ROOT / "benches/sweep.py", "--plan", MXNET_LIBRARY_PATH=OURS)
    plan = json.loads(printed.splitlines()[-1])
    timed = {name for family, name, *_ in plan["rows"] if family.startswith(("special", "cases/"))}
    registered = {entry[0] for entry in registry().values()} | {entry[0].decode() for entry in iterator_texts()}
    assert registered - timed == set(plan["untimed"])
    assert timed <= registered and plan["missing"] == []
