"""Ordinary scripts, for an environment that has the wheel and any Python, NumPy and onnx."""

import json
import os
import subprocess
import sys

import mxnet as mx
import numpy as np
import onnxruntime
import pytest
from mxnet import gluon, nd

IMAGES = np.random.RandomState(0).uniform(size=(4, 3, 8, 8)).astype("float32")


def network():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(4, 3), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"), gluon.nn.MaxPool2D())
    net.add(gluon.nn.Dense(5), gluon.nn.LayerNorm(), gluon.nn.HybridLambda(lambda F, x: F.softmax(x * 1.5)))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    return net


def test_the_library_is_ours_and_children_choose_their_own():
    assert mx.base._LIB._name.endswith("/mxide/libmxnet.so") and "MXNET_LIBRARY_PATH" not in os.environ


def test_importing_prints_nothing_and_changes_no_printing():
    script = "import numpy; before = repr(numpy.int64(2)); import mxnet; assert repr(numpy.int64(2)) == before"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_numpys_numbers_as_parameters():
    two = np.int64(2)
    assert nd.ones((4, 4))[:two, two:].sum(axis=(two - 2,), keepdims=np.True_).asnumpy().tolist() == [[2, 2]]
    assert nd.moveaxis(nd.ones((1, 2, 3)), 0, -1).shape == (2, 3, 1)
    assert f"{nd.full((1, 1), np.float32(0.5)).asscalar().item():.1f}" == "0.5"
    assert float(nd.ones((1, 1)).asscalar()) == 1


@pytest.mark.parametrize("name", ["mae", "mse", "rmse", "acc", "ce", "pearsonr", "pcc", "loss"])
def test_a_metric_is_json(name):
    metric, is_by_class = mx.metric.create(name), name in ("acc", "ce", "pcc")
    metric.update([nd.array([0, 1])], [nd.array([[0.75, 0.25], [0.25, 0.75]] if is_by_class else [0.5, 1.5])])
    expected = {"mae": 0.5, "mse": 0.25, "rmse": 0.5, "ce": -np.log(0.75)}.get(name, 1)
    assert json.loads(json.dumps(metric.get()))[1] == pytest.approx(expected)


def test_a_metric_sums_in_double_precision():
    metric = mx.metric.MAE()
    for error in [2**24, 1]:
        metric.update([nd.array([error])], [nd.zeros(1)])
    assert metric.get()[1] == (2**24 + 1) / 2


def test_a_record_with_several_labels():
    header, body = mx.recordio.unpack(mx.recordio.pack(mx.recordio.IRHeader(0, [1.0, 2.0], 0, 0), b"x"))
    assert (list(header.label), body) == ([1, 2], b"x")


def test_mx_np_beside_numpy():
    x = mx.np.array([[2.0, 4.0]])
    x.attach_grad()
    with mx.autograd.record():
        y = np.true_divide(x, x * x)
    y.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), [[-1 / 4, -1 / 16]])
    assert mx.np.pad(x, ((1, 1), (0, 0)), "constant").asnumpy().tolist() == [[0, 0], [2, 4], [0, 0]]


def test_numpy_takes_arrays():
    assert np.all(nd.ones(2) == 1) and np.mean([nd.ones(1), nd.zeros(1)]) == 0.5
    assert isinstance(np.ones(2, "float32").sum() * nd.ones(2), nd.NDArray)


def test_integers_wrap_around():
    assert [create([-1, 257], dtype="uint8").asnumpy().tolist() for create in (nd.array, mx.np.array)] == [[255, 1]] * 2


def test_workers_load_data_through_a_lambda():
    data = gluon.data.SimpleDataset(range(6)).transform(lambda index: nd.full(1, index))
    assert [batch.sum().asscalar() for batch in gluon.data.DataLoader(data, 3, num_workers=2)] == [3, 12]


@pytest.mark.skipif(not hasattr(np, "from_dlpack"), reason="this NumPy has no DLPack")
def test_dlpack_both_ways():
    for array in [nd.array(IMAGES), mx.np.array(IMAGES)]:
        np.testing.assert_array_equal(np.from_dlpack(array), IMAGES)
    shared = np.zeros(3, "float32")
    array = nd.from_dlpack(shared)
    array += 2
    array.wait_to_read()
    assert shared.tolist() == [2, 2, 2]


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "1.25.0", reason="this NumPy has no booleans in DLPack")
def test_booleans_through_dlpack():
    mask = np.array([True, False, True])
    for array in [nd.from_dlpack(mask), nd.from_numpy(mask.copy())]:
        back = np.from_dlpack(array)
        assert back.dtype == bool and back.tolist() == mask.tolist()


NUMPY_HAS_DLPACK_1 = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it came with NumPy 2.1")


@NUMPY_HAS_DLPACK_1
def test_versioned_capsules_share_memory_and_are_used_once():
    array = nd.zeros(2)
    np.from_dlpack(array)[0] = 1
    capsule = array.__dlpack__(max_version=(1, 0))
    assert '"dltensor_versioned"' in repr(capsule) and '"dltensor"' in repr(array.__dlpack__())
    nd.from_dlpack(capsule)[1] = 2
    nd.waitall()
    assert array.asnumpy().tolist() == [1, 2]
    with pytest.raises(AssertionError, match="only once"):
        nd.from_dlpack(capsule)


@NUMPY_HAS_DLPACK_1
def test_a_capsule_that_nobody_takes_lets_go_of_its_array():
    source = np.zeros(2, "float32")
    references = sys.getrefcount(source)
    capsule = nd.from_dlpack(source).__dlpack__(max_version=(1, 0))
    assert sys.getrefcount(source) > references
    del capsule
    nd.waitall()
    assert sys.getrefcount(source) == references


@NUMPY_HAS_DLPACK_1
def test_strided_and_read_only_arrays_are_copied():
    source, frozen = IMAGES.copy(), IMAGES.copy()
    frozen.flags.writeable = False
    broadcast = np.broadcast_to(source[0, 0, 0], (3, 8))
    for view in [source.T, source[::-1, 1:, ::2], source[..., 0], source[:, :2], broadcast, frozen]:
        array = nd.from_dlpack(view)
        np.testing.assert_array_equal(array.asnumpy(), view)
        array[:] = -1
    nd.waitall()
    assert np.array_equal(source, IMAGES) and np.array_equal(frozen, IMAGES)


@NUMPY_HAS_DLPACK_1
@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_a_sparse_array_goes_through_dlpack_only_as_a_dense_copy(stype):
    dense = [[0, 0], [0, 3]]
    with pytest.raises(BufferError, match=stype):
        np.from_dlpack(nd.array(dense).tostype(stype))
    assert np.from_dlpack(nd.array(dense).tostype(stype), copy=True).tolist() == dense


def test_numpys_named_tuples():
    matrix = mx.np.array(IMAGES[0, 0])
    factors = mx.np.linalg.qr(matrix)
    assert all(isinstance(factor, mx.np.ndarray) for factor in factors)
    np.testing.assert_allclose(mx.np.linalg.multi_dot(factors).asnumpy(), IMAGES[0, 0], atol=1e-5)
    assert getattr(factors, "R", factors[1]) is factors[1] and type(factors) is type(np.linalg.qr(IMAGES[0, 0]))


def test_calibration_by_entropy():
    net, x = gluon.nn.HybridSequential(), nd.array(np.random.RandomState(0).uniform(size=(4, 3, 32, 32)))
    net.add(gluon.nn.Conv2D(4, 3))
    net.initialize()
    net.hybridize()
    expected, data = net(x).asnumpy(), gluon.data.DataLoader(gluon.data.ArrayDataset(x, x), 2)
    quantized = mx.contrib.quantization.quantize_net(net, calib_mode="entropy", calib_data=data)
    np.testing.assert_allclose(quantized(x).asnumpy(), expected, atol=0.02)


def test_distutils_as_other_packages_use_it():
    from distutils.util import strtobool
    from distutils.version import LooseVersion

    assert (strtobool("Yes"), strtobool("0")) == (1, 0) and "1.4" < LooseVersion("1.10.0") < LooseVersion("2")


def test_onnx_keeps_float16_constants(tmp_path):
    path = mx.onnx.export_model(mx.sym.var("data") * 1.5, {}, [(2,)], [np.float16], str(tmp_path / "m.onnx"))
    assert onnxruntime.InferenceSession(path).run(None, {"data": np.float16([1, 2])})[0].tolist() == [1.5, 3]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Saves one in the working directory, and gives its output."""
    monkeypatch.chdir(tmp_path)
    net = network()
    output = net(nd.array(IMAGES)).asnumpy()
    net.export("net", 3)
    return output


def command(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "mxide", *arguments], capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return " ".join((done.stdout + done.stderr).split())


def test_a_model_converts_to_onnx(model):
    assert "give a --shape" in command("convert", "net-symbol.json", "net.onnx", status=1)
    assert "largest difference" in command("convert", "net-0003.params", "net.onnx", "--shape", "data=-1,3,8,8")
    np.testing.assert_allclose(
        mx.contrib.onnx.import_to_gluon("net.onnx", mx.cpu())(nd.array(IMAGES)).asnumpy(), model, atol=1e-5
    )
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("net.onnx").run(None, {"data": IMAGES})[0], model, atol=1e-5
    )


def test_weights_go_round_all_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = {"arg:w": IMAGES.T, "file": np.float16([1.5]), "i": np.int64([2**60 + 1]), "scalar": np.array(2.0)}
    np.savez("a.npz", **{name: array for name, array in arrays.items() if name != "file"})
    for source, target in [("a.npz", "b.params"), ("b.params", "c.safetensors"), ("c.safetensors", "d.npz")]:
        command("convert", source, target)
    for name, array in np.load("d.npz").items():
        assert array.dtype == arrays[name].dtype and np.array_equal(array, arrays.pop(name))
    assert list(arrays) == ["file"]
    nd.save("e.params", {"file": nd.array(arrays["file"], dtype="float16")})
    command("convert", "e.params", "f.npz")
    assert np.load("f.npz")["file"].tolist() == [1.5]


def test_inspecting(model):
    shown = command("inspect", "net-0003.params", "--shape", "data=4,3,8,8")
    for fact in ["written by MXNet 1.9.1", "lacks: none", "data (4, 3, 8, 8) float32", "(4, 5) float32", "10 arrays"]:
        assert fact in shown
    with open("net-symbol.json") as file, open("other-symbol.json", "w") as other:
        other.write(file.read().replace('"op": "LayerNorm"', '"op": "Exotic"'))
    assert "lacks: Exotic" in command("inspect", "other-symbol.json", status=1)
    assert "no file" in command("inspect", "missing.params", status=1)


def test_files_whose_names_differ(model):
    os.rename("net-symbol.json", "deploy.json")
    os.rename("net-0003.params", "best.weights")
    assert "(4, 5) float32" in command("inspect", "best.weights", "deploy.json", "--shape", "data=4,3,8,8")
    command("convert", "deploy.json", "best.weights", "net.onnx", "--shape", "data=4,3,8,8")
    assert onnxruntime.InferenceSession("net.onnx").get_outputs()[0].shape == [4, 5]
    assert "name both" in command("check", "deploy.json", status=1)


def test_wrong_files_end_in_a_message(model):
    with open("cut.npz", "wb") as file:
        file.write(b"PK\3\4")
    with open("odd.json", "w") as file:
        file.write('{"nodes": [], "attrs": 1}')
    assert "cut.npz is not" in command("convert", "cut.npz", "out.params", status=1)
    assert "mxide: " in command("inspect", "odd.json", status=1)
    assert "one must be a symbol" in command("check", "net-symbol.json", "odd.json", status=1)


def test_checking_beside_the_original(model):
    np.savez("inputs.npz", data=IMAGES.astype("float64"))
    files = ["net-symbol.json", "net-0003.params", "--inputs", "inputs.npz"]
    shown = command("check", *files, "--train", "--original", os.environ["ORIGINAL"])
    assert "(4, 3, 8, 8) float32, from inputs.npz" in shown and f"outputs of up to {model.max():.3g}" in shown
    assert "in a gradient" in shown and "slowest layers" in shown and "_fwd" in shown and "They agree." in shown
    assert "is mxide's library" in command("check", *files, "--original", mx.base._LIB._name, status=1)


def test_checking_the_levels_of_precision(model):
    words = command("check", "net-symbol.json", "--shape", "data=4,3,8,8", "--precision").split()
    for level, bound in {"highest": 0, "high": 1e-3, "medium": 5e-2}.items():
        milliseconds, _, error = map(float, words[words.index(level) + 1 :][:3])
        assert milliseconds > 0 and error <= bound
