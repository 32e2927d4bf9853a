"""Putting the files on disk, without touching one that a person wrote."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import ScalarNode, SequenceNode

from reach_routing.common.errors import BadFile
from reach_routing.common.payload import Object
from reach_routing.fleet.writing import WithoutAliases, dump_yaml

MARK = "# Written by `reach deploy`, which replaces it when run again.\n"
AGENTS_DOCKERFILE = "agents.Dockerfile"
_AGENTS_IMAGE = """\
# Reach, with your Python agents and what their requirements.txt lists.
ARG REACH_IMAGE={image}
FROM $REACH_IMAGE
USER 0
RUN --mount=target=/src cd /src && if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
COPY --chown=10001:10001 . .
USER 10001:10001
"""
_NEVER_IN_AN_IMAGE = "**/.env **/.env.* **/*.env **/*.rdb **/*.dump **/.reach **/.git **/.venv **/__pycache__".split()
_GITIGNORE = ".env\n*.env\n*.rdb\n*.dump\n"


def agents_image_files(image: str) -> dict[str, str]:
    """Docker reads an ignore file beside a Dockerfile in place of the folder's own, so that one is taken in."""
    own = Path(".dockerignore")
    lines = own.read_text("utf-8-sig", "replace").splitlines() if own.is_file() else []
    return {
        AGENTS_DOCKERFILE: _AGENTS_IMAGE.format(image=image),
        f"{AGENTS_DOCKERFILE}.dockerignore": "\n".join([*lines, *_NEVER_IN_AN_IMAGE, ""]),
    }


def save(folder: Path, files: dict[str, str]) -> list[Path]:
    paths = [folder / name for name in files]
    try:
        for path in paths:
            if path.exists() and not path.read_bytes().startswith(MARK.strip().encode()):
                raise BadFile("file_exists", f"{path} is not from `reach deploy`; choose another folder with --out")
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, files.values(), strict=True):
            path.write_text(MARK + text, "utf-8")
        if not (ignored := folder / ".gitignore").exists():  # the secrets go beside these files
            ignored.write_text(_GITIGNORE)
    except OSError as error:
        raise BadFile("cannot_write", f"cannot write {error.filename or folder}: {error.strerror}") from None
    return paths


def as_documents(documents: Iterable[Object]) -> str:
    return dump_yaml(documents, _Representer)


class _Representer(WithoutAliases):
    def text(self, text: str) -> ScalarNode:
        """Kubernetes reads YAML 1.1, where an agent named `no` or `1_000` would not be text."""
        looks_typed = re.fullmatch(r"[\d.+-].*|y|n|yes|no|on|off", text, re.I) and not text.startswith("--")
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else '"' * bool(looks_typed))

    def words(self, items: list[Any]) -> SequenceNode:
        node: SequenceNode = self.represent_list(items)
        if all(isinstance(item, str) for item in items):
            node.flow_style = True
            for word in node.value:
                word.style = '"'
        return node


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(list, _Representer.words)
