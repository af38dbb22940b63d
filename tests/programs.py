"""Compiling and running programs against the library."""

import os
import subprocess

CHECKS = ["-Wall", "-Wextra", "-Werror"]


def run(*command, source=None, cwd=None, **variables):
    variables = {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        command, input=source, cwd=cwd, env={**os.environ, **variables}, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def exports(library):
    return {line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()}
