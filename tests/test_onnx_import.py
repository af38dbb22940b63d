"""The importer, on the standard's own tests and beside ONNX Runtime."""

import contextlib

import mxnet as mx
import numpy as np
import onnx
import onnx.parser
import pytest
from libraries import ROOT
from onnx import helper
from onnx_running import assert_close, on_import, on_runtime
from onnx_tables import import_node_tests, node_tests

# isort: split
from mxide.onnx import get_model_metadata, import_model, import_to_gluon


def test_no_node_test_gives_a_wrong_value():
    passed, refused = import_node_tests(node_tests())
    assert f"| as they are | {passed:,} | {refused:,} |" in (ROOT / "docs/onnx.md").read_text()


def noise(*shape):
    return np.random.RandomState(len(shape)).uniform(-1, 1, shape).astype("float32")


def parsed(text, opset=13, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(one), name) for name, one in weights.items())
    return model


def random_window(random):
    """A node on images, its constants, and its operator set."""
    operator = random.choice(["MaxPool", "AveragePool", "LpPool", "Conv", "ConvTranspose", "Resize"])

    def pair(low, high):
        return random.randint(low, high + 1, 2).tolist()

    if operator == "Resize":
        places = random.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
        mode = random.choice(["nearest", "linear", "cubic"])
        attributes = {"mode": mode, "coordinate_transformation_mode": places, "nearest_mode": "floor"}
        node = helper.make_node(operator, ["x", "", "scales"], ["y"], **attributes)
        return node, {"scales": np.float32([1, 1, *pair(1, 2)])}
    kernel = pair(2, 4)
    attributes = {"kernel_shape": kernel, "strides": pair(1, 2) if operator == "ConvTranspose" else pair(1, 3)}
    if random.rand() < 0.3:
        attributes["auto_pad"] = random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
    else:
        attributes["pads"] = pair(0, 1) * 2 if random.rand() < 0.5 else pair(0, 1) + pair(0, 1)
        attributes["dilations"] = pair(1, 2) if random.rand() < 0.3 else [1, 1]
        if "Pool" in operator:
            attributes["ceil_mode"] = random.randint(2)
    if operator == "AveragePool":
        attributes["count_include_pad"] = random.randint(2)
    constants = {} if "Pool" in operator else {"w": noise(2, 2, *kernel), "b": noise(2)}
    return helper.make_node(operator, ["x", *constants], ["y"], **attributes), constants


@pytest.mark.parametrize("is_free", [False, True])
def test_random_windows(is_free):
    random, accepted = np.random.RandomState(is_free), 0
    for _ in range(200):
        node, constants = random_window(random)
        x = noise(2, 2, *random.randint(7, 12, 2))
        dims = "n,2,h,w" if is_free else ",".join(map(str, x.shape))
        model = parsed(f"g (float[{dims}] x) => (float[a,b,c,d] y) {{}}", 22, **constants)
        model.ir_version = 10
        model.graph.node.append(node)
        with contextlib.suppress(NotImplementedError):
            got = on_import(model, {"x": x})
            assert_close(got, on_runtime(model, {"x": x}), slack=5)
            accepted += 1
    assert accepted >= (120 if is_free else 200)


LENGTHS = """
    shape = Shape(x)
    n = Gather(shape, zero)
    t = Gather(shape, one)
"""
SHAPE_ARITHMETIC = {
    "heads": "s = Concat<axis=0>(n, t, two, rest)  r = Reshape(x, s)  y = Transpose<perm=[0,2,1,3]>(r)",
    "merged": "m = Mul(n, t)  s = Concat<axis=0>(m, rest)  y = Reshape(x, s)",
    "swapped": "s = Concat<axis=0>(t, two, n, rest)  y = Reshape(x, s)",
    "halved": "h = Div(t, two)  y = Slice(x, zero, h, one)",
    "tail": "h = Div(t, two)  y = Slice(x, h, t, one)",
    "shortened": "h = Sub(t, one)  y = Slice(x, zero, h, one)",
    "tiled": "s = Concat<axis=0>(one, n, t)  y = Tile(x, s)",
    "other": "c = Slice(x, one, far, one)  d = Sub(t, one)  s = Concat<axis=0>(d, n, rest)  y = Reshape(c, s)",
    "expanded": """s = Concat<axis=0>(t, rest, rest, rest)  is = Equal(s, rest)  w = Where(is, one, s)
        y = Expand(x, w)""",
    "counted": """l = Squeeze(t)  z = Squeeze(zero)  o = Squeeze(one)  r = Range(z, l, o)  f = Cast<to=1>(r)
        c = ConstantOfShape(shape)  u = Unsqueeze(f, one)  y = Add(c, u)""",
    "scaled": "f = Cast<to=1>(t)  y = Div(x, f)",
}


@pytest.mark.parametrize("name", SHAPE_ARITHMETIC)
def test_shapes_that_are_computed_from_free_dimensions(name):
    numbers = {"zero": [0], "one": [1], "two": [2], "rest": [-1], "far": [2**63 - 1]}
    model = parsed(f"g (float[N,T,6] x) => (float[] y) {{ {LENGTHS} {SHAPE_ARITHMETIC[name]} }}", **numbers)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for x in [noise(2, 5, 6), noise(1, 4, 6)]:
        assert_close(on_import(model, {"x": x}), on_runtime(model, {"x": x}))


def test_old_operator_sets():
    text = """g (float[2,3,4] x) => (float[2,3,4] y, float[2,1,4] z) {
        c = Clip<min=-0.5>(x)  y = Softmax(c)  z = ReduceMean<axes=[1]>(x) }"""
    x = noise(2, 3, 4)
    assert_close(on_import(parsed(text, 9), {"x": x}), on_runtime(parsed(text, 9), {"x": x}))
    lined_up = parsed("g (float[2,3,4] x) => (float[2,3,4] y) { y = Add<broadcast=1, axis=1>(x, b) }", 6, b=noise(3))
    assert_close(on_import(lined_up, {"x": x}), [x + noise(3)[:, None]])


def test_one_message_names_every_refusal():
    text = """g (float[1,1,4,4] x) => (float[] y, float[] z) {
        a = Det(x)  y = custom.Thing(a)  z = ScatterElements<reduction="add">(x, i, x) }"""
    with pytest.raises(NotImplementedError, match=r"Det \(at a\); custom.Thing .*; ScatterElements with reduction=add"):
        on_import(parsed(text, 16, i=np.zeros((1, 1, 4, 4), "int64")), {})


def test_the_front_ends_functions(tmp_path):
    text = """g (float[N,3] x, int64[N] at) => (float[N,2] y) {
        p = Gemm<transB=1>(x, w)  q = BatchNormalization(p, gamma, beta, mean, var)
        e = Gather(w2, at)  y = Add(q, e) }"""
    statistics = {name: noise(2) + 2 + index for index, name in enumerate(["gamma", "beta", "mean", "var"])}
    model, path = parsed(text, w=noise(2, 3), w2=noise(5, 2), **statistics), tmp_path / "m.onnx"
    onnx.save(model, path)
    inputs = {"x": noise(4, 3), "at": np.int64([0, -1, 2, 4])}

    symbol, arguments, states = import_model(path)
    assert (sorted(arguments), sorted(states)) == (["beta", "gamma", "w", "w2"], ["mean", "var"])
    assert symbol.list_outputs() == ["y_output"]
    assert get_model_metadata(str(path)) == {
        "input_tensor_data": [("x", (0, 3), 1), ("at", (0,), 7)],
        "output_tensor_data": [("y", (0, 2))],
    }
    output = import_to_gluon(str(path), mx.cpu())(*(mx.nd.array(one, dtype=one.dtype) for one in inputs.values()))
    assert_close([output.asnumpy()], on_runtime(model, inputs))


@pytest.mark.parametrize("content", [b"", b"no model at all"])
def test_a_file_that_is_no_model_is_named(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ValueError, match="m.onnx"):
        import_model(str(tmp_path / "m.onnx"))
