"""Plain data as YAML."""

import io
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from reach_routing.fleet.source import NUMBER, WORDS


def as_yaml(data: dict[str, Any]) -> str:
    """The inverse of `Source`: reading this text gives `data` again."""
    return dump_yaml([data], _Representer) if data else ""


class WithoutAliases(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def dump_yaml(documents: Iterable[object], representer: type[WithoutAliases]) -> str:
    """In block style, with keys in their own order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = representer, False, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump_all(documents, text)
    return text.getvalue()


class _Representer(WithoutAliases):
    def text(self, text: str) -> ScalarNode:
        looks_typed = text.lower() in (*WORDS, "yes", "no", "on", "off", "y", "n") or NUMBER.fullmatch(text)
        style = '"' if looks_typed or not text.isprintable() else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.text)
