"""Passes batches from a data loader's workers through shared memory, which each system does in its own way."""

import mxnet as mx
import numpy as np

if __name__ == "__main__":
    rows = np.arange(120, dtype="float32").reshape(40, 3)
    loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(rows), batch_size=4, num_workers=2)
    np.testing.assert_array_equal(np.concatenate([batch.asnumpy() for batch in loader]), rows)
    print("The batches came whole.")
