"""Calls every operator on both libraries in random ways, and prints where they differ in a way that is not known.

build/venv/bin/python tests/differential/search.py --count 200
build/venv/bin/python tests/differential/search.py --operators '^take$' --first 17 --count 1 --verbose
"""

import argparse
import contextlib
import re
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path += [str(TESTS), str(TESTS / "operators")]

from calls import OF_ANY_CALL, OF_INPUTS, Calls  # noqa: E402
from isolation import Library  # noqa: E402
from judging import GRAPH_ASPECTS, differences  # noqa: E402
from known_differences import is_known  # noqa: E402
from libraries import ORIGINAL, OURS  # noqa: E402


@contextlib.contextmanager
def both_libraries():
    # The original's threaded engine does not outlive an error in a kernel reliably, and its stack traces are slow.
    variables = {"MXNET_ENGINE_TYPE": "NaiveEngine", "DMLC_LOG_STACK_TRACE_DEPTH": "0"}
    with contextlib.closing(Library(ORIGINAL, **variables)) as original:
        with contextlib.closing(Library(OURS)) as ours:
            yield original, ours


def search(libraries, calls):
    """Yields the first difference of each call that has any."""
    for call in calls:
        # The aspects of graphs vary little from call to call, so each call takes a few in turn.
        aspects = ["gradient", *GRAPH_ASPECTS[call.seed % 4 :: 4]]
        yield from differences(*libraries, call, aspects, is_known)[:1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--operators", default="", help="a pattern for their names")
    parser.add_argument("--first", type=int, default=0, help="the number of each operator's first call")
    parser.add_argument("--count", type=int, default=100, help="the calls for each operator")
    parser.add_argument("--change", choices=[*OF_INPUTS, *OF_ANY_CALL], help="a change to make in every call")
    parser.add_argument("--verbose", action="store_true", help="print the inputs and both results")
    options = parser.parse_args()
    count = 0
    with both_libraries() as libraries:
        calls = Calls(libraries[0].registry)
        operators = sorted(filter(re.compile(options.operators).search, calls.cases))
        numbers = range(options.first, options.first + options.count)
        drawn = (calls.draw(operator, number, options.change) for operator in operators for number in numbers)
        for difference in search(libraries, drawn):
            count += 1
            print(difference, flush=True)
            if options.verbose:
                results = [library.observe_afresh(difference.call, difference.aspect) for library in libraries]
                print("inputs:", difference.call.arrays, "original:", results[0], "mxide:", results[1], sep="\n")
    print(f"{count} differences")
    return int(count > 0)


if __name__ == "__main__":
    sys.exit(main())
