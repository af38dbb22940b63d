"""C programs against the library. `make test` builds the suite and the demo first."""

import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from libraries import LEGACY, ORIGINAL, OURS, ROOT
from networks import save_checkpoint
from PIL import Image
from programs import CHECKS, exports, run


@pytest.mark.parametrize(
    "variables",
    [{}, {"MXNET_ENGINE_TYPE": "NaiveEngine"}, {"OMP_NUM_THREADS": 1}, {"MXNET_CPU_WORKER_NTHREADS": 3}],
    ids=str,
)
def test_conformance(variables):
    assert "0 failed" in run(ROOT / "build/conformance", LD_LIBRARY_PATH=OURS.parent, **variables)


def test_the_2017_library_conforms():
    assert "0 failed" in run(ROOT / "build/conformance-legacy", LD_LIBRARY_PATH=LEGACY.parent)


def test_the_original_vouches_for_the_conformance_suite():
    assert "0 failed" in run(ROOT / "build/conformance", "--original", LD_LIBRARY_PATH=ORIGINAL.parent)


def test_the_demo_learns(tmp_path):
    output = run(ROOT / "build/demo", cwd=tmp_path, LD_LIBRARY_PATH=OURS.parent)
    assert float(re.findall(r"accuracy +([\d.]+)%", output)[-1]) > 95


def test_a_binary_linked_against_the_original_runs_on_ours(original, tmp_path):
    program, model, home = tmp_path / "classify", tmp_path / "model", ORIGINAL.parent
    original(save_checkpoint, str(model), "mobilenetv2_0.5", (1, 3, 32, 32))
    linking = [f"-I{home}/include", f"-L{home}", "-lmxnet", "-ldl", f"-Wl,--enable-new-dtags,-rpath,{home}"]
    run("cc", *CHECKS, ROOT / "tests/drop_in/classify.c", *linking, "-o", program)

    def classify(expected_library, **variables):
        library, *scores = run(program, f"{model}-symbol.json", f"{model}-0000.params", **variables).splitlines()
        assert Path(library).resolve() == expected_library.resolve()
        return np.array(scores, float)

    expected = classify(ORIGINAL, MXNET_SUBGRAPH_BACKEND="NONE")
    for variables in [{"LD_LIBRARY_PATH": OURS.parent}, {"LD_PRELOAD": OURS}]:
        np.testing.assert_allclose(classify(OURS, **variables), expected, atol=1e-4 * np.abs(expected).max())


def test_the_example_classifies_an_image_as_python_does(tmp_path):
    model, picture = tmp_path / "model", tmp_path / "picture.png"
    save_checkpoint(str(model), "mobilenetv2_0.5", (1, 3, 32, 32))
    pixels = np.random.RandomState(0).randint(256, size=(32, 32, 3)).astype("uint8")
    Image.fromarray(pixels).save(picture)
    linking = [f"-I{ROOT}/include", f"-L{OURS.parent}", "-lmxnet", "-o", tmp_path / "classify"]
    run("cc", *CHECKS, "-std=c99", "-pedantic", ROOT / "examples/classify.c", *linking)
    files = [f"{model}-symbol.json", f"{model}-0000.params"]
    printed = run(tmp_path / "classify", *files, picture, "32", LD_LIBRARY_PATH=OURS.parent)
    data = ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None]
    scores = mx.gluon.SymbolBlock.imports(files[0], "data", files[1])(mx.nd.array(data)).asnumpy()[0]
    found = np.array(re.findall(r"class (\d+): (.*)", printed), float)
    assert list(found[:, 0]) == list((-scores).argsort()[:5])
    np.testing.assert_allclose(found[:, 1], np.sort(scores)[::-1][:5], rtol=1e-4)


@pytest.mark.parametrize(
    ("suite", "library"), [("conformance", OURS), ("conformance-legacy", LEGACY)], ids=["v1", "legacy"]
)
def test_the_conformance_suite_calls_every_c_function(suite, library):
    called = {line.split()[-1] for line in run("nm", "-D", "--undefined-only", ROOT / "build" / suite).splitlines()}
    assert {name for name in exports(library) if name.startswith(("MX", "NN"))} - called == set()
