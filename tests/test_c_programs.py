"""C and C++ programs against the library and its headers. `make test` builds the suite and the demo first."""

import os
import re
import subprocess
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from libraries import LEGACY, ORIGINAL, OURS, ROOT
from networks import save_checkpoint
from PIL import Image

CHECKS = ["-Wall", "-Wextra", "-Werror"]
HEADERS = ["mxnet/c_api.h", "mxnet/c_predict_api.h", "nnvm/c_api.h"]
INCLUDES = "".join(f"#include <{header}>\n" for header in HEADERS)
ALL_INCLUDES = INCLUDES + "#include <mxide.h>\n#include <mxnet/runtime/c_runtime_api.h>\n"


def run(*command, source=None, cwd=None, **variables):
    variables = {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        command, input=source, cwd=cwd, env={**os.environ, **variables}, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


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


def exports():
    return [line.split()[-1] for line in run("nm", "-D", "--defined-only", OURS).splitlines()]


def test_the_library_exports_the_headers_functions_and_nothing_else():
    declared = re.findall(r"\b((?:MX|NN)\w+)\(", run("cc", "-E", "-P", f"-I{ROOT}/include", "-", source=ALL_INCLUDES))
    assert set(exports()) == set(declared)
    assert "soname: [libmxnet.so]" in run("readelf", "-d", OURS)


def test_the_conformance_suite_calls_every_export():
    called = {line.split()[-1] for line in run("nm", "-D", "--undefined-only", ROOT / "build/conformance").splitlines()}
    assert set(exports()) - called == set()


@pytest.mark.parametrize("language", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]], ids=str)
def test_the_headers_compile_alone_and_together(language):
    flags = run("pkg-config", "--cflags", "mxnet", PKG_CONFIG_PATH=ROOT / "dist/lib/pkgconfig").split()
    for source in [ALL_INCLUDES * 2, *ALL_INCLUDES.splitlines(keepends=True)]:
        run(*language, *CHECKS, "-pedantic", "-fsyntax-only", *flags, "-", source=source)


def test_types_and_default_arguments_are_the_originals(tmp_path):
    theirs = run("c++", "-xc++", "-E", "-P", f"-I{ORIGINAL.parent}/include", "-", source=INCLUDES)
    theirs = theirs[theirs.index("typedef uint32_t mx_uint") :]
    functions = [name for name in exports() if re.search(rf"\b{name}\(", theirs)]
    typedefs = ["".join(groups) for groups in re.findall(r"typedef [\w *]+?(?:\(\*?(\w+)\)|(\w+);)", theirs)]
    members = [
        f"{struct}::{''.join(member)}"
        for struct, body in re.findall(r"struct (\w+) \{(.*?)\};", theirs, re.S)
        for member in re.findall(r"(?:\(\*+(\w+)\)[^;]*|(\w+));", body)
    ]
    pointers = [f"&{member}" for member in members]
    lines = [f'printf("{name} %s\\n", typeid({name}).name());' for name in functions + typedefs + pointers]
    lines += [f'printf("%zu\\n", offsetof({member.replace("::", ", ")}));' for member in members]
    lines += [f'printf("%d\\n", {constant});' for constant in re.findall(r"\bkCustom\w+", theirs)]
    for name, parameters in re.findall(r"\b(MX\w+)\(([^;()]*=[^;()]*)\);", theirs):
        required = ", ".join("0" for parameter in parameters.split(",") if "=" not in parameter)
        lines += [f"(void)sizeof({name}({required}));"] if name in functions else []
    source = f"#include <cstdio>\n#include <typeinfo>\n{INCLUDES}int main() {{ {' '.join(lines)} }}"

    def facts(include):
        run("c++", "-xc++", f"-I{include}", "-", "-o", tmp_path / "facts", source=source)
        return run(tmp_path / "facts").splitlines()

    assert facts(ROOT / "include") == facts(ORIGINAL.parent / "include")
