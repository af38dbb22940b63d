"""memory_caps.py GROUP STEP: makes each call of a group with ever more room, STEP megabytes at a time, until it works.

A call must give its usual result or say that memory ran out. Each has a child process, so an abort names its call.
"""

import contextlib
import ctypes
import io
import os
import resource
import sys
import traceback
import zlib
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
from mxnet import nd
from PIL import Image

# A vector with a number for each element is then larger than both a step and what the library's reserve would serve.
N = 1 << 20
SIDE = 1 << 10
MOST_ROOM = 1 << 30


def uniform(*shape):
    return nd.random.uniform(shape=shape)


def integers(bound, *shape):
    return nd.random.randint(0, bound, shape=shape).astype("float32")


def call(function, *inputs, **settings):
    return lambda: function(*inputs, **settings)


def numpy_call(function, *inputs, **settings):
    return call(function, *[each.as_np_ndarray() for each in inputs], **settings)


def gradient(function, first, *others, **settings):
    first.attach_grad()

    def differentiate():
        with mx.autograd.record():
            output = function(first, *others, **settings)
        output.backward()
        return first.grad

    return differentiate


def boxes(*batch):
    corners = uniform(*batch, 2)
    return nd.concat(corners, corners + 0.5, dim=len(batch))


def csr(rows=N // 4, columns=8):
    return (uniform(rows, columns) > 0.5).tostype("csr")


def row_sparse():
    return (uniform(N, 1) > 0.3).tostype("row_sparse")


def ring(count):
    ids = np.arange(count)
    return nd.sparse.csr_matrix((ids, (ids + 1) % count, np.arange(count + 1)), shape=(count, count), dtype="int64")


def saved(name, contents):
    with open(name, "wb") as file:
        file.write(contents)
    return name


def encoded(kind, side=SIDE, **options):
    file = io.BytesIO()
    Image.linear_gradient("L").resize((side, side)).convert("RGB").save(file, kind, **options)
    return file.getvalue()


def decoding(kind, **options):
    return call(mx.image.imdecode, nd.array(np.frombuffer(encoded(kind, **options), "uint8"), dtype="uint8"))


def first_batch(iterator, **settings):
    return lambda: next(iterator(prefetch_buffer=1, **settings)).data


def records(*contents):
    writer = mx.recordio.MXRecordIO("data.rec", "w")
    for record in contents:
        writer.write(record)
    writer.close()
    return "data.rec"


def through_c(function, handle):
    """For a function that gives bytes, which Python would copy."""

    def run():
        address, size = ctypes.c_void_p(), ctypes.c_size_t()
        mx.base.check_call(function(handle(), ctypes.byref(address), ctypes.byref(size)))
        return nd.array([size.value])

    return run


def long_record():
    reader = mx.recordio.MXRecordIO(records(bytes(8 * N)), "r")

    def rewound():
        reader.reset()
        return reader.handle

    return through_c(mx.base._LIB.MXRecordIOReaderReadRecord, rewound)


def raw_bytes():
    array = uniform(2 * N)
    return through_c(
        lambda handle, address, size: mx.base._LIB.MXNDArraySaveRawBytes(handle, size, address), lambda: array.handle
    )


def params_file(arrays):
    nd.save("arrays.params", arrays)
    return call(nd.load, "arrays.params")


def npz_file():
    np.savez("arrays.npz", np.ones((SIDE, SIDE), order="F"))
    return call(nd.load, "arrays.npz")


def mnist():
    count = N // 2
    images = saved("images", np.array([0x803, count, 2, 2], ">u4").tobytes() + bytes(4 * count))
    labels = saved("labels", np.array([0x801, count], ">u4").tobytes() + bytes(count))
    return first_batch(mx.io.MNISTIter, image=images, label=labels, batch_size=count, silent=True)


def image_records():
    record = mx.recordio.pack(mx.recordio.IRHeader(0, 1, 0, 0), encoded("JPEG"))
    return first_batch(
        mx.io.ImageRecordIter, path_imgrec=records(record), data_shape=(3, SIDE, SIDE), batch_size=1, verbose=False
    )


def symbol_file():
    mx.sym.Group([mx.sym.var(f"x{index}") + 1 for index in range(5000)]).save("symbol.json")
    return lambda: nd.array([len(mx.sym.load("symbol.json"))])


# Each entry makes its inputs, and gives the call.
GROUPS = {
    "tensors": {
        "take": lambda: gradient(nd.take, uniform(100), integers(100, N)),
        "pick": lambda: call(nd.pick, uniform(N, 2), integers(2, N)),
        "gather_nd": lambda: call(nd.gather_nd, uniform(9, 9), integers(9, 2, N)),
        "boolean_mask": lambda: call(nd.contrib.boolean_mask, uniform(N), nd.ones(N)),
        "argsort": lambda: call(nd.argsort, nd.arange(N)),
        "cumsum": lambda: call(nd.cumsum, uniform(2, N), axis=0),
        "unique": lambda: numpy_call(mx.np.unique, nd.arange(N // 4), return_inverse=True),
        "delete": lambda: numpy_call(mx.np.delete, uniform(N), nd.arange(0, N, 2, dtype="int64")),
        "insert": lambda: numpy_call(mx.np.insert, uniform(9), nd.zeros(N, dtype="int64"), uniform(N)),
        "float16": lambda: call(nd.softmax, uniform(SIDE, SIDE).astype("float16")),
        "adam": lambda: call(nd.adam_update, uniform(N), uniform(N), nd.zeros(N), nd.zeros(N), lr=1, beta1=1, beta2=1),
    },
    "layers": {
        "Convolution": lambda: gradient(
            nd.Convolution,
            uniform(1, 1, SIDE // 2, SIDE),
            uniform(2, 1, 2, 2),
            kernel=(2, 2),
            num_filter=2,
            no_bias=True,
        ),
        "Pooling": lambda: gradient(nd.Pooling, uniform(1, 2, SIDE // 2, SIDE), kernel=(2, 2), stride=(2, 2)),
        "SoftmaxOutput": lambda: gradient(nd.SoftmaxOutput, uniform(N // 2, 2), integers(2, N // 2)),
        "SVMOutput": lambda: gradient(nd.SVMOutput, uniform(N // 2, 2), integers(2, N // 2)),
        "cross_entropy": lambda: call(nd.softmax_cross_entropy, uniform(N // 2, 2), integers(2, N // 2)),
        "SequenceLast": lambda: call(nd.SequenceLast, uniform(2, N), nd.ones(N), use_sequence_length=True),
        "CTCLoss": lambda: call(nd.CTCLoss, uniform(1, N // 8, 2), nd.ones((N // 8, 1))),
        "BilinearSampler": lambda: call(nd.BilinearSampler, uniform(1, 1, 9, 9), uniform(1, 2, SIDE, SIDE // 2)),
        "BilinearResize2D": lambda: call(nd.contrib.BilinearResize2D, uniform(1, 1, 1, 9), height=1, width=N // 4),
        "ROIAlign": lambda: call(nd.contrib.ROIAlign, uniform(1, 1, 9, 9), nd.zeros((N // 32, 5)), (2, 2), 1),
        "count_sketch": lambda: call(nd.contrib.count_sketch, uniform(1, N), nd.zeros((1, N)), uniform(1, N), 2),
        "fft": lambda: call(nd.contrib.fft, uniform(1, 65539)),
        "quantize": lambda: call(nd.contrib.quantize_v2, uniform(4 * N)),
    },
    "detection": {
        "box_nms": lambda: call(nd.contrib.box_nms, nd.concat(uniform(N // 2, 2), boxes(N // 2)), topk=100),
        "box_iou": lambda: call(nd.contrib.box_iou, boxes(1), boxes(N // 2)),
        "matching": lambda: call(nd.contrib.bipartite_matching, nd.ones((SIDE, SIDE // 2)), threshold=0),
        "MultiBoxTarget": lambda: call(
            nd.contrib.MultiBoxTarget, boxes(1, N // 2), uniform(1, 1, 5), uniform(1, 2, N // 2)
        ),
        "MultiBoxDetection": lambda: call(
            nd.contrib.MultiBoxDetection, uniform(1, 2, N // 2), uniform(1, 2 * N), boxes(1, N // 2), nms_topk=100
        ),
        "Proposal": lambda: call(
            nd.contrib.Proposal, uniform(1, 24, 200, 200), uniform(1, 48, 200, 200), nd.array([[3200, 3200, 1]])
        ),
    },
    "random": {
        "choice": lambda: call(mx.np.random.choice, N // 2, N // 4, replace=False),
        "weighted_choice": lambda: call(mx.np.random.choice, N // 2, 9, replace=False, p=mx.np.ones(N // 2) / (N // 2)),
        "zipfian": lambda: call(nd._internal._sample_unique_zipfian, 9, shape=(N // 4, 1)),
        "shuffle": lambda: call(nd.shuffle, uniform(N)),
    },
    "matrices": {
        "inverse": lambda: call(nd.linalg.inverse, nd.eye(512)),
        "gelqf": lambda: call(nd.linalg.gelqf, uniform(2, N // 8)),
        "syevd": lambda: call(nd.linalg.syevd, nd.eye(384)),
        "svd": lambda: numpy_call(mx.np.linalg.svd, nd.eye(384)),
        "eig": lambda: numpy_call(mx.np.linalg.eig, nd.diag(nd.arange(384))),
    },
    "sparse": {
        "to_csr": lambda: call(nd.cast_storage, uniform(SIDE, SIDE), "csr"),
        "to_dense": lambda: call(nd.cast_storage, csr(), "default"),
        "add": lambda: call(nd.elemwise_add, csr(N // 8), csr(N // 8)),
        "multiply": lambda: call(nd.elemwise_mul, row_sparse(), row_sparse()),
        "add_n": lambda: call(nd.add_n, row_sparse(), row_sparse()),
        "dot": lambda: call(nd.dot, csr(N // 16, 32), uniform(N // 16, 17), transpose_a=True),
        "dot by a vector": lambda: call(nd.dot, csr(4, N // 2), uniform(4, 1), transpose_a=True),
        "slice": lambda: call(nd.slice, csr(), (0, 1), (N // 4, 8)),
        "concat": lambda: call(nd.concat, csr(N // 8), csr(N // 8), dim=0),
        "retain": lambda: call(nd.sparse.retain, row_sparse(), nd.arange(N)),
        "sgd": lambda: call(nd.sgd_update, uniform(N, 1), row_sparse(), lr=1),
        "subgraph": lambda: call(
            nd.contrib.dgl_subgraph, ring(N // 4), nd.arange(N // 4, dtype="int64"), return_mapping=False
        ),
    },
    "images": {
        "jpeg": lambda: decoding("JPEG", progressive=True, subsampling=0),
        "png": lambda: decoding("PNG"),
        "bmp": lambda: decoding("BMP"),
        "tiff": lambda: decoding("TIFF"),
        "resize": lambda: call(mx.image.imresize, nd.ones((2, 2, 3), dtype="uint8"), N // 4, 1),
        "ImageRecordIter": image_records,
    },
    "files": {
        "csv_rows": lambda: first_batch(
            mx.io.CSVIter, data_csv=saved("rows.csv", b"1\n" * (N // 16)), data_shape=(1,), batch_size=N // 16
        ),
        "csv_line": lambda: first_batch(
            mx.io.CSVIter, data_csv=saved("line.csv", b"1," * (N // 8)), data_shape=(N // 8,), batch_size=1
        ),
        "libsvm": lambda: first_batch(
            mx.io.LibSVMIter,
            data_libsvm=saved("line.svm", b"0" + b" 1:1 0:1" * (N // 8)),
            data_shape=(2,),
            batch_size=1,
        ),
        "mnist": mnist,
        "record": long_record,
        "params": lambda: params_file([uniform(N), csr()]),
        "npz": npz_file,
        "raw_bytes": raw_bytes,
        "symbol": symbol_file,
    },
}


def finished(run):
    mx.random.seed(1)
    outputs = run()
    nd.waitall()
    return outputs if isinstance(outputs, (list, tuple)) else [outputs]


def digests(outputs):
    """LibSVM's repeated columns have no dense form in Python, so a sparse array counts by its values."""
    dense = [each.data if isinstance(each, nd.sparse.BaseSparseNDArray) else each for each in outputs]
    return [zlib.crc32(each.asnumpy().tobytes()) for each in dense]


def within(room, run):
    """The call's outputs, or None if it ran out of memory."""
    mx.cpu().empty_cache()
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.RLIM_INFINITY))
    try:
        return finished(run)
    except mx.MXNetError as error:
        if "out of memory" not in str(error):
            raise
    except MemoryError:
        pass  # Python is under the same cap.
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    # What else the failed call left behind must not count against the next.
    with contextlib.suppress(mx.MXNetError):
        nd.waitall()
    return None


def check(make, step):
    run = make()
    nd.waitall()
    for room in range(1 << 20, MOST_ROOM, step):
        outputs = within(room, run)
        if outputs is not None:
            assert room > 1 << 20, "the call is too small to meet any cap"
            assert digests(outputs) == digests(finished(run))
            return
    raise AssertionError("no room is enough")


def status_in_child(make, step):
    child = os.fork()
    if child == 0:
        try:
            # The main thread's stack grows as it is used, which a cap could refuse. Another's is there from the start.
            ThreadPoolExecutor().submit(check, make, step).result()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    step = int(float(sys.argv[2]) * (1 << 20))
    statuses = {name: status_in_child(make, step) for name, make in GROUPS[sys.argv[1]].items()}
    failures = {name: status for name, status in statuses.items() if status != 0}
    sys.exit(f"these calls ended badly: {failures}" if failures else 0)
