"""Loads mutations of the files that we write, under caps on memory and processor time.

`python -m tests.storage.fuzz COUNT [SEED]` tries that many of each model, and prints every fault.
It caps its own process, so the tests run it in another.
"""

import json
import random
import signal
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import probkit as pk
from tests.families.catalogue import Exponential
from tests.storage.catalogue import MODELS, get_model

EXTRA_MEMORY_BYTES, TIMEOUT_SECONDS = 2**29, 20
HUGE = 10**9
INVALID_VALUES = [
    *(
        None,
        True,
        0,
        1,
        3,
        -1,
        0.5,
        1e308,
        HUGE,
        10**12,
        10**400,
        "x",
        "",
        [],
        {},
        [[]],
        [HUGE],
        [HUGE, 0],
        [0, HUGE],
    ),
    *({"float": "nan"}, {"float": "inf"}, {"decimal": "1e999999999"}, {"decimal": "sNaN"}, {"tuple": []}),
    *({"range": [0, HUGE, 1]}, {"set": {"range": [0, HUGE, 1]}}, {"tuple": [{"range": [0, HUGE, 1]}]}),
    *({"array": ["<f8", shape, 0]} for shape in ([], [0], [HUGE, 0], [0, HUGE], [2, HUGE, 0], [1] * 30)),
    *({"array": ["<U999999", [0, HUGE], 0]}, {"array": ["<i8", [2], 0]}, {"objects": [[HUGE, 0], []]}),
    *({"DataFrame": [[], {"range": [0, HUGE, 1]}, []]}, {"Series": [0, {"range": [0, HUGE, 1]}]}),
]


class CpuTimeout(BaseException):
    """Not an Exception, which `load` would report as damage."""


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("header.json")), archive.read("arrays.bin")


def write_members(path, header, arrays):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("arrays.bin", arrays)


def walk_json(node, key_path=()):
    """(container, key, the keys that lead there) for everything in the JSON."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key, (*key_path, key)
        yield from walk_json(node[key], (*key_path, key))


def mutate_file(path, file_bytes, rng):
    """Write the file with one mutation, and describe it."""
    path.write_bytes(file_bytes)
    header, arrays = read_members(path)
    draw = rng.random()
    if draw < 0.2:
        damaged = bytearray(file_bytes if draw < 0.05 or not arrays else arrays)
        at = rng.randrange(len(damaged))
        damaged[at] = rng.randrange(256)
        path.write_bytes(damaged) if len(damaged) == len(file_bytes) else write_members(path, header, damaged)
        return f"byte {at} of {len(damaged)} = {damaged[at]}"
    locations = list(walk_json(header["model"]))
    # Restarts repeat the model, and would otherwise get most of the changes.
    node, key, key_path = rng.choice(
        [location for location in locations if "runs_" not in location[2][:-3] or draw < 0.3]
    )
    donor, donor_key, _ = rng.choice(locations)
    new = json.loads(json.dumps(donor[donor_key] if rng.random() < 0.2 else rng.choice(INVALID_VALUES)))
    if draw > 0.95:
        del node[key]
    else:
        node[key] = new
    write_members(path, header, arrays)
    return f"{'/'.join(map(str, key_path))} = {'nothing' if draw > 0.95 else new!s:.80}"


def describe_failure(path, query):
    """What is wrong with how the file loads and answers, if anything."""
    stage = "loading"
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
    try:
        model, stage = pk.load(path, families=[Exponential]), "using"
        if isinstance(model, pk.Agglomerative) and vars(model).keys() == model.get_params().keys():
            return None  # Valid, but no longer fitted.
        if getattr(model, "packed_labels_", 0) is None:
            return None  # Valid, as after a fit on Dask.
        if hasattr(model, "summary"):
            model.summary()
        return "the answer has NaN" if np.isnan(np.asarray(query(model), float)).any() else None
    except (Exception, CpuTimeout) as error:
        cause = error.__cause__ or error.__context__
        is_clear = isinstance(
            error, ValueError if stage == "loading" else ValueError | TypeError | ArithmeticError
        )
        return None if is_clear and not isinstance(cause, MemoryError) else f"{stage}: {error!r:.150}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _raise_timeout(*_):
    raise CpuTimeout


def main(count, seed=0):
    import resource  # Not on Windows, where the tests still use the helpers above.

    warnings.simplefilter("ignore")
    rates, weights = pd.DataFrame({"a": [1, 9], "b": [4, 2]}), pd.Series([0.3, 0.7])
    models = {name: (get_model(name), query) for name, (_, query) in MODELS.items()}
    models["labelled"] = pk.Mixture(pk.Poisson(rates), weights=weights), lambda model: model.predict(rates)
    for model, query in models.values():
        query(model)  # Compiled before the caps.
    cap = psutil.Process().memory_info().vms + EXTRA_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    signal.signal(signal.SIGPROF, _raise_timeout)
    with tempfile.TemporaryDirectory() as directory:
        path, rng = Path(directory) / "model.pk", random.Random(seed)
        for name, (model, query) in models.items():
            pk.save(model, path)
            file_bytes = path.read_bytes()
            for _ in range(count):
                change = mutate_file(path, file_bytes, rng)
                if failure := describe_failure(path, query):
                    print(f"{name}: {change}: {failure}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
