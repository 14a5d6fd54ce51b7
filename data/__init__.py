"""Small data sets for trying probkit. README.md in this directory gives the origin of each."""

from pathlib import Path

from probkit._utils.errors import format_value, format_values


def names() -> list[str]:
    """The names of the files."""
    files = Path(__file__).parent.iterdir()
    return sorted(file.name for file in files if file.suffix in (".bif", ".csv", ".txt"))


def path(name: str) -> Path:
    """Where a file such as "five_clusters.csv" is installed."""
    if name not in names():
        raise ValueError(
            f"there is no data set {format_value(name)}. The names are {format_values(names(), 30)}."
        )
    return Path(__file__).with_name(name)
