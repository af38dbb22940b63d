"""Which whole numbers an input of a symbol may hold, going by the operators that read it as ids or lengths."""

import json
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy

from .models import Shapes

Node = Dict[str, Any]

# These hand on their inputs' values as they are.
REARRANGING = set(
    "BlockGrad Concat Flatten Reshape SliceChannel SwapAxis _copy _np_copy _np_reshape _np_squeeze _np_transpose "
    "_npi_broadcast_to _npi_concatenate _npi_flip _npi_stack _npx_reshape _split_v2 broadcast_axis broadcast_to "
    "expand_dims repeat reverse slice slice_axis squeeze stack tile transpose".split()
)
# These do so for their first input, and take a shape from the second.
SHAPED_LIKE = {"broadcast_like", "reshape_like", "slice_like"}
CASTS = {"Cast", "amp_cast"}
# The sign with which each adds its scalar.
SHIFTS = {"_plus_scalar": 1, "_minus_scalar": -1, "_npi_add_scalar": 1, "_npi_subtract_scalar": -1}
POSITIONS = {"_arange", "_contrib_arange_like", "_npi_arange"}
ORDERINGS = {
    *(f"{prefix}_{name}" for prefix in ["", "broadcast"] for name in ["lesser", "lesser_equal"]),
    *(f"{prefix}_{name}" for prefix in ["", "broadcast", "_npi"] for name in ["greater", "greater_equal"]),
    *["_npi_less", "_npi_less_equal"],
}


class Accepted(NamedTuple):
    """From `least` to `most`, both included, and in a type if the reader insists on one."""

    least: int
    most: int
    dtype: Optional[str] = None


def indices(count: int) -> Accepted:
    return Accepted(0, count - 1)


def is_set(node: Node, flag: str) -> bool:
    return node.get("attrs", {}).get(flag) in ("True", "true", "1")


def number(node: Node, key: str, default: int) -> int:
    text = node.get("attrs", {}).get(key, "None")
    return default if text == "None" else int(float(text))


class Graph:
    """A symbol's nodes, without those inside loops and conditions."""

    def __init__(self, symbol: Any, shapes: Shapes) -> None:
        self.json = json.loads(symbol.tojson())
        self.nodes: List[Node] = self.json["nodes"]
        self.shapes = shapes
        # For each node, those that read it and which of their inputs it is.
        self.readers: List[List[Tuple[int, int]]] = [[] for _ in self.nodes]
        for reader, node in enumerate(self.nodes):
            for place, entry in enumerate(node["inputs"]):
                self.readers[entry[0]].append((reader, place))

    def shape_of(self, entry: List[int]) -> Tuple[int, ...]:
        import mxnet

        with_entry = mxnet.sym.load_json(json.dumps({**self.json, "heads": [entry, *self.json["heads"]]}))
        shape: Tuple[int, ...] = with_entry.infer_shape_partial(**self.shapes)[1][0]
        if not shape or min(shape) <= 0:
            raise ValueError(f"the shape of {self.nodes[entry[0]]['name']} is not known; give the inputs with --inputs")
        return shape

    def accepted_for(self, variable: str) -> Optional[Accepted]:
        """What all the readers accept, or None if none takes it for ids or lengths."""
        starts = [at for at, node in enumerate(self.nodes) if node["op"] == "null" and node["name"] == variable]
        demands = list(self.demands_on(starts))
        if not demands:
            return None
        least = max(demand.least for demand in demands)
        most = min(demand.most for demand in demands)
        if least > most:
            raise ValueError(f"no number suits all that read {variable}; give it with --inputs")
        return Accepted(least, most, next((demand.dtype for demand in demands if demand.dtype), None))

    def demands_on(self, starts: List[int]) -> Iterator[Accepted]:
        # A node that holds the variable's values, what has been added to them, and whether they were converted.
        pending = [(start, 0, False) for start in starts]
        seen = set(pending)
        while pending:
            holder, shift, is_cast = pending.pop()
            for reader, place in self.readers[holder]:
                node = self.nodes[reader]
                if hands_on(node, place):
                    added = SHIFTS.get(node["op"], 0) * number(node, "scalar", 0)
                    state = (reader, shift + added, is_cast or node["op"] in CASTS)
                    if state not in seen:
                        seen.add(state)
                        pending.append(state)
                    continue
                demand = self.demand_of(node, place)
                if demand:
                    yield Accepted(demand.least - shift, demand.most - shift, None if is_cast else demand.dtype)

    def demand_of(self, node: Node, place: int) -> Optional[Accepted]:
        """What an operator accepts as its input at a place."""
        operator, inputs = node["op"], node["inputs"]

        def dimension(axis: int) -> int:
            return self.shape_of(inputs[0])[axis]

        if operator in ORDERINGS:
            return self.lengths_beside(inputs[1 - place])
        if place == 0:
            if operator.lower().endswith("embedding"):
                # float16 does not hold the ids of a real vocabulary.
                return indices(number(node, "input_dim", 0))._replace(dtype="float32")
            return indices(number(node, "depth", 0)) if operator == "one_hot" else None
        if operator in ("take", "pick"):
            return indices(dimension(number(node, "axis", 0 if operator == "take" else -1)))
        if operator in ("batch_take", "softmax_cross_entropy", "SVMOutput"):
            return indices(dimension(1))
        if operator == "gather_nd":
            indexed_axes = self.shape_of(inputs[1])[0]
            return indices(min(self.shape_of(inputs[0])[:indexed_axes]))
        if operator in ("SequenceMask", "SequenceLast", "SequenceReverse"):
            return Accepted(1, dimension(number(node, "axis", 0)))
        if operator == "softmax":
            return Accepted(1, dimension(number(node, "axis", -1)), "int32")
        if operator == "RNN" and is_set(node, "use_sequence_length") and place == len(inputs) - 1:
            return Accepted(1, dimension(0), "int32")
        if operator == "SoftmaxOutput":
            return self.classes_of(node)
        return self.ctc_demand(node, place) if operator == "CTCLoss" else None

    def classes_of(self, node: Node) -> Optional[Accepted]:
        data, label = map(self.shape_of, node["inputs"])
        if label == data:
            # It takes probabilities then.
            return None
        if is_set(node, "multi_output"):
            return indices(data[1])
        return indices(data[-1] if is_set(node, "preserve_shape") else int(numpy.prod(data[1:])))

    def ctc_demand(self, node: Node, place: int) -> Accepted:
        steps, _, alphabet = self.shape_of(node["inputs"][0])
        longest_label = self.shape_of(node["inputs"][1])[1]
        if place == 1:
            # Either end of the alphabet may be the blank.
            return Accepted(1, max(1, alphabet - 2))
        if place == 2 and is_set(node, "use_data_lengths"):
            # A label that repeats itself needs blanks between.
            return Accepted(min(2 * longest_label, steps), steps)
        return Accepted(1, longest_label)

    def lengths_beside(self, entry: List[int]) -> Optional[Accepted]:
        """A mask is made by comparing lengths with the positions 0, 1, 2 and so on."""
        while hands_on(self.nodes[entry[0]], 0):
            entry = self.nodes[entry[0]]["inputs"][0]
        is_positions = self.nodes[entry[0]]["op"] in POSITIONS
        return Accepted(1, max(self.shape_of(entry))) if is_positions else None


def hands_on(node: Node, place: int) -> bool:
    operator = node["op"]
    return operator in {*REARRANGING, *CASTS, *SHIFTS} or (operator in SHAPED_LIKE and place == 0)
