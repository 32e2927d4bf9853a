import os
from importlib.resources import files

import redis

from reach_tasks.ledger.scripts import script


def test_every_script_compiles_with_room_for_more_locals(stack):
    server = redis.from_url(os.environ["REACH_REDIS_URL"])
    spare = f"local {', '.join(f'spare{number}' for number in range(25))}\nreturn serve("
    for path in (files("reach_tasks.ledger") / "lua").glob("*.lua"):
        assert server.script_load(script(path.stem).source.replace("return serve(", spare)), path.stem
