"""Runs functions on the original library, in a process of its own: two libraries of one name cannot share one."""

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
import traceback

from libraries import ORIGINAL, environment

ATTEMPTS = 4
CRASHED = "it crashed"


class OriginalFailed(Exception):
    pass


class Oracle:
    def __init__(self, library=ORIGINAL):
        self.library = library
        self.process = None

    def __call__(self, function, *arguments):
        """Calls a module-level function there. Arguments and the result must pickle."""
        # The original's threads have races, so a crash need not happen again.
        for _ in range(ATTEMPTS):
            succeeded, result = self.attempt(function, arguments)
            if succeeded:
                return result
            self.close()
            if result != CRASHED:
                break
        raise OriginalFailed(result)

    def attempt(self, function, arguments):
        if self.process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen([sys.executable, __file__], env=environment(self.library), **pipes)
        pickle.dump((function.__module__, function.__name__, arguments), self.process.stdin)
        self.process.stdin.flush()
        try:
            return pickle.load(self.process.stdout)
        except EOFError:
            return False, CRASHED

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None


def serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import mxnet

    assert mxnet.base._LIB._name == os.environ["MXNET_LIBRARY_PATH"]
    while sys.stdin.buffer.peek(1):
        module, name, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = True, getattr(importlib.import_module(module), name)(*arguments)
        except Exception:
            reply = False, traceback.format_exc()
        # An error that one call left behind would surface in another test's wait.
        with contextlib.suppress(mxnet.MXNetError):
            mxnet.nd.waitall()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
