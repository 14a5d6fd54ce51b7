"""Fits work after fork and concurrently, and Ctrl-C stops them."""

import _thread
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from threadpoolctl import threadpool_info

import probkit as pk
from probkit._execution.threads import ThreadPool

X = np.random.default_rng(0).normal(size=(60_000, 3))
EM_OPTIONS = {"n_init": 1, "max_iter": 3, "tol": 0, "random_state": 0, "n_jobs": 2}
FITS = [
    (pk.KMeans(8, init=X[:8], n_jobs=2), {}),
    (pk.Mixture(pk.Gaussian(), 4, **EM_OPTIONS), {}),
    (pk.HMM(pk.Gaussian(), 4, **EM_OPTIONS), {"lengths": [600] * 100}),
]


def compute_histories(_=None):
    return [clone(model).fit(X, **keywords).history_.tolist() for model, keywords in FITS]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_works_after_fork():
    expected = compute_histories()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_histories).get(timeout=120) == expected


def test_concurrent_fits_agree_and_restore_blas_threads():
    expected, original_info = compute_histories(), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(compute_histories, range(3))) == [expected] * 3
    assert threadpool_info() == original_info


@pytest.mark.parametrize(
    "model", [pk.Mixture(pk.Gaussian(), 4, **EM_OPTIONS), pk.HMM(pk.Gaussian(), 4, **EM_OPTIONS)]
)
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_a_long_fit_and_its_threads(model):
    model = clone(model).fit(X)
    history = model.history_

    def schedule_interrupt(snapshot):
        if snapshot.n_iter_ == 1:
            threading.Timer(0.01, _thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=5000).fit(X, callback=schedule_interrupt)
    assert model.history_ is history
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("probkit")]


def test_error_of_the_first_failing_item_is_raised():
    def raise_from_item_three(item):
        if item >= 3:
            raise ValueError(item)

    with ThreadPool(4) as threads:
        with pytest.raises(ValueError, match=r"^3$"):
            threads.map(raise_from_item_three, range(50))
        assert threads.map(abs, range(-50, 0)) == list(range(50, 0, -1))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_inside_numbas_wrapper_is_still_a_keyboard_interrupt(n_jobs):
    def raise_system_error(_):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    with pytest.raises(KeyboardInterrupt), ThreadPool(n_jobs) as threads:
        threads.map(raise_system_error, range(4))
