"""The wheel by itself, with NumPy 2. tests/slow/check_install.py has other Pythons, and other ways to install."""

from installs import Environment, build_wheel


def test_scripts_and_commands_work_on_numpy_2(tmp_path):
    wheel = build_wheel(tmp_path)
    Environment(tmp_path).check_front_end(wheel, "numpy>=2")
