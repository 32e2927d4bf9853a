"""Stands in for your users: `python -m customers 12` sends twelve messages, two at a time."""

import sys

from reach import get_all, submit_task

MESSAGES = ["Where is my order?", "The kettle leaks.", "Can I change my address?", "I was charged twice."]

for first in range(0, int(sys.argv[1]), 2):
    texts = [MESSAGES[number % len(MESSAGES)] for number in (first, first + 1)]
    get_all([submit_task.delay("support.reply", {"text": text}) for text in texts], timeout=120)
