"""abuse.py exports|operators SEED ROUNDS [SKIPPED]: makes seeded wrong calls, and prints those that end in a panic.

Each call is announced first, so that a crash or a hang can be traced to it.
"""

import ctypes
import faulthandler
import random
import re
import resource
import sys

import mxnet as mx
import numpy as np
from libraries import ROOT
from running import call, cases, to_library

SECONDS = 60
ADDRESS_SPACE = 3 << 30
LIBRARY = mx.base._LIB
NUMBERS = [0, -1, 1, 2, 3, -7, 100, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.0, 1e-30, 1e30, float("nan"), float("inf")]
DTYPES = ["float32", "float64", "float16", "int32", "int64", "int8", "uint8", "bool"]


def prototypes():
    text = "".join(path.read_text() for path in sorted((ROOT / "include").rglob("*.h")))
    found = re.findall(r"^int ((?:MX|NN)\w+)\(([^;]*)\);", re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S), re.M)
    return {name: re.split(r",(?![^()]*\))", parameters) for name, parameters in found if "=" not in parameters}


def wrong_export_calls(rng):
    stale = mx.nd.ones(1).handle.value
    for name, parameters in prototypes().items():
        x = mx.sym.var("x")
        owners = {"NDArray": mx.nd.ones(2), "Symbol": x + 1, "KVStore": mx.kv.create()}
        owners |= {"Executor": (x + 1).simple_bind(mx.cpu(), x=(2,)), "CachedOp": mx.nd.CachedOp(x + 1)}

        def argument(parameter, name=name, owners=owners):
            if re.search(r"\(|Func\b|Callback|Updater|Creator \w*prop|Controller|Deleter|Completion", parameter):
                return None
            if "*" in parameter or "DLManaged" in parameter or re.search(r"(Context|Engine\w+)Handle", parameter):
                return rng.choice([None, ctypes.create_string_buffer(4096)])
            if "Handle" in parameter or "Creator" in parameter:
                alive = [owner.handle for kind, owner in owners.items() if kind in parameter or rng.random() < 0.1]
                return rng.choice([None, ctypes.c_void_p(stale), *(alive * 2 if "Free" not in name else [])])
            # These numbers would name the process's own descriptors.
            return ctypes.c_int64(-1 if "shared_" in parameter else rng.choice([0, 1, 2]))

        arguments = [argument(parameter) for parameter in parameters]
        function = getattr(LIBRARY, name)
        yield f"{name}{arguments}", lambda f=function, given=arguments: mx.base.check_call(f(*given))


def wrong_value(rng, value):
    if isinstance(value, (tuple, list)):
        changed = [wrong_value(rng, item) if rng.random() < 0.5 else item for item in value]
        return tuple(rng.choice([changed, changed, value[1:], [*value, 1], []]))
    return not value if isinstance(value, bool) else rng.choice(REALS if isinstance(value, float) else NUMBERS)


def wrong_array(rng, array):
    shape, kind = list(array.shape), rng.randrange(5)
    if kind == 0:
        return array.astype(rng.choice(DTYPES))
    if kind == 1 and array.size:
        array = array.copy()
        array.flat[rng.randrange(array.size)] = rng.choice([-1, -100, 100] + REALS * (array.dtype.kind == "f"))
        return array
    if kind == 2 or not shape:
        return np.resize(array, rng.choice([shape[1:], shape[:-1], [*shape, 2], []]))
    shape[rng.randrange(len(shape))] = rng.choice([0, 0, 1, 2, 7])
    return np.resize(array, shape)


def wrong_operator_calls(rng):
    for key, case in cases().items():
        params, arrays = dict(case.params), case.arrays(rng.choice(case.dtypes))
        for _ in range(rng.choice([1, 1, 2])):
            if params and rng.random() < 0.4:
                name = rng.choice(list(params))
                params[name] = wrong_value(rng, params[name])
            elif arrays:
                chosen, state = rng.choice(arrays), rng.random()
                # Arrays that must be alike often change alike, which gets past the shape rules.
                is_chosen = [each is chosen or (each.shape == chosen.shape and rng.random() < 0.6) for each in arrays]
                arrays = [wrong_array(random.Random(state), a) if it else a for a, it in zip(arrays, is_chosen)]

        def run(case=case, params=params, arrays=arrays):
            with mx.np_shape(case.numpy or any(0 in array.shape or not array.shape for array in arrays)):
                inputs = to_library(arrays)
                for each in inputs:
                    each.attach_grad()
                with mx.autograd.record():
                    outputs = call(case.but(params=params), inputs)
                mx.nd.waitall()
                mx.autograd.backward(outputs)

        yield f"{key} {params} {[(array.shape, array.dtype.name) for array in arrays]}", run


def main(kind, seed, rounds, skipped=0):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    rng, calls = random.Random(int(seed)), {"exports": wrong_export_calls, "operators": wrong_operator_calls}[kind]
    np.seterr(all="ignore")
    refused = 0
    for index, (text, run) in enumerate(each for _ in range(int(rounds)) for each in calls(rng)):
        print("CALL", index, text, flush=True)
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        for step in [run, mx.nd.waitall] * (index >= int(skipped)):
            try:
                step()
            except Exception as error:
                refused += 1
                if "internal error" in str(error):
                    print("PANIC", text, str(error).splitlines()[-1])
    print("DONE", mx.nd.ones(3).sum().asscalar(), refused / index)


if __name__ == "__main__":
    main(*sys.argv[1:])
