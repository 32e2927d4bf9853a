"""The `reach` command in this process, which saves a second of start-up for each call."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from reach.cli import main


def reach(*words, status=0, stdin=""):
    out, err, given = (io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for text in ("", "", stdin))
    with (
        patch.multiple(sys, argv=["reach", *map(str, words)], stdin=given),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exit,
    ):
        main()
    for stream in (out, err):
        stream.seek(0)
    said = SimpleNamespace(stdout=out.read(), stderr=err.read())
    assert exit.value.code == status, said
    return said


def reach_json(*words, **options):
    return json.loads(reach(*words, "--json", **options).stdout)
