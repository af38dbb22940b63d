"""A pytest plug-in by which processes share tests: whoever makes a test's file in KIT_CLAIMS runs it.

The file holds the test's name, and then its outcome. So a test that has none is where its process died.
"""

import json
import os
from pathlib import Path

CLAIMS = Path(os.environ["KIT_CLAIMS"])
reports = []


def pytest_runtest_logreport(report):
    reports.append(report)


def gpu_works():
    import mxnet as mx

    try:
        return mx.nd.ones(1, mx.gpu()).asscalar() == 1
    except mx.MXNetError:
        return False


def run(item):
    reports.clear()
    item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
    worst = next((report for report in reports if not report.passed), reports[-1])
    return {"outcome": worst.outcome, "details": worst.longreprtext, "properties": dict(item.user_properties)}


def pytest_runtestloop(session):
    if session.testsfailed:
        raise session.Interrupted("the tests could not be collected")
    (CLAIMS / "total").write_text(str(len(session.items)))
    for index, item in enumerate(session.items):
        try:
            claim = open(CLAIMS / f"{index}.json", "x")
        except FileExistsError:
            continue
        with claim:
            print(json.dumps({"name": item.nodeid}), file=claim, flush=True)
            result = run(item)
            print(json.dumps(result), file=claim)
        # After a kernel's fault, every call in this process would fail. Another takes over.
        if result["outcome"] == "failed" and not gpu_works():
            break
    return True
