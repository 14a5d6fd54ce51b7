"""The command line of an example: its common options, its messages and its saved figures."""

import argparse
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probkit import data


class Parser(argparse.ArgumentParser):
    """Has `--out` and `--seed`, and reports invalid input in one line."""

    def __init__(self, description: str | None) -> None:
        super().__init__(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.add_argument(
            "--out", type=Path, default=Path("figures"), help="directory for the plots (default: figures)"
        )
        self.add_integer_option("--seed", 0, "seed of the random starts", minimum=0)

    def add_integer_option(
        self, flag: str, default: int, help_text: str, minimum: int = 1, dest: str | None = None
    ) -> None:
        """Add an option that takes an integer of at least `minimum`."""

        def parse_integer(text: str) -> int:
            if not text.isdecimal() or int(text) < minimum:
                raise argparse.ArgumentTypeError(f"needs an integer of at least {minimum}; got {text!r}")
            return int(text)

        self.add_argument(
            flag,
            dest=dest,
            type=parse_integer,
            default=default,
            metavar="N",
            help=f"{help_text} (default: {default})",
        )

    def add_table_options(self) -> None:
        """Add the options that state a table's format, for `read_table`."""
        self.add_argument(
            "--separator",
            type=lambda text: "\t" if text == "tab" else text,
            choices=[",", ";", "\t", " ", "|"],
            default=",",
            metavar="CHARACTER",
            help="between fields: ',' (default), ';', '|', ' ' or tab",
        )
        self.add_argument(
            "--decimal", choices=[".", ","], default=".", metavar="MARK", help="'.' (default) or ','"
        )
        self.add_argument(
            "--header",
            action=argparse.BooleanOptionalAction,
            help="whether the first row holds column names (default: it does, and none is a number)",
        )

    def add_point_options(self) -> None:
        """Add the options of a table of points: its format, and the columns that are coordinates."""
        self.add_table_options()
        help_text = "columns to cluster on, by name or by number from 1 (default: all)"
        self.add_argument("--columns", nargs="+", metavar="COLUMN", help=help_text)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See --help.\n")


def run_example(main: Callable[[], None]) -> None:
    """Run an example, and exit with a one-line error on an invalid file or option."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        try:
            main()
        except OSError as error:
            sys.exit(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
        except (ValueError, MemoryError) as error:
            sys.exit(f"error: {' '.join(str(error).splitlines())}")


def get_bundled_dataset(name: str) -> Path:
    """Return the path of a bundled data set, and print that it is simulated."""
    print(f"{name} is a simulated stand-in. Pass a file of your own to use real data.")
    return data.path(name)


def create_panels(
    columns: int, rows: int = 1, width: float = 5.2, height: float = 3.9
) -> tuple[Figure, list[Axes]]:
    """Create a figure and its axes, row by row. The size is that of one panel, in inches."""
    figure = plt.figure(figsize=(columns * width, rows * height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def save_figure(drawing: Axes | Figure, directory: Path, name: str, dpi: int = 110) -> None:
    figure, path = drawing.figure, directory / f"{name}.png"
    plt.close(figure)
    directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=dpi, bbox_inches="tight")
    print(f"Saved {path}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')."
        ) from None
