"""The operators that programs call, and the symbols that they draw from those. All keep their values bounded."""

import mxnet as mx


class Halve(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] / 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] / 2)


@mx.operator.register("halve_in_a_program")
class HalveProperties(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Halve()


class Cube(mx.autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x**3

    def backward(self, gradient):
        return 3 * self.saved_tensors[0] ** 2 * gradient


UNARY = {
    "tanh": lambda F, x: F.tanh(x),
    "sigmoid": lambda F, x: F.sigmoid(x),
    "sin": lambda F, x: F.sin(x),
    "line": lambda F, x: x * 0.5 + 0.25,
    "transpose": lambda F, x: F.transpose(x),
    "copy": lambda F, x: F.identity(x),
    "softmax": lambda F, x: F.softmax(x),
    "block": lambda F, x: F.BlockGrad(x),
    "ones": lambda F, x: F.ones_like(x),
    "custom": lambda F, x: F.Custom(x, op_type="halve_in_a_program"),
}

BINARY = {
    "add": lambda F, a, b, side: (a + b) * 0.5,
    "subtract": lambda F, a, b, side: a - b,
    "multiply": lambda F, a, b, side: a * F.tanh(b),
    "dot": lambda F, a, b, side: F.tanh(F.dot(a, b) / side),
    "dense": lambda F, a, b, side: F.tanh(F.FullyConnected(a, b, no_bias=True, num_hidden=side) / side),
    "join": lambda F, a, b, side: F.slice_axis(F.concat(a, b, dim=0), axis=0, begin=1, end=side + 1),
}


def running_sum(x):
    def step(row, states):
        total = mx.sym.tanh(row + states[0])
        return total, [total]

    return mx.sym.contrib.foreach(step, x, [x.mean(axis=0)])[0]


def draw_symbol(random, side):
    """A symbol over square matrices and perhaps `rows`, with its description. An output may be an input, or repeat."""
    values = [mx.sym.var(name, shape=(side, side)) for name in "xyz"]
    words = []
    for _ in range(random.randint(1, 5)):
        first, second = len(values) - 1 - random.randrange(2), random.randrange(len(values))
        kind = random.choice([*UNARY, *BINARY, *BINARY, "loop", "lookup", "sparse lookup"])
        if kind in UNARY:
            value = UNARY[kind](mx.sym, values[first])
        elif kind in BINARY:
            value = BINARY[kind](mx.sym, values[first], values[second], side)
        elif kind == "loop":
            value = running_sum(values[first])
        else:
            is_sparse = kind == "sparse lookup"
            table = mx.sym.var(f"table{len(values)}", shape=(side, side))
            rows = next((value for value in values if "rows" in value.list_inputs()), None)
            rows = mx.sym.var("rows", shape=(side,)) if rows is None else rows.get_internals()["rows"]
            value = values[first] + mx.sym.Embedding(rows, table, side, side, sparse_grad=is_sparse)
        words.append(f"v{len(values)}={kind}(v{first},v{second})")
        values.append(value)
    outputs = [len(values) - 1] + [random.randrange(len(values)) for _ in range(random.choice([0, 0, 1, 2]))]
    return mx.sym.Group([values[output] for output in outputs]), f"{{{' '.join(words)} gives {outputs}}}"
