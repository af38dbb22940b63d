import os

import pytest
from libraries import OURS
from oracle import Oracle

os.environ["MXNET_LIBRARY_PATH"] = str(OURS)

import mxnet  # noqa: E402

# Given a wrong path, the front end only warns and loads the original.
assert mxnet.base._LIB._name == str(OURS), f"{OURS} was not loaded; run make first"


@pytest.fixture(scope="session")
def original():
    oracle = Oracle()
    yield oracle
    oracle.close()
