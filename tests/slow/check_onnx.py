"""The operator table in every type, with free dimensions and with weights. The node tests, with constant inputs."""

import pytest
from libraries import ROOT
from onnx_tables import export_table, import_node_tests, node_tests


@pytest.mark.parametrize(
    "options",
    [{"has_all_types": True}, {"is_free": True}, {"has_weights": True}, {"is_free": True, "has_weights": True}],
    ids=str,
)
def test_what_exports_is_right(options):
    covered, _ = export_table(**options)
    assert {"Convolution", "RNN", "_contrib_box_nms", "Reshape", "L2Normalization"} <= covered


def test_node_tests_with_constants():
    tests = node_tests()
    passed, refused = import_node_tests(tests, first_constant=1)
    assert f"| all but the first are constants | {passed:,} | {refused:,} |" in (ROOT / "docs/onnx.md").read_text()
    assert import_node_tests(tests, first_constant=0)[0] >= passed
