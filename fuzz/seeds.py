"""seeds.py FOLDER: writes first inputs for each fuzz target, in a folder of its name."""

import io
import json
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import mxnet as mx
import numpy as np
import scipy.sparse
from image_files import FILES
from PIL import Image
from running import cases, symbol

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures/0.1"
Seeds = Iterator[bytes]


def params() -> Seeds:
    yield from (path.read_bytes() for path in FIXTURES.glob("*.params"))
    dense = mx.nd.array([[0, 1, 0], [0, 0, 0], [2, 0, 3]])
    for storage in ["default", "csr", "row_sparse"]:
        for array in [dense.tostype(storage), mx.nd.zeros((2, 2), stype=storage)]:
            with tempfile.NamedTemporaryFile() as file:
                mx.nd.save(file.name, {"a": array})
                yield Path(file.name).read_bytes()
    values = dense.asnumpy()
    writers: list[Callable[[io.BytesIO], None]] = [
        lambda file: np.save(file, values.astype(">i2", order="F")),
        lambda file: np.savez(file, weight=values, count=np.uint64(1)),
        lambda file: np.savez_compressed(file, values),
        lambda file: scipy.sparse.save_npz(file, scipy.sparse.csr_matrix(values), compressed=False),
    ]
    for write in writers:
        buffer = io.BytesIO()
        write(buffer)
        yield buffer.getvalue()


def symbol_json() -> Seeds:
    x = mx.sym.var("x", shape=(0, 2), lr_mult=2)
    symbols = [mx.sym.contrib.foreach(lambda row, state: (row + state, state), x, mx.sym.var("state"))[0]]
    symbols += [mx.sym.contrib.cond(x.sum(), lambda: x + 1, lambda: x * 2)]
    symbols += [symbol(case) for case in {case.operator: case for case in cases().values() if not case.error}.values()]
    for index, each in enumerate(symbols):
        text = "".join(each.tojson().split())
        yield (text.replace("10901", "800").replace('"attrs"', '"param"', 1) if index % 4 == 3 else text).encode()
        if index % 4 == 1:
            yield text.replace("10901", "20000").encode()
    for name, count in {"masked_softmax": 2, "mish": 1, "GroupNorm": 3, "_npi_triu": 1}.items():
        nodes = [{"op": "null", "name": "x"}, {"op": name, "name": "y", "inputs": [[0, 0]] * count}]
        yield json.dumps({"nodes": nodes, "heads": [[1, 0]], "attrs": {"mxnet_version": ["int", 20000]}}).encode()


def parameters() -> Seeds:
    for case in cases().values():
        yield "\n".join([case.operator, *(f"{key}={value}" for key, value in case.params.items())]).encode()


def recordio() -> Seeds:
    yield (FIXTURES / "records.rec").read_bytes()
    yield b"".join(struct.pack("<II4s", 0xCED7230A, kind << 29 | 4, b"part") for kind in [1, 2, 3, 0])


def csv() -> Seeds:
    for choice in [1, 5, 9, 13]:
        yield bytes([choice]) + '\ufeffa,"b"\r\n1, 2e1\n\n"3",4.0,\r5,6\n7,8'.encode()
        yield bytes([choice]) + b"Title\n\nname;a;b\nx;1,5;2\n;;\n# note\ny;3;4\n"


def libsvm() -> Seeds:
    for choice in range(8):
        yield bytes([choice]) + b"# rows\n1 0:1.5 8:2\r\n0:2 qid:1 3:-1e3 1:1 # end\n\n-1\n2 4:4"


def mnist() -> Seeds:
    labels = struct.pack(">2I", 0x801, 5) + bytes(range(5))
    yield bytes([len(labels)]) + labels + struct.pack(">4I", 0x803, 5, 2, 3) + bytes(range(30))


def ps_frames() -> Seeds:
    def frame(flags: int, body: bytes) -> bytes:
        return bytes([flags, len(body)]) + body

    greeting = b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\0NULL".ljust(64, b"\0")
    join = frame(0, b"\x08\x00\x1a\x14\x08\x02\x12\x10\x08\x01\x10\x09\x1a\x08hostname\x20\x50")
    push = frame(1, b"\x08\x00\x20\x01\x28\x01") + frame(1, bytes(8)) + frame(1, bytes(4)) + frame(0, b"\x04\0\0\0")
    for identity in [b"", b"ps9"]:
        ready = frame(4, b"\x05READY\x08Identity" + struct.pack(">I", len(identity)) + identity)
        yield greeting + ready + join + push


def image() -> Seeds:
    yield from FILES.values()
    picture = Image.fromarray(np.random.RandomState(0).randint(256, size=(5, 6, 3)).astype("uint8"))
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind, modes in {"BMP": "1 L P RGB RGBA", "PNG": "1 LA P RGB", "JPEG": "L RGB CMYK"}.items():
        for mode in modes.split():
            file = io.BytesIO()
            picture.convert(mode).save(file, kind, exif=exif)
            yield file.getvalue()


if __name__ == "__main__":
    for target in [csv, image, libsvm, mnist, parameters, params, ps_frames, recordio, symbol_json]:
        folder = Path(sys.argv[1], target.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(target()):
            (folder / f"seed-{index}").write_bytes(seed)
