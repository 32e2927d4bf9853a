import threading

from reach_routing.common.errors import StoreUnavailable
from reach_tasks.worker.loop import run_for_ever


class Panic(BaseException):
    pass


def test_a_background_loop_outlives_any_error():
    errors, survived = [Panic(), StoreUnavailable(message="away")], threading.Event()

    def tick():
        if errors:
            raise errors.pop()
        survived.set()

    run_for_ever("test", tick)
    assert survived.wait(30)
