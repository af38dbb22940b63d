"""Random calls: a case of tests/operators/cases, changed in one or two ways."""

import dataclasses
import re
import zlib

import numpy as np
from table import FLOATS, NUMBERS, all_cases

MOST_ELEMENTS = 3000
INTEGERS = [-3, -2, -1, 0, 1, 2, 3, 4, 5, 7]
REALS = [-2.5, -1, -0.5, 0, 0.125, 0.5, 1, 1.5, 2, 3.75]
AWKWARD_VALUES = {
    "zero": [0],
    "negative": [-1, -2, -0.5],
    "large": [5, 9, 20, 100],
    "nan": [np.nan],
    "infinite": [np.inf, -np.inf],
}


@dataclasses.dataclass
class Call:
    operator: str
    name: str  # The operator's name or one of its aliases.
    arrays: list
    params: dict
    differentiable: list
    storage: list
    is_train: bool
    numpy: bool
    changes: list
    seed: int

    def varied(self):
        """The inputs whose gradients are compared."""
        pairs = enumerate(zip(self.arrays, self.differentiable))
        return [index for index, (array, is_wanted) in pairs if is_wanted and array.dtype.kind == "f"]

    def head_gradients(self, outputs):
        rng = np.random.RandomState(self.seed)
        return [np.asarray(rng.uniform(1, 2, output.shape), output.dtype) for output in outputs]

    def __str__(self):
        def describe(array, storage):
            return f"{array.dtype}{list(array.shape)}" + ("" if storage == "default" else f" {storage}")

        arguments = [*map(describe, self.arrays, self.storage), *(f"{key}={text}" for key, text in self.params.items())]
        modes = ["training"] * self.is_train + ["np_shape"] * self.numpy
        return f"{self.name}({', '.join(arguments)}) [{', '.join(modes + self.changes)}]"


class Changes:
    """Each public method changes the call in one way, and returns a word for what it did."""

    def __init__(self, call, rng, registry):
        self.call = call
        self.rng = rng
        self.registry = registry

    def _pick(self, options):
        return options[self.rng.randint(len(options))]

    def _any_input(self):
        return self.rng.randint(len(self.call.arrays))

    def _resize(self, index, shape):
        array = self.call.arrays[index]
        if np.prod(shape) <= MOST_ELEMENTS and (self.call.numpy or (shape and all(shape))):
            self.call.arrays[index] = np.resize(array, shape).astype(array.dtype)

    def _convert(self, index, dtype):
        array = self.call.arrays[index]
        if dtype not in FLOATS:
            array = np.nan_to_num(array * (3 if self.call.differentiable[index] else 1)).clip(-100, 100)
        self.call.arrays[index] = np.asarray(np.abs(array) if dtype == "uint8" else array).astype(dtype)

    def all_types(self):
        old, new = self.call.arrays[0].dtype, self._pick([*NUMBERS, "bool"])
        for index in [index for index, array in enumerate(self.call.arrays) if array.dtype == old]:
            self._convert(index, new)
        return "types"

    def one_type(self):
        self._convert(self._any_input(), self._pick(NUMBERS))
        return "type"

    def values(self):
        index, kind = self._any_input(), self._pick([*AWKWARD_VALUES, "ties"])
        array = self.call.arrays[index]
        if kind == "ties":
            changed = np.round(array.astype("float64"))
        elif array.dtype.kind == "f" or kind in ["zero", "large"] or (kind == "negative" and array.dtype.kind == "i"):
            is_replaced = self.rng.uniform(size=array.shape) < max(0.2, 1.5 / max(array.size, 1))
            changed = np.where(is_replaced, self.rng.choice(AWKWARD_VALUES[kind], array.shape), array)
        else:
            return "nothing"
        self.call.arrays[index] = np.asarray(changed).astype(array.dtype)
        return f"{kind} in {index}"

    def length(self):
        """Changes a length wherever it occurs, so that the call is likely to stay valid."""
        old = self._pick(self.call.arrays[self._any_input()].shape or [1])
        new = self._pick([0] * self.call.numpy + [1, 1, 2, 3, 4, 6, 9])
        for index, array in enumerate(self.call.arrays):
            self._resize(index, [new if dim == old else dim for dim in array.shape])
        if self.rng.randint(2):
            self.call.params = {
                key: re.sub(rf"(?<![\w.-]){old}(?![\w.])", str(new), text) for key, text in self.call.params.items()
            }
        return "length"

    def rank(self):
        reshape = self._pick(
            [
                lambda shape: [1, *shape],
                lambda shape: [2, *shape],
                lambda shape: [*shape, 1],
                lambda shape: [*shape, 2],
                lambda shape: shape[1:],
                lambda shape: shape[:-1],
                lambda shape: [int(np.prod(shape))],
                lambda shape: [*shape[:-1], 1],
                lambda shape: [dim + 1 for dim in shape],
            ]
        )
        for index in self._pick([range(len(self.call.arrays)), [self._any_input()]]):
            self._resize(index, list(reshape(self.call.arrays[index].shape)))
        return "rank"

    def storage(self):
        kind = self._pick(["csr", "row_sparse"])
        for index in self._pick([range(len(self.call.arrays)), [0], [self._any_input()]]):
            array = self.call.arrays[index]
            if array.size and array.dtype.kind == "f" and (array.ndim == 2 or (array.ndim and kind == "row_sparse")):
                cells = array.shape if kind == "csr" else [len(array)] + [1] * (array.ndim - 1)
                self.call.arrays[index] = np.where(self.rng.uniform(size=cells) < 0.6, array, 0).astype(array.dtype)
                self.call.storage[index] = kind
        return "storage"

    def _tuple(self, old, numbers):
        items = re.findall(r"None|-?[\d.]+(?:e-?\d+)?", old)
        if items and self.rng.randint(3):
            items[self.rng.randint(len(items))] = self._pick(numbers)
        else:
            items = [self._pick(numbers) for _ in range(self._pick([0, 1, 1, 2, 2, 3, len(items)]))]
        return "(" + "".join(f"{item}," for item in items) + ")"

    def _value(self, type_text, old):
        kind = re.split(r", ?(?:optional|required)", type_text)[0]
        if "None" in kind and self.rng.randint(5) == 0:
            return "None"
        if kind.startswith("{"):
            return self._pick([choice for choice in re.findall(r"'([^']*)'", kind) if choice != "bfloat16"])
        if kind.startswith("boolean"):
            return self._pick(["True", "False", "true", "0"])
        if kind.startswith(("int", "long")):
            return self._pick([number for number in INTEGERS if number >= 0 or "non-negative" not in kind])
        if kind.startswith(("float", "double", "real_t")):
            return self._pick(REALS)
        if kind.startswith(("Shape", "tuple")):
            return self._tuple(old, REALS if "float" in kind or "double" in kind else [0, 1, 2, *INTEGERS])
        return None

    def parameter(self):
        """Draws a parameter by its type text."""
        _, count_key, arguments, _ = self.registry[self.call.operator]
        fields = [(key, text) for key, text in arguments if key != count_key and not text.startswith(b"NDArray")]
        if not fields:
            return "nothing"
        key, type_text = (text.decode() for text in self._pick(fields))
        value = self._value(type_text, self.call.params.get(key, ""))
        if value is not None:
            self.call.params[key] = str(value)
        return key

    def fewer_parameters(self):
        self.call.params.pop(self._pick([*self.call.params, ""]), None)
        return "default"

    def stray_parameter(self):
        self.call.params["stray"] = "1"
        return "stray"

    def mode(self):
        self.call.is_train = not self.call.is_train
        return "mode"

    def shape_semantics(self):
        self.call.numpy = True
        return "semantics"


# How often each change is made.
OF_INPUTS = {"values": 7, "length": 4, "rank": 4, "all_types": 3, "one_type": 2, "storage": 2}
OF_ANY_CALL = {"parameter": 12, "fewer_parameters": 1, "mode": 1, "shape_semantics": 1, "stray_parameter": 0.3}


class Calls:
    """The calls of each operator that the original has, given its registry."""

    def __init__(self, registry):
        self.registry = registry
        self.names = {}
        for name, entry in sorted(registry.items()):
            self.names.setdefault(entry[0], []).append(name)
        self.cases = {}
        for case in all_cases().values():
            if case.operator in registry and all(array.size <= MOST_ELEMENTS for array in case.arrays("float32")):
                self.cases.setdefault(registry[case.operator][0], []).append(case)

    def plain(self, operator, case, rng, seed):
        return Call(
            operator=operator,
            name=str(rng.choice(self.names[operator])),
            arrays=case.arrays(case.dtypes[0], rng),
            params={key: str(value) for key, value in case.params.items()},
            differentiable=[source.differentiable for source in case.inputs],
            storage=["default"] * len(case.inputs),
            is_train=case.is_train,
            numpy=case.numpy or operator.startswith("_np"),
            changes=[],
            seed=seed,
        )

    def draw(self, operator, number, change=None):
        """The same arguments always give the same call, while the operator's cases stay the same."""
        rng = np.random.RandomState(zlib.crc32(f"{operator} {number}".encode()))
        case = self.cases[operator][rng.randint(len(self.cases[operator]))]
        call = self.plain(operator, case, rng, seed=number)
        weights = {**OF_ANY_CALL, **(OF_INPUTS if call.arrays else {})}
        if not case.params and call.arrays:
            weights["parameter"] /= 3
        chances = np.array(list(weights.values())) / sum(weights.values())
        chosen = list(rng.choice(list(weights), rng.choice([1, 1, 2]), p=chances))
        if change in weights:
            chosen[0] = change
        changes = Changes(call, rng, self.registry)
        with np.errstate(all="ignore"):
            # Storage goes last, as it suits only some shapes and types.
            call.changes = [getattr(changes, name)() for name in sorted(chosen, key="storage".__eq__)]
        return call

    def emptied(self, operator):
        """The operator's first valid case, with each length of its first input made 0 in turn."""
        for case in [case for case in self.cases[operator] if case.error is None and case.inputs][:1]:
            whole = self.plain(operator, case, np.random.RandomState(0), seed=0)
            for length in sorted(set(whole.arrays[0].shape)):
                arrays = [
                    array[(*(slice(0 if dim == length else None) for dim in array.shape), ...)]
                    for array in whole.arrays
                ]
                yield dataclasses.replace(whole, arrays=arrays, numpy=True, changes=["emptied"])
