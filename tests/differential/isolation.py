"""Runs calls on one library, in processes that may crash, hang or spoil their memory.

A server imports the library once, and forks a worker whenever the last one has ended.
"""

import ctypes
import dataclasses
import os
import pickle
import resource
import signal
import subprocess
import sys
from pathlib import Path

from libraries import environment

# Processor time, so that a busy machine changes no verdict.
MOST_SECONDS = 1
MOST_IDLE_SECONDS = 30
MOST_BYTES = 1 << 30
M_PERTURB = -6


@dataclasses.dataclass
class Crash:
    message: str


class Library:
    def __init__(self, path, **variables):
        variables = environment(path, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", **variables)
        command = [sys.executable, "-c", "import isolation; isolation.serve()"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.server = subprocess.Popen(command, env=variables, cwd=Path(__file__).parent, **pipes)
        self.registry = pickle.load(self.server.stdout)

    def send(self, request):
        pickle.dump(request, self.server.stdin)
        self.server.stdin.flush()

    def begin(self, call, aspect, filler=None):
        self.send((call, aspect, filler))

    def finish(self):
        return pickle.load(self.server.stdout)

    def observe_afresh(self, call, aspect, filler=None):
        """In a new process, in which all memory that the call does not own holds `filler`."""
        self.send(None)
        self.finish()
        self.begin(call, aspect, filler)
        return self.finish()

    def close(self):
        self.server.communicate()


def work(requests, replies, observe):
    """Returns whether more requests may come."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MOST_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in [signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS]:
        signal.signal(number, signal.SIG_DFL)
    while requests.peek(1):
        request = pickle.load(requests)
        if request is None:
            return True
        ctypes.CDLL(None).mallopt(M_PERTURB, request[2] or 0)
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        signal.alarm(MOST_IDLE_SECONDS)
        reply = pickle.dumps(observe(*request))
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)
        replies.write(reply)
        replies.flush()
    return False


def serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import mxnet
    from observing import observe, registry

    assert mxnet.base._LIB._name == os.environ["MXNET_LIBRARY_PATH"]
    reply = registry()
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        if os.fork() == 0:
            is_finished = False
            try:
                is_finished = not work(sys.stdin.buffer, replies, observe)
            finally:
                os._exit(2 if is_finished else 0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status == 2:
            os._exit(0)
        reply = Crash(signal.Signals(-status).name if status < 0 else f"status {status}")
