import numpy as np
import pytest

import probkit as pk
from tests.families.catalogue import FAMILIES, Exponential


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_passes_all_checks(name):
    pk.testing.check_family(FAMILIES[name])


class Unnormalized(Exponential):
    def log_density(self, x):
        return super().log_density(x) + 0.05


class Biased(Exponential):
    def maximize(self, statistics, fixed):
        return self.replace(rates=(statistics[0] - 1) / statistics[1])


class Averaging(Exponential):
    def statistics(self, x, responsibilities):
        return responsibilities.mean(axis=0), x[:, 0] @ responsibilities / len(x)


class WrongSampler(Exponential):
    def sample(self, components, rng):
        return 1.1 * super().sample(components, rng)


class IgnoresFixed(pk.Gaussian):
    def _update_parameters(self, statistics, fixed):
        return self.maximize(statistics, frozenset()).replace(**{name: getattr(self, name) for name in fixed})


@pytest.mark.parametrize(
    ("family", "check", "message"),
    [
        (Unnormalized([0.2, 5]), "check_normalises", "does not normalise"),
        (Biased([0.2, 5]), "check_update_maximises", "not a maximum"),
        (Averaging([0.2, 5]), "check_statistics_merge", "do not merge"),
        (WrongSampler([0.2, 5]), "check_samples_fit", "do not fit"),
        (IgnoresFixed([0, 4], np.ones(2)), "check_update_maximises", "with means fixed"),
    ],
)
def test_check_detects_injected_fault(family, check, message):
    with pytest.raises(AssertionError, match=message):
        getattr(pk.testing, check)(family)
