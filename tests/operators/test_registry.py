"""The registry's texts, which bindings generate code from, and its coverage by the cases."""

from running import cases, registry

# Operators with callbacks, subgraphs, files, sparse arrays or no output, and the file that tests each instead.
TESTED_ELSEWHERE = {
    **dict.fromkeys(["Custom", "_Native", "_NDArray"], "test_custom.py"),
    **dict.fromkeys(["_foreach", "_while_loop", "_cond", "_CachedOp", "_CachedOpThreadSafe"], "test_control_flow.py"),
    "_CrossDeviceCopy": "capi-tests/graph.c",
    "_symbol_gradient": "capi-tests/training.c",
    **dict.fromkeys(["_cvimdecode", "_cvimread"], "test_images.py"),
    "_imdecode": "test_imdecode.py",
    **dict.fromkeys(["_CustomFunction", "_NoGradient"], "test_custom.py"),
    **{
        f"_sg_mkldnn_{name}": "test_quantization.py"
        for name in ["conv", "fully_connected", "selfatt_qk", "selfatt_valatt"]
    },
    **dict.fromkeys(["_sparse_retain", "_contrib_SparseEmbedding", "_contrib_getnnz"], "test_sparse.py"),
    **{f"_contrib_dgl_{name}": "test_sparse.py" for name in ["adjacency", "subgraph", "graph_compact"]},
    **{f"_contrib_dgl_csr_neighbor_{name}_sample": "test_sparse.py" for name in ["uniform", "non_uniform"]},
    "_contrib_edge_id": "test_sparse.py",
    "reset_arrays": "test_training.py",
}
ADDED = {
    "_symbol_gradient",
    *(f"_contrib_{name}" for name in ["activation", "loss", "pad", "pad_same", "clip_by_norm", "regularize"]),
    *(f"_contrib_{name}" for name in ["multiply_no_nan", "divide_no_nan", "logical_nand", "logical_nor"]),
}


def test_names_and_type_texts_are_the_originals(original):
    ours = {name: entry[:3] for name, entry in registry().items() if name not in ADDED}
    # The original's gradients are operators too, which front ends never call.
    assert ours == {name: entry[:3] for name, entry in original(registry).items() if "_backward" not in name}


def test_every_operator_has_a_case():
    covered = {registry()[case.operator][0] for case in cases().values() if case.error is None} | set(TESTED_ELSEWHERE)
    assert {entry[0] for entry in registry().values()} - covered == set()
