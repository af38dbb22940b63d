"""What a server does with a pickled optimizer, done by a worker for its own store."""

import ctypes
import pickle
from typing import Any

import mxnet


def adopt(handle: int, pickled: bytes) -> None:
    borrowed: Any = type("Borrowed", (mxnet.kvstore.KVStore,), {"__del__": lambda self: None})
    store = borrowed(ctypes.c_void_p(handle))
    store._set_updater(mxnet.optimizer.get_updater(pickle.loads(pickled)))
    # The library holds only the address of the callback, which this object owns.
    vars(mxnet.kvstore).setdefault("_mxide_updaters", {})[handle] = store
