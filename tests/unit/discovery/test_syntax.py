import gc
import time
from concurrent.futures import ThreadPoolExecutor

from rooflens.discovery.syntax import parse


def test_threads_may_parse_at_once():
    def let_another_thread_run(*_):
        time.sleep(0.001)

    def parse_at(depth):
        return parse_at(depth - 1) if depth else parse("x = [f(1 + y)]\n" * 500)

    gc.callbacks.append(let_another_thread_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert [len(tree.body) for tree in pool.map(parse_at, range(8))] == [500] * 8
    finally:
        gc.callbacks.remove(let_another_thread_run)
