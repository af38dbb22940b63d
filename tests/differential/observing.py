"""What a call gives on the library that this process has loaded, in each of several aspects."""

import dataclasses
import re

import mxnet as mx
import numpy as np
from mxnet._ctypes.ndarray import _imperative_invoke
from mxnet._ctypes.symbol import _symbol_creator
from running import listed, operator, registry

MOST_ELEMENTS = 1_000_000
MARGIN = 4096


@dataclasses.dataclass
class Refusal:
    message: str


@dataclasses.dataclass
class Result:
    values: np.ndarray
    storage: str


def read(array):
    assert np.prod(array.shape) <= MOST_ELEMENTS, "the result is too large to compare"
    return Result(array.asnumpy(), array.stype)


def true_shape(call, shape):
    """With None for what is unknown."""
    if shape is None or (shape == () and not call.numpy):
        return None
    return tuple(None if dim < 0 or (dim == 0 and not call.numpy) else dim for dim in shape)


class Observer:
    """With a `filler`, each input lies amid that value, so that a read or write out of bounds shows."""

    def __init__(self, call, filler):
        self.call = call
        self.filler = filler
        self.surroundings = []

    def array(self, values, storage="default"):
        if storage != "default":
            return dense(values).tostype(storage)
        if self.filler is None or not values.size or not values.ndim:
            return dense(values)
        margin = np.full(MARGIN, self.filler).astype(values.dtype)
        memory = dense(np.concatenate([margin, values.ravel(), margin]))
        self.surroundings.append((memory, margin))
        return memory[MARGIN:-MARGIN].reshape(values.shape)

    def inputs(self):
        return list(map(self.array, self.call.arrays, self.call.storage))

    def check_surroundings(self):
        for memory, margin in self.surroundings:
            values = memory.asnumpy()
            assert (values[:MARGIN] == margin).all() and (values[-MARGIN:] == margin).all(), "it wrote out of bounds"

    def invoke(self, inputs):
        call = self.call
        mx.random.seed(call.seed)
        keys, values = list(call.params), list(call.params.values())
        return listed(_imperative_invoke(operator(call.name), inputs, keys, values, None, False, True))

    def symbol(self, count=None):
        call = self.call
        variables = [mx.sym.var(f"x{index}") for index in range(len(call.arrays))]
        count_key = registry()[call.name][1].decode()
        params = {**({count_key: len(variables)} if count_key else {}), **call.params}
        keys, values = list(params), list(params.values())
        return _symbol_creator(operator(call.name), variables[:count], None, keys, values, "node", False, False)

    def forward(self):
        """The outputs, then the inputs, which the operator may have updated."""
        inputs = self.inputs()
        with mx.autograd.train_mode() if self.call.is_train else mx.autograd.predict_mode():
            return [read(array) for array in self.invoke(inputs) + inputs]

    def gradient(self):
        inputs = self.inputs()
        variables = [inputs[index] for index in self.call.varied()]
        if not variables:
            return []
        gradients = [self.array(np.zeros(variable.shape, variable.dtype)) for variable in variables]
        mx.autograd.mark_variables(variables, gradients)
        with mx.autograd.record(train_mode=self.call.is_train):
            outputs = self.invoke(inputs)
        heads = [self.array(head) for head in self.call.head_gradients(outputs)]
        mx.autograd.backward(outputs, heads, train_mode=self.call.is_train)
        return [read(gradient) for gradient in gradients]

    def binding(self):
        """A graph that is bound with gradients but only predicts."""
        arrays = {f"x{index}": array for index, array in enumerate(self.inputs())}
        gradients = {f"x{index}": dense(np.zeros_like(self.call.arrays[index])) for index in self.call.varied()}
        executor = self.symbol().bind(mx.cpu(), arrays, gradients, aux_states=arrays)
        return len([output.asnumpy() for output in executor.forward()])

    def names(self):
        symbol = self.symbol(count=1)
        return [symbol.list_arguments(), symbol.list_auxiliary_states(), symbol.list_outputs()]

    def inferred_shapes(self, known, output=None):
        """The inputs' shapes and then the outputs'. `output` is the shape that the first is said to have."""
        symbol = self.symbol()
        graph = symbol
        known = {f"x{index}": shape for index, shape in known.items()}
        if output is not None:
            graph = mx.sym.Group([symbol, mx.sym.elemwise_add(symbol[0], mx.sym.var("twin"))])
            known["twin"] = output
        arguments, outputs, states = graph.infer_shape_partial(**known)
        found = dict(zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + states))
        shapes = [found[f"x{index}"] for index in range(len(self.call.arrays))] + outputs[: len(symbol)]
        return [true_shape(self.call, shape) for shape in shapes]

    def all_shapes(self):
        return {index: array.shape for index, array in enumerate(self.call.arrays)}

    def shapes(self):
        return self.inferred_shapes(self.all_shapes())

    def shapes_from_the_first(self):
        return self.inferred_shapes(dict(list(self.all_shapes().items())[:1]))

    def shapes_with_a_hole(self):
        """One length is unknown wherever it occurs, as a batch size is."""
        lengths = [dim for array in self.call.arrays[:1] for dim in array.shape if dim > 1] or [None]
        hidden, unknown = lengths[self.call.seed // 4 % len(lengths)], -1 if self.call.numpy else 0
        known = self.all_shapes().items()
        return self.inferred_shapes(
            {at: tuple(unknown if dim == hidden else dim for dim in shape) for at, shape in known}
        )

    def shapes_from_the_output(self):
        known = self.all_shapes()
        output = self.shapes()[len(known)]
        assert output and None not in output
        if known and known[0]:
            # The first input lacks its first length, or is wholly unknown.
            first = known.pop(0)
            known.update({0: (-1 if self.call.numpy else 0, *first[1:])} if self.call.seed // 4 % 2 else {})
        return self.inferred_shapes(known, output)

    def inferred_types(self, count):
        symbol = self.symbol()
        known = {f"x{index}": array.dtype.type for index, array in enumerate(self.call.arrays[:count])}
        arguments, outputs, states = symbol.infer_type_partial(**known)
        found = dict(zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + states))
        dtypes = [found[f"x{index}"] for index in range(len(self.call.arrays))] + outputs
        return [dtype and np.dtype(dtype).name for dtype in dtypes]

    def types(self):
        return self.inferred_types(None)

    def types_from_the_first(self):
        return self.inferred_types(1)


def dense(values):
    return mx.nd.array(values, dtype=values.dtype)


def cause(error):
    lines = [
        line for line in str(error).splitlines() if not re.match(r'\s*(\[bt\]|File "|Traceback|Stack trace|$)', line)
    ]
    return " ".join(lines)


def observe(call, aspect, filler):
    """An aspect is a method of Observer. Whatever a front end raises is a refusal."""
    observer = Observer(call, filler)
    with mx.np_shape(call.numpy):
        try:
            found = getattr(observer, aspect)()
            observer.check_surroundings()
            return found
        except Exception as error:
            return Refusal(cause(error))
        finally:
            settle()


def settle():
    """Takes away any error that is still to be reported, which would fail the next call."""
    try:
        mx.nd.waitall()
    except Exception:
        pass
