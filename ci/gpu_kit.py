"""gpu_kit.py FOLDER LIBRARY PROGRAMS: gathers all that checks a GPU into a folder that can go to another machine.

PROGRAMS is the folder that has `conformance` and `demo`. The Python files of MXNet's front end come from the installed
package. CC names the compiler for the conformance suite's extension.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def copy_matching(source, target, *patterns):
    for pattern in patterns:
        for path in source.glob(pattern):
            copy(path, target / path.relative_to(source))


def gather(kit, library, programs):
    kit.mkdir(parents=True)
    copy(library, kit / "dist/lib/libmxnet.so")
    for name in ["conformance", "demo"]:
        copy(programs / name, kit / "build" / name)
    for name in ["LICENSE", "pyproject.toml", "python/NOTICE"]:
        copy(ROOT / name, kit / name)
    copy(ROOT / "tests/gpu/kit/cc", kit / "build/cc")
    extension = [ROOT / "capi-tests/extension/library.c", "-o", kit / "build/extension.so"]
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", *extension], check=True)
    copy_matching(ROOT, kit, "python/mxide/**/*.py", "benches/gpu*.py", "benches/models.py")
    copy_matching(ROOT / "tests", kit / "tests", "*.py", "operators/**/*.py", "gpu/*.py", "gpu/*.txt")
    copy_matching(ROOT / "tests/gpu/kit", kit / "python", "claims.py", "sitecustomize.py")
    copy(ROOT / "tests/gpu/kit/run.py", kit / "run.py")
    copy_matching(Path(importlib.util.find_spec("mxnet").origin).parent, kit / "python/mxnet", "**/*.py")
    describe = "git describe --always --dirty 2>/dev/null || echo of an unknown commit"
    version = subprocess.run(describe, shell=True, cwd=ROOT, capture_output=True, text=True).stdout
    (kit / "VERSION").write_text(f"mxide {version}")


if __name__ == "__main__":
    gather(*map(Path, sys.argv[1:]))
