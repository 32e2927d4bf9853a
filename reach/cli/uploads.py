"""`--file PARAM=PATH`."""

from pathlib import Path
from typing import Any

import typer


def with_uploads(params: dict[str, Any], given: list[str]) -> dict[str, Any]:
    """A param that is given several files gets a list. Every option is checked before any upload."""
    paths: dict[str, list[Path]] = {}
    for each in given:
        name, _, path = each.partition("=")
        if not name or not path:
            raise typer.BadParameter("should be PARAM=PATH, like doc=report.pdf", param_hint="--file")
        if name in params:
            raise typer.BadParameter(f"{name} is in --params too", param_hint="--file")
        if not (where := Path(path).expanduser()).exists():
            raise typer.BadParameter(f"there is no file {path}", param_hint="--file")
        paths.setdefault(name, []).append(where)
    if not paths:
        return params
    from reach_tasks.files.file import File

    files = {name: [File.upload(path) for path in each] for name, each in paths.items()}
    return params | {name: each[0] if len(each) == 1 else each for name, each in files.items()}
