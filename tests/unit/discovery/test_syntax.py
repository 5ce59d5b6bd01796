import ast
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


def test_a_library_may_parse_while_the_collector_runs():
    def parse_something_else(*_, depth=20):
        return parse_something_else(depth=depth - 1) if depth else ast.parse("y")

    gc.callbacks.append(parse_something_else)
    try:
        assert len(parse("x = [f(1 + y)]\n" * 500).body) == 500
    finally:
        gc.callbacks.remove(parse_something_else)
    assert parse("x = (") is None and gc.isenabled()
