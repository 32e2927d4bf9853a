"""A plan as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from reach_routing.model.plans import Node, Plan


def flowchart(plan: Plan) -> str:
    return "\n".join(["flowchart TD", *_lines(plan.steps, "s", "  ")])


def _lines(steps: dict[str, Node], prefix: str, indent: str) -> Iterator[str]:
    # A step's own id could be a Mermaid keyword, such as `end`, so it only ends the id and starts the label.
    ids = {name: f"{prefix}{index}_{re.sub('[^A-Za-z0-9]', '_', name)}" for index, name in enumerate(steps)}
    for name, node in steps.items():
        if node.steps:
            yield f'{indent}subgraph {ids[name]} ["{_label(node)}"]'
            yield from _lines(node.steps, f"{ids[name]}_", f"{indent}  ")
            yield f"{indent}end"
        else:
            opens, closes = ("{{", "}}") if node.spec.approval else ("[[", "]]") if node.spec.for_each else ("[", "]")
            yield f'{indent}{ids[name]}{opens}"{_label(node)}"{closes}'
    for name, node in steps.items():
        for dependency in node.spec.depends_on:
            yield f"{indent}{ids[dependency]} --> {ids[name]}"
        if node.spec.repeat:
            yield f"{indent}{ids[name]} -.->|again| {ids[name]}"


def _label(node: Node) -> str:
    spec = node.spec
    lines = [
        spec.id,
        f"workflow {spec.workflow}" if spec.workflow else spec.title,
        spec.for_each and f"for each of {spec.for_each}",
        spec.repeat and f"repeat until {spec.repeat.until}, at most {spec.repeat.max} rounds",
        spec.when and f"when {spec.when}",
        spec.require and f"require {spec.require}",
        "needs approval" if spec.approval else None,
        "optional" if spec.optional else None,
        *(f"on failure: {rule.fallback_agent or 'a person'}" for rule in spec.on_fail),
    ]
    return "<br/>".join(re.sub(r"[^\w .,:=!'+*/()-]", lambda char: f"#{ord(char[0])};", line) for line in lines if line)
