"""Our headers beside the original's."""

import re

import pytest
from libraries import LEGACY, ORIGINAL, OURS, ROOT
from programs import CHECKS, exports, run

THEIRS = ORIGINAL.parent / "include"
SHARED = ["mxnet/c_api.h", "mxnet/c_predict_api.h", "nnvm/c_api.h", "mxnet/runtime/c_runtime_api.h"]
ALL = [*SHARED, "mxide.h"]
BUILDS = {"v1": (ROOT / "dist", OURS), "legacy": (ROOT / "dist/legacy", LEGACY)}
DMLC = {
    "_ZN4dmlc6Stream6CreateEPKcS2_b",
    "_ZN4dmlc10InputSplit6CreateEPKcjjS2_",
    "_ZN4dmlc14RecordIOWriter11WriteRecordEPKvm",
}


def including(*headers):
    return "".join(f"#include <{header}>\n" for header in headers)


@pytest.mark.parametrize("abi", BUILDS)
def test_a_library_exports_its_headers_functions_and_nothing_else(abi):
    prefix, library = BUILDS[abi]
    text = run("cc", "-E", "-P", f"-I{prefix}/include", "-", source=including(*ALL))
    declared = set(re.findall(r"\b((?:MX|NN)\w+)\(", text))
    assert exports(library) == declared | (DMLC if abi == "v1" else set())
    assert "soname: [libmxnet.so]" in run("readelf", "-d", library)


@pytest.mark.parametrize("abi", BUILDS)
def test_no_export_calls_another(abi):
    relocations = run("readelf", "--relocs", "--wide", BUILDS[abi][1])
    assert re.findall(r" (?:MX|NN)\w+", relocations) == []


@pytest.mark.parametrize("abi", BUILDS)
@pytest.mark.parametrize("language", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]], ids=str)
def test_the_headers_compile_alone_and_together(language, abi):
    flags = run("pkg-config", "--cflags", "mxnet", PKG_CONFIG_PATH=BUILDS[abi][0] / "lib/pkgconfig").split()
    for source in [including(*ALL, *ALL), *map(including, ALL)]:
        run(*language, *CHECKS, "-pedantic", "-fsyntax-only", *flags, "-", source=source)


def declarations(header):
    """What the original's header declares, with those of its own that it includes."""
    text = run("c++", "-xc++", "-E", f"-I{THEIRS}", "-", source=including(header))
    pieces = re.findall(r'^# \d+ "([^"]*)".*\n((?:[^#].*\n|\n)*)', text, re.M)
    return "".join(piece for path, piece in pieces if path.startswith((f"{THEIRS}/mxnet", f"{THEIRS}/nnvm")))


@pytest.mark.parametrize("header", SHARED)
def test_a_header_alone_declares_all_that_the_originals_does(header, tmp_path):
    theirs = declarations(header)
    functions = re.findall(r"(?:int|void|char ?\*) ?((?:MX|NN)\w+)\(", theirs)
    typedefs = ["".join(groups) for groups in re.findall(r"typedef [\w *]+?(?:\(\*?(\w+)\)|(\w+);)", theirs)]
    structs = re.findall(r"struct (\w+) \{(.*?)\};", theirs, re.S)
    structs += [(name, body) for body, name in re.findall(r"typedef (?:struct|union) \{(.*?)\} (\w+);", theirs, re.S)]
    members = [
        (struct, "".join(member))
        for struct, body in structs
        for member in re.findall(r"(?:\(\*+(\w+)\)[^;]*|(\w+));", body)
    ]
    assert len(functions) > 10
    typed = functions + typedefs + [f"&{struct}::{member}" for struct, member in members]
    lines = [f'printf("{name} %s\\n", typeid({name}).name());' for name in typed]
    lines += [f'printf("%zu\\n", offsetof({struct}, {member}));' for struct, member in members]
    lines += [f'printf("%d\\n", {constant});' for constant in re.findall(r"\bk[A-Z]\w+", theirs)]
    for name, parameters in re.findall(r"\b(MX\w+)\(([^;()]*=[^;()]*)\);", theirs):
        required = ", ".join("0" for parameter in parameters.split(",") if "=" not in parameter)
        lines.append(f"(void)sizeof({name}({required}));")
    macros = re.findall(r"^#define (\w+)", (THEIRS / header).read_text(), re.M)
    checks = "".join(f"#ifndef {macro}\n#error {macro}\n#endif\n" for macro in macros)
    source = (
        f"{including('cstddef', 'cstdint', 'cstdio', 'typeinfo', header)}{checks}int main() {{ {' '.join(lines)} }}"
    )

    def facts(*includes):
        run("c++", "-xc++", *(f"-I{include}" for include in includes), "-", "-o", tmp_path / "facts", source=source)
        return run(tmp_path / "facts").splitlines()

    # DLPack's header comes with the original's.
    assert facts(ROOT / "include", THEIRS) == facts(THEIRS)


@pytest.mark.parametrize("first", ["ours", "theirs"])
def test_the_headers_work_beside_the_originals_cpp_headers(first):
    cpp = ["dmlc/io.h", "nnvm/symbolic.h", "mxnet/c_api_test.h", "mxnet/runtime/object.h"]
    # By its path, this one is the original's own, which needs our c_api.h to leave its types undefined.
    packed = [THEIRS / SHARED[-1]] if first == "theirs" else []
    source = including(*ALL, *cpp) if first == "ours" else including(*packed, *cpp, *ALL)
    run("c++", "-xc++", "-std=c++11", "-fsyntax-only", f"-I{ROOT}/include", f"-I{THEIRS}", "-", source=source)
