"""Writes every file of this directory. Run `python -m probkit.data.make` after changing it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# NumPy freezes the streams of RandomState, but not of Generator, so these files outlast its releases.
from numpy.random import RandomState

import probkit as pk

Columns = dict[str, Any]


def _generate_blobs(rng: RandomState, means: Any, scale: Any, size: int) -> Columns:
    groups = np.repeat(np.arange(len(means)), size)
    x, y = (np.array(means)[groups] + scale * rng.standard_normal((len(groups), 2))).T
    return {"x": x, "y": y, "group": np.array(list("abcdefghi"))[groups]}


def generate_five_clusters(rng: RandomState) -> Columns:
    return _generate_blobs(rng, [(0, 0), (2.6, 0.7), (0.6, 2.7), (6.2, 1.2), (5.0, 3.6)], 0.5, 100)


def generate_nested_clusters(rng: RandomState) -> Columns:
    corners = np.exp(2j * np.pi * np.arange(3) / 3)
    means = (14j * corners[:, None] + 3.6 * corners).ravel()
    return _generate_blobs(rng, np.c_[means.real, means.imag], 0.9, 50)


def generate_unequal_scales(rng: RandomState) -> Columns:
    x, y, group = _generate_blobs(rng, [(0.42, 300), (0.68, 300)], np.array([0.04, 45]), 200).values()
    return {"length_m": x, "mass_g": y, "group": group}


def generate_four_clumps(rng: RandomState) -> Columns:
    """Two long clumps and two round ones, placed so that single, complete and average linkage all differ."""
    groups = np.repeat(np.arange(4), 60)
    means = np.array([(0, 0), (-1, 5), (5, 0), (3.5, 4)])[groups]
    half_sizes = np.array([(2, 0.5), (2, 0.5), (0.8, 0.8), (0.8, 0.8)])[groups]
    offsets = np.c_[np.tile(np.linspace(-1, 1, 60), 4), rng.uniform(-1, 1, len(groups))]
    offsets[:, 1] *= np.sqrt(1.05 - offsets[:, 0] ** 2)
    x, y = (means + half_sizes * offsets).T
    return {"x": x, "y": y, "group": np.array(list("abcd"))[groups]}


def generate_moons(rng: RandomState) -> Columns:
    arc = np.exp(1j * np.linspace(0, np.pi, 120))
    points = np.r_[arc, 1 + 0.4j - arc]
    x, y = np.array([points.real, points.imag]) + rng.uniform(-0.07, 0.07, (2, len(points)))
    return {"x": x, "y": y, "group": np.repeat(["upper", "lower"], len(arc))}


def generate_bridged_moons(rng: RandomState) -> Columns:
    bridge = {"x": np.zeros(16), "y": np.linspace(0.95, 0.42, 16), "group": np.repeat(["upper", "lower"], 8)}
    return {name: np.r_[values, bridge[name]] for name, values in generate_moons(rng).items()}


def _sample_chain(rng: RandomState, tables: Any) -> Any:
    """Sample a path that starts in state 0, with one transition matrix for each step."""
    path = [0]
    for table in tables[1:]:
        path.append(rng.choice(len(table), p=table[path[-1]]))
    return np.array(path)


def generate_yearly_counts(rng: RandomState) -> Columns:
    path = _sample_chain(rng, [[[0.92, 0.06, 0.02], [0.06, 0.88, 0.06], [0.03, 0.12, 0.85]]] * 200)
    return {"year": np.arange(1821, 2021), "count": rng.poisson(np.array([6, 14, 27])[path])}


def generate_gestures(rng: RandomState) -> Columns:
    """A hand moves among a shelf, mid-air and a bin. It tends to close at the first and open at the last."""
    zone_centers = np.array([(-25, 32), (0, 45), (24, 12)])
    zone_transitions = [[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]]
    grip_transitions = np.array(
        [[[0.5, 0.5], [0.03, 0.97]], [[0.97, 0.03], [0.03, 0.97]], [[0.97, 0.03], [0.5, 0.5]]]
    )
    zones = [_sample_chain(rng, [zone_transitions] * 150) for _ in range(8)]
    closed = np.concatenate([_sample_chain(rng, grip_transitions[zone]) for zone in zones])
    x, y = (zone_centers[np.concatenate(zones)] + 4 * rng.standard_normal((len(closed), 2))).T
    force = np.array([3, 6])[closed] + rng.standard_normal(len(closed))
    return {"take": np.repeat(np.arange(1, 9), 150), "force": force, "wrist_x": x, "wrist_y": y}


def generate_wind(rng: RandomState) -> Columns:
    return {"speed": rng.rayleigh(rng.choice([2.0, 8.0], 1500, p=[0.6, 0.4]))}


#: For each topic: its nouns, its verbs and its adjectives.
_TOPICS = (
    (
        "soup bread onion pan oven spoon pie kettle salt dough lemon sauce",
        "stir bake slice taste boil",
        "hot salty fresh burnt",
    ),
    (
        "rose seed hedge spade weed tulip soil lawn fern bulb moss rake",
        "plant water prune dig mow",
        "green leafy wild muddy",
    ),
    (
        "sail mast anchor deck rope hull oar buoy keel harbour rudder flag",
        "hoist moor row steer lower",
        "wet slack leaky taut",
    ),
    (
        "song drum flute chord piano tune violin choir horn rhythm harp solo",
        "sing hum strum rehearse conduct",
        "loud sharp flat slow",
    ),
    (
        "star moon comet planet orbit galaxy lens nebula sun eclipse crater sky",
        "observe chart track spot photograph",
        "faint distant bright icy",
    ),
    (
        "train ticket map hotel bus suitcase taxi ferry passport route tram gate",
        "book board miss pack catch",
        "late cheap crowded early",
    ),
    (
        "goal ball team match coach pitch referee net league striker cup pass",
        "kick win lose tackle cheer",
        "unfair fast tied offside",
    ),
    (
        "dog horse lamb kitten goat hen pony calf duck puppy rabbit cow",
        "feed groom herd stroke chase",
        "hungry tame furry sleepy",
    ),
    (
        "shirt coat button scarf sleeve hat sock dress collar glove boot belt",
        "sew iron wear fold knit",
        "woollen torn tight striped",
    ),
    (
        "bug server file script cache query patch kernel disk branch log test",
        "debug compile merge deploy delete",
        "stale broken nested remote",
    ),
)
#: N stands for a noun, V for a verb and A for an adjective.
_TEMPLATES = (
    "we V the A N and the N .",
    "did you V the A N ?",
    "V the N and V the N .",
    "you V my A N with the N .",
    "did we V my N with my A N ?",
)


def generate_sentences(rng: RandomState) -> str:
    def fill_template(word: str, topic: int) -> str:
        options = dict(zip("NVA", _TOPICS[topic], strict=True)).get(word, word).split()
        return options[int(len(options) * rng.uniform() ** 1.5)]  # Early words are more frequent.

    draws = zip(rng.randint(len(_TOPICS), size=1500), rng.choice(_TEMPLATES, 1500), strict=True)
    return "".join(
        " ".join(fill_template(word, topic) for word in template.split()) + "\n" for topic, template in draws
    )


def create_chest_clinic() -> pk.BayesNet:
    def create_binary_node(yes: Any, *parents: str) -> pk.Node:
        return pk.Node(["yes", "no"], np.stack([yes, np.round(1 - np.array(yes), 2)], axis=-1), parents)

    return pk.BayesNet(
        {
            "travel": create_binary_node(0.01),
            "smoker": create_binary_node(0.5),
            "tuberculosis": create_binary_node([0.05, 0.01], "travel"),
            "cancer": create_binary_node([0.1, 0.01], "smoker"),
            "bronchitis": create_binary_node([0.6, 0.3], "smoker"),
            "tb_or_cancer": create_binary_node([[1, 1], [1, 0]], "tuberculosis", "cancer"),
            "xray": create_binary_node([0.98, 0.05], "tb_or_cancer"),
            "breathless": create_binary_node([[0.9, 0.7], [0.8, 0.1]], "tb_or_cancer", "bronchitis"),
        }
    )


_TABLE_GENERATORS: tuple[Callable[[RandomState], Columns], ...] = (
    generate_five_clusters,
    generate_nested_clusters,
    generate_unequal_scales,
    generate_four_clumps,
    generate_moons,
    generate_bridged_moons,
    generate_yearly_counts,
    generate_gestures,
    generate_wind,
)


def _format_csv(columns: Columns) -> str:
    fields = [
        [f"{value:z.3f}" if isinstance(value, float) else str(value) for value in column]
        for column in columns.values()
    ]
    return "".join(",".join(row) + "\n" for row in [columns, *zip(*fields, strict=True)])


def write_datasets(directory: Path) -> None:
    """Write the files into a directory."""
    texts = {
        f"{generate.__name__.removeprefix('generate_')}.csv": _format_csv(generate(RandomState(0)))
        for generate in _TABLE_GENERATORS
    }
    for name, text in (texts | {"sentences.txt": generate_sentences(RandomState(0))}).items():
        (directory / name).write_text(text, encoding="utf-8", newline="\n")
    create_chest_clinic().write(directory / "chest_clinic.bif")


if __name__ == "__main__":
    write_datasets(Path(__file__).parent)
