"""The registry's texts, which bindings generate code from, and its coverage by the cases."""

from running import cases, registry

# Operators that take callbacks or subgraphs, and the file that tests each instead.
TESTED_ELSEWHERE = {}


def implemented():
    return {name: entry[:3] for name, entry in registry().items() if entry[3] != b"Not implemented."}


def test_names_and_type_texts_are_the_originals(original):
    ours, theirs = implemented(), {name: entry[:3] for name, entry in original(registry).items()}
    assert ours == {name: entry for name, entry in theirs.items() if name in ours or entry[0] in ours}


def test_every_operator_has_a_case():
    names = implemented()
    covered = {names[case.operator][0] for case in cases().values() if case.error is None} | set(TESTED_ELSEWHERE)
    assert {entry[0] for entry in names.values()} - covered == set()
