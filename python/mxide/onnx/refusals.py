"""How both directions say what they do not cover."""

from __future__ import annotations


class Unsupported(Exception):
    """Raised by a rule, with the words that follow the operator's name, such as "with mode=always"."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


class Refusals:
    """Gathers every cause, so that one message names them all."""

    def __init__(self) -> None:
        self.nodes: dict[str, list[str]] = {}

    def add(self, operator: str, node: str, cause: object = "") -> None:
        self.nodes.setdefault(f"{operator} {cause}".strip(), []).append(node)

    def check(self, heading: str) -> None:
        causes = []
        for cause, (first, *others) in self.nodes.items():
            causes.append(f"{cause} (at {first} and {len(others)} more)" if others else f"{cause} (at {first})")
        if causes:
            raise NotImplementedError(f"{heading}: {'; '.join(causes)}")
