"""Arrays, plans, stores and users' kernels on a GPU."""

import copy
import ctypes
import math
import pickle

import mxnet as mx
import numpy as np
import pytest
from checking import GPU, needs_two, noise, through_the_cpu
from mxnet import gluon, nd
from test_accuracy import DATA, STATISTICS, check_softmax, check_statistic


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("name", STATISTICS)
def test_statistics_of_awkward_data(name, kind):
    check_statistic(name, kind, GPU)


def test_softmax_of_large_scores_at_a_temperature():
    check_softmax("softmax", 0.3, 1, GPU)


def convolutional():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(4, 3, padding=1), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"), gluon.nn.MaxPool2D())
    net.add(gluon.nn.Conv2DTranspose(4, 2, 2), gluon.nn.GlobalAvgPool2D(), gluon.nn.Dense(5), gluon.nn.LayerNorm())
    return net, noise(4, 3, 6, 6)


def recurrent():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(9, 4), gluon.rnn.LSTM(3, 2, "NTC", bidirectional=True), gluon.nn.Dense(5))
    return net, np.arange(12).reshape(4, 3) % 9


def train(model, devices, store="device"):
    (net, data), loss = model(), gluon.loss.SoftmaxCELoss()
    mx.random.seed(1)
    net.initialize(mx.init.Xavier())
    net(nd.array(data))
    net.collect_params().reset_ctx(devices)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9}, store)
    parts = [gluon.utils.split_and_load(whole, devices) for whole in (data, np.arange(4))]
    for _ in range(6):
        with mx.autograd.record():
            losses = [loss(net(x), label) for x, label in zip(*parts)]
        mx.autograd.backward(losses)
        trainer.step(4)
    # By the batch's statistics, since a GPU's moving variance is the unbiased one.
    with mx.autograd.train_mode():
        return net(nd.array(data, devices[0])).asnumpy()


@pytest.mark.parametrize("model", [convolutional, recurrent])
def test_training_gives_the_cpus_results_without_the_cpu(model):
    np.testing.assert_allclose(train(model, [GPU]), train(model, [mx.cpu()]), atol=1e-3)
    assert through_the_cpu(lambda: train(model, [GPU])) == set()


@needs_two
@pytest.mark.parametrize("store", ["local", "device", "nccl"])
def test_two_gpus_train_as_one_does(store):
    np.testing.assert_allclose(train(recurrent, [GPU, mx.gpu(1)], store), train(recurrent, [GPU]), atol=1e-4)


def test_a_replayed_plan_sees_new_values():
    net = mx.sym.softmax(mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=3, name="dense"))
    executors = [net.simple_bind(device, "null", x=(2, 4)) for device in (GPU, mx.cpu())]
    for step in range(4):
        results = [each.forward(x=noise(2, 4) + step, dense_weight=noise(3, 4) * step)[0] for each in executors]
        np.testing.assert_allclose(results[0].asnumpy(), results[1].asnumpy(), atol=1e-5)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("storage", ["default", "csr"])
def test_a_copy_stays_on_its_gpu(duplicate, storage):
    device = mx.gpu(mx.context.num_gpus() - 1)
    twin = duplicate(nd.array([[1, 0]], device).tostype(storage))
    assert twin.context == device and twin.asnumpy().tolist() == [[1, 0]]


def test_a_pickle_from_a_gpu_that_is_not_there_goes_to_the_cpu():
    state = nd.ones(1, GPU).__getstate__()
    # The device's number comes before the type and the one element.
    state["handle"][-12] = 99
    twin = nd.NDArray(None)
    twin.__setstate__(state)
    assert twin.context == mx.cpu() and twin.asscalar() == 1


@pytest.mark.parametrize("cudnn_off", [False, True])
def test_when_batch_norm_updates_its_moving_statistics(cudnn_off):
    """cuDNN does in the forward pass, by the unbiased variance. Without it, MXNet does as on the CPU."""
    x = noise(4, 3) + 5
    data, gamma, beta, mean, variance = (nd.array(each, GPU) for each in [x, *np.ones((4, 3))])
    data.attach_grad()
    updated = [0.75 + 0.25 * x.mean(0), 0.75 + 0.25 * x.var(0, ddof=0 if cudnn_off else 1)]
    with mx.autograd.record():
        y = nd.BatchNorm(data, gamma, beta, mean, variance, momentum=0.75, cudnn_off=cudnn_off)
    np.testing.assert_allclose([mean.asnumpy(), variance.asnumpy()], 1 if cudnn_off else updated, rtol=1e-5)
    y.backward()
    nd.BatchNorm(data, gamma, beta, mean, variance, momentum=0.75, cudnn_off=cudnn_off)
    np.testing.assert_allclose([mean.asnumpy(), variance.asnumpy()], updated, rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((70000,), 0),
        ((3, 9000), 1),
        ((3000, 40), 0),
        ((9, 5, 70), (0, 2)),
        ((9, 5, 72), (0, 2)),
        ((3001, 3), 0),
        ((5, 300, 8), 1),
        ((500, 8), 1),
        ((2, 900), 0),
    ],
)
def test_long_reductions(shape, axis):
    x = noise(*shape)
    np.testing.assert_allclose(nd.array(x, GPU).sum(axis).asnumpy(), x.sum(axis), atol=1e-2)
    np.testing.assert_array_equal(nd.array(x, GPU).max(axis).asnumpy(), x.max(axis))


def test_sorting_is_stable_and_puts_nan_last():
    x = np.where(noise(3, 301) > 1.5, np.nan, noise(3, 301).round())
    np.testing.assert_array_equal(nd.array(x, GPU).argsort().asnumpy(), x.argsort(kind="stable"))


@pytest.mark.parametrize(
    ("name", "arguments", "law"),
    [
        ("uniform", (2, 5), lambda x: (x - 2) / 3),
        ("normal", (1, 2), lambda x: math.erfc((1 - x) / math.sqrt(8)) / 2),
        ("exponential", (3,), lambda x: -math.expm1(-x / 3)),
        ("gamma", (0.5, 2), lambda x: math.erf(math.sqrt(x / 2))),
    ],
)
def test_samples_follow_their_law_and_the_seed(name, arguments, law):
    def draw():
        return getattr(nd.random, name)(*arguments, shape=4000, ctx=GPU).asnumpy()

    mx.random.seed(3)
    first, second = draw(), draw()
    mx.random.seed(3)
    assert np.array_equal(draw(), first) and abs(np.corrcoef(first, second)[0, 1]) < 0.1
    # Kolmogorov's test, at a level of 0.001.
    shares = np.array([law(sample) for sample in np.sort(first)])
    assert np.abs(shares - np.arange(4000) / 4000).max() < 1.95 / math.sqrt(4000)


@pytest.mark.parametrize(("low", "high", "dtype"), [(-2, 4, "int32"), (-(2**63), 2**62, "int64")])
def test_integers_are_equally_likely_and_follow_the_seed(low, high, dtype):
    """Plain remainders would make the lowest third of the second range twice as likely as the others."""
    draws = []

    def draw():
        mx.random.seed(3)
        draws.extend(nd.random.randint(low, high, 6000, dtype, GPU).asnumpy() for _ in range(2))

    assert through_the_cpu(lambda: [draw(), draw()]) == set()
    assert np.array_equal(draws[0], draws[2]) and not np.array_equal(draws[0], draws[1])
    sixths = [(int(sample) - low) * 6 // (high - low) for sample in draws[0]]
    np.testing.assert_allclose(np.bincount(sixths), [1000] * 6, atol=110)


def test_dropout_differs_from_run_to_run():
    net = gluon.nn.HybridLambda(lambda F, x: F.Dropout(x, 0.25, "always") * 3)
    net.hybridize()
    x = nd.ones(4000, GPU)
    runs = [net(x).asnumpy() for _ in range(4)]
    assert set(runs[3]) == {0, 4} and abs(runs[3].mean() - 3) < 0.15 and not np.array_equal(runs[2], runs[3])


def test_overlaps_sums_and_copies_between_devices():
    x = nd.array(np.arange(6), mx.cpu_pinned()).as_in_context(GPU)
    x[1:] = x[:-1]
    x.attach_grad("add")
    for _ in range(2):
        with mx.autograd.record():
            y = x * x
        y.backward()
    assert x.grad.copyto(nd.zeros(6, dtype="int32")).asnumpy().tolist() == [0, 0, 4, 8, 12, 16]
    assert x.tostype("row_sparse").tostype("default").asnumpy().tolist() == [0, 0, 1, 2, 3, 4]


def test_bfloat16_products():
    x = nd.amp_cast(nd.array(noise(4, 4), GPU), dtype=np.dtype([("bfloat16", "u2")]))
    product = nd.amp_cast(nd.FullyConnected(x, x, num_hidden=4, no_bias=True), dtype="float32")
    np.testing.assert_allclose(product.asnumpy(), noise(4, 4) @ noise(4, 4).T, rtol=0.03, atol=0.03)


def test_an_operator_without_a_kernel_says_so(capfd):
    assert through_the_cpu(lambda: nd.linalg.potrf(nd.eye(2, ctx=GPU))) == {"_linalg_potrf"}
    capfd.readouterr()
    assert nd.linalg.potrf(4 * nd.eye(1, ctx=GPU)).asscalar() == 2 and capfd.readouterr().err == ""


def test_errors_leave_the_gpu_working():
    with pytest.raises(mx.MXNetError, match=r"out of memory on gpu\(0\)"):
        nd.ones(2**20, GPU).reshape(-1, 1).broadcast_to((2**20, 2**20)).wait_to_read()
    with pytest.raises(IndexError, match="index 7"):
        nd.gather_nd(nd.ones(3, GPU), nd.array([[7]], GPU)).wait_to_read()
    with pytest.raises(mx.MXNetError, match=r"gpu\(99\) is not available"):
        nd.ones(1, mx.gpu(99))
    assert nd.ones(3, GPU).sum().asscalar() == 3


def test_dlpack_shares_the_gpus_memory():
    x = nd.zeros(3, GPU)
    y = nd.from_dlpack(x.to_dlpack_for_write())
    y += 2
    y.wait_to_read()
    assert y.context == GPU and x.asnumpy().tolist() == [2, 2, 2]


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_versioned_tensor_is_shared_unless_it_is_read_only(is_read_only):
    x, library = nd.ones(3, GPU), mx.base._LIB
    tensor, handle = ctypes.c_void_p(), ctypes.c_void_p()
    x.wait_to_read()
    mx.base.check_call(library.MXideNDArrayToDLPackVersioned(x.handle, ctypes.byref(tensor)))
    # The flags follow the version, the manager and the deleter.
    ctypes.c_uint64.from_address(tensor.value + 24).value = is_read_only
    mx.base.check_call(library.MXideNDArrayFromDLPackVersioned(tensor, ctypes.byref(handle)))
    y = nd.NDArray(handle)
    y += 2
    assert y.context == GPU and y.asnumpy().tolist() == [3] * 3
    assert x.asnumpy().tolist() == [1 if is_read_only else 3] * 3


def test_a_users_template_kernel():
    source = "template <class T> __global__ void add(const T *x, T *y, T a) { y[threadIdx.x] += a * x[threadIdx.x]; }"
    kernel = mx.rtc.CudaModule(source, exports=["add<double>"]).get_kernel(
        "add<double>", "const double *, double *, double"
    )
    x, y = (nd.ones(3, GPU, dtype="float64") for _ in range(2))
    kernel.launch([x, y, 2.5], GPU, (1, 1, 1), (3, 1, 1))
    assert y.asnumpy().tolist() == [3.5] * 3
    with pytest.raises(mx.MXNetError, match="float64 on gpu"):
        kernel.launch([x.copyto(mx.cpu()), y, 1], GPU, (1, 1, 1), (3, 1, 1))
    with pytest.raises(mx.MXNetError, match="not finished"):
        mx.rtc.CudaModule("#error not finished")
