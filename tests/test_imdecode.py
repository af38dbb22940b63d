"""`_imdecode`, through the function interface that can pass it bytes, and through Python."""

import ctypes

import mxnet as mx
import numpy as np
import pytest
from pictures import encoded, picture

IMAGE = picture(6, 9)
FILE, PLANES = encoded(IMAGE), np.array(IMAGE).transpose(2, 0, 1)[::-1].astype("float32")


def empty():
    return mx.nd.NDArray(mx.nd.ndarray._new_empty_handle())


def decoded(crop=(0, 0, 0, 0), channels=3, mean=None, batch=None, index=0, file=FILE):
    library, function = mx.base._LIB, ctypes.c_void_p()
    mx.base.check_call(library.MXGetFunction(b"_imdecode", ctypes.byref(function)))
    mean, output = (empty() if array is None else mx.nd.array(array) for array in [mean, batch])
    scalars = (ctypes.c_float * 7)(index, *crop, channels, len(file))
    arrays = ctypes.byref(mean.handle), scalars, ctypes.byref(output.handle)
    texts = [ctypes.byref(ctypes.c_char_p(text)) for text in [b"str_img", file]]
    mx.base.check_call(library.MXFuncInvokeEx(function, *arrays, 1, *texts))
    return output.asnumpy()


@pytest.mark.parametrize(
    "arguments",
    [(), ((2, 1, 7, 4), 2), ((0, 0, 0, 0), 3, PLANES / 2), ((1, 1, 3, 3), 3, None, np.ones((3, 3, 2, 2)), 1)],
)
def test_it_gives_what_the_original_gives(original, arguments):
    np.testing.assert_array_equal(decoded(*arguments), original(decoded, *arguments))


def test_python_can_call_it_with_a_mean():
    np.testing.assert_array_equal(mx.nd.imdecode(FILE, mean=mx.nd.ones(PLANES.shape)).asnumpy(), PLANES - 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": (0, 0, 10, 2)}, "does not fit an image that is 9 wide"),
        ({"channels": 7}, "from 1 to 4 channels, not 7"),
        ({"mean": np.ones(3)}, "input mean has shape"),
        ({"batch": np.ones((2, 3, 6, 9)), "index": 2}, "index 2 is out of range"),
        ({"file": b"\0\1text"}, "no JPEG, PNG, BMP or TIFF"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((mx.MXNetError, IndexError), match=message):
        decoded(**options)
