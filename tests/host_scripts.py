"""host_scripts.py NAME: does to the library what host programs do. Each needs a process of its own."""

import ctypes
import os
import resource
import signal
import sys
import threading
import time

import mxnet as mx
import numpy as np
from mxnet import nd


def network():
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Conv2D(8, 3, activation="relu", in_channels=3), mx.gluon.nn.GlobalAvgPool2D())
    net.initialize(mx.init.One())
    net.hybridize()
    return net


def predict(net, side):
    assert net(nd.ones((1, 3, side, side))).asnumpy().ravel().round().tolist() == [27] * 8


def keep_busy(count, work):
    def loop():
        try:
            for step in range(10**9):
                work(step)
        finally:
            os._exit(3)

    for _ in range(count):
        threading.Thread(target=loop, daemon=True).start()


def resident_megabytes():
    nd.waitall()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() >> 20


def fork_and_wait_while_threads_compute():
    net, square = network(), nd.ones((300, 300))
    predict(net, 5)
    # Python's own state is not safe to share, so the threads call the compiled block itself.
    operator, weights = net._cached_op, [each.data() for each in net.collect_params().values()]
    keep_busy(2, lambda step: operator(nd.ones((1, 3, 9, 3 + step % 100)), *weights).wait_to_read())
    keep_busy(4, lambda step: nd.dot(square, square).wait_to_read())
    for side in range(3, 60):
        nd.waitall()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            predict(net, side)
            os._exit(int(nd.random.uniform(5, 6).asscalar()))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
    os._exit(0)


def exit_with_work_in_flight():
    libc, x = ctypes.CDLL(None), nd.ones((900, 900))
    for _ in range(100):
        x = nd.dot(x, x) / 900
    libc.exit(0)


def exit_while_an_iterator_reads_ahead():
    np.savetxt("rows.csv", np.ones((5000, 20)), delimiter=",")
    sys.iterator = mx.io.CSVIter(data_csv="rows.csv", data_shape=(20,), batch_size=1, prefetch_buffer=1000)


def threads_share_an_array_an_executor_and_a_store():
    total, store, x = nd.zeros(2000), mx.kv.create(), mx.sym.var("x")
    executor = (x * x).simple_bind(mx.cpu(), x=(3,))
    executor.arg_arrays[0][:] = 3
    store.init(0, nd.zeros(3))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))

    def work():
        for _ in range(300):
            nd.elemwise_add(total, nd.ones(2000), out=total)
            executor.forward(is_train=True)
            executor.backward(nd.ones(3))
            store.push(0, nd.ones(3))

    threads = [threading.Thread(target=work) for _ in range(8)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    store.pull(0, out=(stored := nd.zeros(3)))
    assert [set(each.asnumpy()) for each in [total, executor.grad_arrays[0], stored]] == [{2400}, {6}, {-2400}]


def exit_while_a_daemon_thread_is_in_a_callback():
    executor = mx.sym.sin(mx.sym.var("x")).bind(mx.cpu(), [nd.ones(2)])
    is_inside = threading.Event()

    def dawdle(*_):
        is_inside.set()
        while True:
            time.sleep(0.001)

    executor.set_monitor_callback(dawdle)
    threading.Thread(target=executor.forward, daemon=True).start()
    is_inside.wait()
    # Python ends the thread when it next wants the interpreter, which takes the process a moment to outlast.
    libc = ctypes.CDLL(None)
    libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(200_000), None)


def fork_while_work_holds_the_memory_of_numpy():
    signal.alarm(60)
    product = nd.dot(nd.from_numpy(np.ones((2000, 2000), "float32")), nd.ones((2000, 2000)))
    time.sleep(0.02)
    if (child := os.fork()) == 0:
        os._exit(int(product[0, 0].asscalar() != 2000))
    assert os.waitpid(child, 0)[1] == 0


def callbacks_fail():
    class Failing(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            assert in_data[0].asscalar() > 0

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            raise ZeroDivisionError

    @mx.operator.register("failing")
    class Properties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Failing()

    for value, stage in [(0, "forward"), (1, "backward")]:
        x = nd.array([value])
        x.attach_grad()
        with np.testing.assert_raises_regex(mx.MXNetError, f"{stage} callback failed"), mx.autograd.record():
            nd.Custom(x, op_type="failing").backward()
    predict(network(), 4)


def working_memory_runs_out():
    """The arrays fit in the address space that is left, but what these operators need beside them may not."""
    count = 1 << 23
    x = nd.random.uniform(shape=count)
    predict(network(), 500)
    mx.cpu().empty_cache()
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 5 * count, resource.RLIM_INFINITY))
    for compute in [nd.argsort, lambda x: mx.np.unique(x.as_np_ndarray()), lambda x: nd.contrib.fft(x[: count // 2])]:
        with np.testing.assert_raises_regex(mx.MXNetError, "operator .*: out of memory"):
            compute(x).wait_to_read()
    assert 0.49 < x.mean().asscalar() < 0.51


def memory_levels_off():
    net, one, library = network(), nd.ones(1), mx.base._LIB
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0})

    def work(steps):
        for step in steps:
            predict(net, 3 + step % 50)
            with mx.autograd.record():
                loss = net(nd.ones((1, 3, 3 + step % 40, 3 + step // 40)))
            loss.backward()
            trainer.step(1)
            mx.sym.load_json((mx.sym.var(f"x{step}") * step).tojson()).simple_bind(
                mx.cpu(), **{f"x{step}": (step + 1,)}
            )
            nd.take(one * step, nd.array([9]), mode="raise")
            for _ in range(400):
                handle = ctypes.c_void_p()
                library.MXNDArrayAt(one.handle, 0, ctypes.byref(handle))
                library.MXNDArrayFree(handle)
        np.testing.assert_raises(mx.MXNetError, nd.waitall)
        return resident_megabytes()

    before = work(range(1300, 1600))
    assert work(range(1300)) - before < 8


if __name__ == "__main__":
    globals()[sys.argv[1]]()
