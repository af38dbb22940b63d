"""Small programs that need what the bindings of other languages need."""

import mxnet as mx
import pytest
from libraries import ORIGINAL, OURS, ROOT
from programs import CHECKS, run

MAGIC = b"\x0a\x23\xd7\xce"


def test_a_cgo_program_predicts(tmp_path):
    model, params, program = tmp_path / "model.json", tmp_path / "model.params", tmp_path / "predict"
    mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, no_bias=True, name="fc").save(str(model))
    mx.nd.save(str(params), {"arg:fc_weight": mx.nd.array([[1, 0, 1], [0, -1, 0]])})
    settings = {"PKG_CONFIG_PATH": ROOT / "dist/lib/pkgconfig", "GOCACHE": tmp_path / "cache", "GOPATH": tmp_path}
    run("go", "build", "-o", program, ROOT / "tests/bindings/predict.go", **settings)
    output, failure = run(program, model, params, LD_LIBRARY_PATH=OURS.parent).splitlines()
    assert output == "[4 -2]"
    assert failure.startswith("-1 ") and "image" in failure


def test_dmlcs_classes_pack_and_divide_files_as_the_originals_do(tmp_path):
    files = {
        "a": b"first",
        "bb": b"",
        "long name": b"word" + MAGIC + b"x" * 70 + b"yz" + MAGIC,
        "dddd": bytes(range(99)),
    }
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    (tmp_path / "list").write_bytes(b"a\nbb\r\n\nlong name\ndddd")
    # MXNet's package has the C++ headers, and ours come before its C headers.
    includes = [f"-I{ROOT}/include", f"-isystem{ORIGINAL.parent}/include"]
    linking = [f"-L{OURS.parent}", "-lmxnet", "-o", tmp_path / "pack"]
    run("c++", "-std=c++11", *CHECKS, *includes, ROOT / "tests/bindings/pack.cc", *linking)

    def pack(library, records):
        printed = run("./pack", "list", records, cwd=tmp_path, LD_LIBRARY_PATH=library.parent)
        return printed.splitlines(), (tmp_path / records).read_bytes()

    assert pack(OURS, "ours.rec") == pack(ORIGINAL, "theirs.rec")
    reader = mx.recordio.MXRecordIO(str(tmp_path / "ours.rec"), "r")
    assert list(iter(reader.read, None)) == [*files.values(), b"in memory"]


def test_the_library_needs_no_cpp_runtime():
    assert "c++" not in run("readelf", "-d", OURS)
    assert "__cxa_throw" not in run("nm", "-D", OURS)


def test_a_cached_op_counts_its_inputs_in_the_words_that_ruby_matches():
    with pytest.raises(mx.MXNetError, match=r"\(2 vs\. 1\)"):
        mx.nd.CachedOp(mx.sym.var("x") + 1)(mx.nd.ones(1), mx.nd.ones(1))
