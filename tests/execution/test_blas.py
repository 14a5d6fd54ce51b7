"""BLAS is limited to one thread on every thread of a call, and is restored afterwards."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController

from probkit._execution.threads import ThreadPool

BLAS = ThreadpoolController().select(user_api="blas")


def get_thread_counts(_=None):
    return {library["num_threads"] for library in BLAS.info()}


pytestmark = pytest.mark.skipif(get_thread_counts() <= {1}, reason="BLAS has no threads to limit")


def test_every_thread_of_a_call_is_limited():
    barrier = threading.Barrier(2, timeout=60)

    def get_counts_concurrently(_):
        barrier.wait()
        return get_thread_counts()

    with ThreadPool(2) as threads:
        assert threads.map(get_counts_concurrently, range(2)) == [{1}, {1}]


def test_overlapping_calls_restore_the_thread_counts():
    original_counts, second_pool = get_thread_counts(), ThreadPool()
    with ThreadPoolExecutor(1) as executor:
        with ThreadPool():
            executor.submit(second_pool.__enter__).result()
        assert executor.submit(get_thread_counts).result() == {1}
        executor.submit(second_pool.__exit__, None, None, None).result()
        assert get_thread_counts() == executor.submit(get_thread_counts).result() == original_counts


def test_other_threads_can_set_limits_after_a_call():
    def get_limited_counts():
        with BLAS.limit(limits=1):
            return get_thread_counts()

    with ThreadPool():
        pass
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_limited_counts).result() == {1}
