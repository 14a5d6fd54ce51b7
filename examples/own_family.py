"""A user-defined family: write the Rayleigh density, and get its EM update and a mixture that runs."""

from pathlib import Path

import sympy
from support.command import Parser, get_bundled_dataset, run_example, save_figure
from support.tables import read_table

import probkit as pk
from probkit import symbolic


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a table with a column of positive numbers")
    parser.add_table_options()
    parser.add_argument("--column", help="that column, by name or by number from 1")
    parser.add_integer_option("--components", 2, "number of components")
    options = parser.parse_args()
    table = read_table(options.file or get_bundled_dataset("wind.csv"), options)
    name = table.select_column(options.column)
    X = {name: table.read_numbers(name)}

    x, s = sympy.symbols("x s", positive=True)
    rayleigh = symbolic.Density(x / s**2 * sympy.exp(-(x**2) / (2 * s**2)), x)
    mixture = pk.Mixture(rayleigh, options.components, random_state=options.seed).fit(X)
    print(f"\n{symbolic.derive(pk.Mixture(rayleigh))}\n\n{mixture.summary()}\n")

    gaussian = pk.Mixture(pk.Gaussian(), options.components, random_state=options.seed).fit(X)
    bic = {"Rayleigh": mixture.bic(X), "Gaussian": gaussian.bic(X)}
    better, worse = sorted(bic, key=bic.__getitem__)
    print(
        f"{better} components describe {name!r} better: "
        f"BIC {bic[better]:.1f}, against {bic[worse]:.1f} for {worse} ones."
    )
    save_figure(pk.plot.density(mixture, X), options.out, "own_family")


if __name__ == "__main__":
    run_example(main)
