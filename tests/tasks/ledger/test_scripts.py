import os
import re
from importlib.resources import files

import redis

from reach_tasks.ledger.scripts import script


def test_every_script_compiles_with_room_for_more_locals(stack):
    server = redis.from_url(os.environ["REACH_REDIS_URL"])
    spare = f"local {', '.join(f'spare{number}' for number in range(25))}\nreturn serve("
    for path in (files("reach_tasks.ledger") / "lua").glob("*.lua"):
        assert server.script_load(script(path.stem).source.replace("return serve(", spare)), path.stem


def test_whatever_a_script_asks_of_a_lazy_library_is_defined():
    """Lua would notice only when that line runs."""
    asked = set()
    for path in (files("reach_tasks.ledger") / "lua").glob("*.lua"):
        code = re.sub(r"--.*|'[^'\n]*'", "", script(path.stem).source)
        for library in re.findall(r"(\w+) = lazy\(", code):
            for name in re.findall(rf"(?<![\w.]){library}\.\w+", code):
                assert f"function {name}(" in code or f"{name} = " in code, f"{path.name}: {name}"
                asked.add(name)
    assert "waits.wake" in asked
