"""Seeded programs: sequences of recording, views, writes, backward passes, blocks, executors and stores.

A program draws each step as it goes, from the arrays that it has by then. So two libraries take the same steps for as
long as they refuse the same ones.
"""

import contextlib
import random

import mxnet as mx
import numpy as np
from graphs import BINARY, UNARY, Cube, draw_symbol
from mxnet import autograd, nd

MOST_ARRAYS = 9
REFUSED = "refused"
IS_ORIGINAL = not hasattr(mx.base._LIB, "MXideDescribe")


def contents(array):
    if array is None:
        return None
    rows = array.indices.asnumpy().tolist() if array.stype == "row_sparse" else None
    return array.stype, rows, array.asnumpy()


@contextlib.contextmanager
def adding_apart(gradients):
    """Has the original add these gradients to zeros, and then adds what they held.

    With grad_req='add' it divides the old values by the count of a mean, and lets them leak into other gradients of an
    executor. mxide adds by itself, so its sums meet an independent answer.
    """
    gradients = [gradient for gradient in gradients if IS_ORIGINAL and gradient.stype == "default"]
    with autograd.pause():
        earlier = [gradient.copy() for gradient in gradients]
        for gradient in gradients:
            gradient[:] = 0
    try:
        yield
    finally:
        with autograd.pause():
            for gradient, values in zip(gradients, earlier):
                gradient += values


class Machine:
    """Its matrices are square, of one `side`. Its other arrays are views and sums of those."""

    def __init__(self, seed, side):
        self.random = random.Random(seed)
        self.side = side
        self.arrays = {}
        self.made = 0
        self.added = []
        self.executors = []
        self.store = None
        self.moving = [nd.zeros(side), nd.ones(side)]
        self.said = []

    def chance(self, probability):
        return self.random.random() < probability

    def say(self, *words):
        self.said.extend(str(word) for word in words)

    def choose(self, options):
        choice = self.random.choice(list(options))
        self.say(choice)
        return choice

    def noise(self, shape=None):
        generator = np.random.default_rng(self.random.getrandbits(32))
        return nd.array(generator.random(shape or (self.side, self.side), "f4") * 2 - 1)

    def keep(self, *arrays):
        for array in arrays:
            self.say("->", f"a{self.made}")
            self.arrays[f"a{self.made}"] = array
            self.made += 1
        while len(self.arrays) > MOST_ARRAYS:
            del self.arrays[self.random.choice(list(self.arrays)[:-2])]

    def pick(self, shape=None):
        """Prefers the latest arrays, so that chains form."""
        names = [name for name, array in self.arrays.items() if shape in (None, array.shape)]
        if not names:
            return self.noise(shape)
        return self.arrays[self.choose(names[-3:] if self.chance(0.5) else names)]

    def matrix(self):
        return self.pick((self.side, self.side))

    def rows(self):
        return nd.array([self.random.randrange(self.side) for _ in range(self.side)])

    def switch_mode(self):
        mode = self.choose(["record"] * 4 + ["record to predict", "pause", "pause", "train"])
        autograd.set_recording(mode.startswith("record"))
        autograd.set_training(mode in ("record", "train"))

    def constant(self):
        make = {"zeros": nd.zeros, "ones": nd.ones, "noise": self.noise}
        self.keep(make[self.choose(make)]((self.side, self.side)))

    def variable(self):
        array = self.noise()
        storage = self.choose(["default"] * 4 + ["row_sparse"])
        self.give_gradient(array, self.choose(["write", "write", "write", "add", "null"]), storage)
        self.keep(array)

    def attach(self):
        self.give_gradient(self.pick(), self.choose(["write", "add"]), "default")

    def give_gradient(self, array, request, storage):
        array.attach_grad(request, storage)
        if request == "add":
            self.added.append(array.grad)

    def unary(self):
        self.keep(UNARY[self.choose(UNARY)](nd, self.matrix()))

    def binary(self):
        self.keep(BINARY[self.choose(BINARY)](nd, self.matrix(), self.matrix(), self.side))

    def broadcast(self):
        self.keep(nd.broadcast_mul(self.matrix(), nd.tanh(self.pick()).mean()))

    def look_up(self):
        is_sparse = self.choose([False, True])
        self.keep(nd.Embedding(self.rows(), self.matrix(), self.side, self.side, sparse_grad=is_sparse))

    def normalize(self):
        scale, shift = self.matrix().mean(axis=0), self.matrix().mean(axis=1)
        self.keep(nd.BatchNorm(self.matrix(), scale, shift, *self.moving, fix_gamma=False, eps=0.5))

    def function(self):
        self.keep(Cube()(nd.tanh(self.matrix())))

    def detach(self):
        self.keep(self.pick().detach())

    def view(self):
        views = {
            "row": lambda x: x[self.random.randrange(self.side)],
            "rows": lambda x: x[1:],
            "flat": lambda x: x.reshape((-1,)),
            "same": lambda x: x.reshape(x.shape),
            "columns": lambda x: x[:, 1:],
        }
        self.keep(views[self.choose(views)](self.matrix()))

    def write(self):
        target = self.pick()
        writes = {
            "fill": lambda: target.__setitem__(slice(None), 0.25),
            "assign": lambda: target.__setitem__(slice(None), self.pick(target.shape)),
            "assign numpy": lambda: target.__setitem__(slice(None), self.noise(target.shape).asnumpy()),
            "fill first": lambda: target.__setitem__(0, 0.5),
            "fill last column": lambda: target.__setitem__((Ellipsis, -1), 0.75),
            "scale": lambda: target.__imul__(0.5),
            "add": lambda: target.__iadd__(nd.tanh(self.pick(target.shape))),
            "add detached": lambda: target.__iadd__(nd.tanh(self.pick(target.shape)).detach()),
            "copy": lambda: nd.tanh(self.pick(target.shape)).copyto(target),
            "out": lambda: nd.sin(nd.tanh(self.pick(target.shape)), out=target),
        }
        writes[self.choose(writes)]()

    def heads(self):
        # Of a head that is given twice, the original drops the first gradient, where the sum is right.
        heads = list({id(head): head for head in [self.pick() for _ in range(self.choose([1, 1, 1, 2]))]}.values())
        return heads, [self.noise(head.shape) for head in heads] if self.choose([False, True]) else None

    def backward(self):
        heads, gradients = self.heads()
        is_retained = self.choose(["retain", "retain", "release"]) == "retain"
        with adding_apart(self.added):
            autograd.backward(heads, gradients, retain_graph=is_retained)

    def differentiate(self):
        heads, gradients = self.heads()
        variables = [array for array in self.arrays.values() if array.grad is not None] or [self.pick()]
        [gradient] = autograd.grad(heads, [self.random.choice(variables)], gradients, retain_graph=True)
        self.say(gradient.stype)
        self.keep(gradient.tostype("default") if gradient.stype != "default" else gradient)

    def symbol(self):
        symbol, description = draw_symbol(self.random, self.side)
        self.say(description)
        return symbol

    def block(self):
        flags = self.choose([(), (), (("static_alloc", True),), (("inline_limit", 0),)])
        symbol = self.symbol()
        inputs = [self.rows() if name == "rows" else self.matrix() for name in symbol.list_inputs()]
        # With static_alloc the original counts some gradients twice, and an inlined block drops the gradient of an
        # input that it passes on. Its plain blocks have neither fault, so those are the measure.
        passes_on = not set(symbol.list_outputs()).isdisjoint(symbol.list_inputs())
        if (IS_ORIGINAL and flags) or passes_on:
            flags = (("inline_limit", 0),)
        outputs = nd.CachedOp(symbol, flags)(*inputs)
        self.keep(*outputs if isinstance(outputs, list) else [outputs])

    def bind(self):
        symbol = self.symbol()
        names = symbol.list_arguments()
        requests = {name: "null" if name == "rows" else self.choose(["write", "add", "null"]) for name in names}
        if self.choose(["given", "allocated"]) == "given":
            arguments = {name: self.rows() if name == "rows" else self.matrix() for name in names}
            gradients = {name: self.noise() for name in names if requests[name] != "null"}
            executor = symbol.bind(mx.cpu(), arguments, gradients, requests)
        else:
            shapes = {name: (self.side,) if name == "rows" else (self.side, self.side) for name in names}
            executor = symbol.simple_bind(mx.cpu(), requests, **shapes)
            with autograd.pause():
                for name in names:
                    executor.arg_dict[name][:] = self.rows() if name == "rows" else self.noise()
        executor.added = [executor.grad_dict[name] for name in names if requests[name] == "add"]
        self.executors = [*self.executors[-1:], executor]
        self.run_passes(executor)

    def run_executor(self):
        if not self.executors:
            return self.bind()
        self.run_passes(self.executors[self.choose(range(len(self.executors)))])

    def run_passes(self, executor):
        passes = self.choose(["predict", "train", "train", "predict, then differentiate"])
        outputs = executor.forward(is_train=passes == "train")
        self.keep(outputs[0].copy())
        if passes != "predict":
            # As for repeated heads, only the last gradient of an output that repeats counts in the original.
            names = executor._symbol.list_outputs()
            with adding_apart(executor.added):
                executor.backward([self.noise() * (name not in names[at + 1 :]) for at, name in enumerate(names)])

    def buckets(self):
        """A module whose buckets are numbers of rows."""

        def network(_):
            hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=self.side, name="first")
            hidden = UNARY[activation](mx.sym, hidden) if activation != "transpose" else hidden
            scores = mx.sym.FullyConnected(hidden, num_hidden=self.side, name="second")
            return mx.sym.SoftmaxOutput(scores, mx.sym.var("label")), ["data"], ["label"]

        def shapes(rows):
            return [("data", (rows, self.side))], [("label", (rows,))]

        activation = self.choose(["tanh", "sigmoid", "custom"])
        with autograd.pause():
            module = mx.mod.BucketingModule(network, self.side)
            module.bind(*shapes(self.side), grad_req=self.choose(["write", "add"]))
            weights = {f"{layer}_weight": self.noise() for layer in ("first", "second")}
            module.init_params(mx.init.Zero(), weights, allow_missing=True)
            module.init_optimizer(self.choose(["local", None]), self.choose(["sgd", "adagrad"]), {"learning_rate": 0.1})
            for _ in range(4):
                rows = self.random.randrange(max(1, self.side - 8), self.side + 1)
                data, label = shapes(rows)
                arrays = [self.noise(data[0][1])], [self.rows()[:rows]]
                batch = mx.io.DataBatch(*arrays, bucket_key=rows, provide_data=data, provide_label=label)
                is_training = self.choose([True, True, False])
                module.forward(batch, is_train=is_training)
                if is_training:
                    module.backward()
                    module.update()
            self.keep(module.get_outputs()[0].copy(), module.get_params()[0]["second_weight"].copy())

    def use_store(self):
        if self.store is None:
            self.store = mx.kv.create(self.choose(["local", "device"]))
            self.store.init("key", self.matrix())
            if self.choose(["replace", "update"]) == "update":
                self.store.set_optimizer(mx.optimizer.SGD(momentum=0.5, learning_rate=0.1))
        action = self.choose(["push", "pull", "pushpull"])
        # Without an updater, the original keeps the pushed array itself, so that later writes to it change the store.
        terms = [nd.tanh(self.matrix()) for _ in range(self.choose([1, 2]))]
        if action == "pushpull":
            self.store.pushpull("key", terms, out=self.matrix())
        elif action == "push":
            self.store.push("key", terms)
        else:
            self.store.pull("key", out=self.matrix())

    def state(self):
        """All that a program can see."""
        seen = {f"moving {index}": contents(array) for index, array in enumerate(self.moving)}
        for name, array in self.arrays.items():
            seen[name], seen[f"{name}.grad"] = contents(array), contents(array.grad)
        for index, executor in enumerate(self.executors):
            seen |= {f"executor {index} output {at}": contents(array) for at, array in enumerate(executor.outputs)}
            seen |= {f"executor {index} {name}.grad": contents(array) for name, array in executor.grad_dict.items()}
        return seen


WEIGHTS = {
    Machine.switch_mode: 7,
    Machine.constant: 5,
    Machine.variable: 5,
    Machine.attach: 1,
    Machine.unary: 10,
    Machine.binary: 14,
    Machine.broadcast: 3,
    Machine.look_up: 3,
    Machine.normalize: 2,
    Machine.function: 0.5,
    Machine.detach: 4,
    Machine.view: 6,
    Machine.write: 10,
    Machine.backward: 12,
    Machine.differentiate: 3,
    Machine.block: 6,
    Machine.bind: 2,
    Machine.run_executor: 1.5,
    Machine.buckets: 0.1,
    Machine.use_store: 2,
}


def run(seed, side=3, length=20, is_watched=True):
    """Gives, for each step, its description and then REFUSED, None, or now and then all that can be seen."""
    machine = Machine(seed, side)
    steps = [Machine.variable, Machine.constant, Machine.switch_mode]
    steps += machine.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=length)
    trace = []
    try:
        for number, step in enumerate(steps):
            machine.said = [step.__name__]
            try:
                step(machine)
                outcome = None
            except mx.MXNetError as error:
                outcome = REFUSED, str(error).strip().splitlines()[-1]
            trace.append((" ".join(machine.said), outcome))
            if is_watched and (outcome or number % 4 == 3 or number == len(steps) - 1):
                trace.append(("look", machine.state()))
        nd.waitall()
    except mx.MXNetError as error:
        trace.append(("wait", (REFUSED, str(error).strip().splitlines()[-1])))
    finally:
        autograd.set_recording(False)
        autograd.set_training(False)
        with contextlib.suppress(mx.MXNetError):
            nd.waitall()
    return trace
