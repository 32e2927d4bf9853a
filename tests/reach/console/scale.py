"""How long the console's pages take to show with 100,000 stored tasks: `python -m tests.reach.console.scale`."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from reach import submit_task
from reach.testing import Stack
from reach_tasks.ledger import keys, open_ledger

TASKS, AT_ONCE, ROUNDS = 100_000, 1000, 5
CLONE = """
local task, events, index, id, first, count, at = unpack(ARGV)
for number = first + 0, first + count - 1 do
  redis.call('COPY', task .. id, task .. 'copy-' .. number)
  redis.call('COPY', events .. id, events .. 'copy-' .. number)
  redis.call('ZADD', index, at + number, 'copy-' .. number)
end
"""
PAGES = {
    "Fleet": ("#/fleet", ".share"),
    "Tasks": ("#/tasks", "a.task"),
    "Tasks by status": ("#/tasks?status=SUCCEEDED", "a.task"),
    "Tasks by a busy agent": ("#/tasks?agent=busy", "a.task"),
    "One task by id": ("#/tasks/copy-50000", ".span"),
    "Tasks by an agent with none, so that all are searched": ("#/tasks?agent=nobody", ".empty"),
}


def main():
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack, sync_playwright() as playwright:
        stack.agent("busy", "work")
        stack.start(routes=[{"capability": "work", "targets": "busy"}])
        stack.gateway()
        task = submit_task.delay("work", {}).get(60)
        names = keys.TASK, keys.EVENTS, f"{keys.INDEX}SUCCEEDED", task["task_id"]
        for first in range(0, TASKS, AT_ONCE):
            open_ledger().server.client().execute_command("EVAL", CLONE, 0, *names, first, AT_ONCE, task["ended_at"])

        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(base_url=stack.gateway_url)
        page.goto("/")
        page.get_by_label("Token").fill(stack.admin_token)
        page.keyboard.press("Enter")
        for title, (address, sign) in PAGES.items():
            seconds = []
            for _ in range(ROUNDS):
                page.goto("/#/inbox")
                page.get_by_text("Nothing waits").wait_for()
                began = time.perf_counter()
                page.goto(f"/{address}")
                page.wait_for_function("(sign) => !!document.querySelector(sign)", arg=sign, timeout=120_000)
                seconds.append(time.perf_counter() - began)
            print(f"{statistics.median(seconds):6.2f} s  {title}")


if __name__ == "__main__":
    main()
