"""Files hold the keys of the schemas, whatever the attributes are called."""

import inspect
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal

import probkit as pk
from probkit.storage.schema import SCHEMAS
from tests.storage.catalogue import FRAME, MODELS, POINTS, get_model
from tests.storage.fuzz import read_members, walk_json


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(model, **options):
        pk.save(model, tmp_path / "model.pk")
        return pk.load(tmp_path / "model.pk", **options)

    return save_and_load


@pytest.mark.parametrize("kind", SCHEMAS)
def test_a_schema_names_every_constructor_parameter(kind):
    schema = SCHEMAS[kind]
    assert set(schema.settings.values()) == set(inspect.signature(schema.import_class()).parameters)


@pytest.mark.parametrize("name", MODELS)
def test_a_schema_names_every_fitted_attribute(name, tmp_path):
    pk.save(get_model(name), tmp_path / "model.pk")
    header, _ = read_members(tmp_path / "model.pk")
    for node, kind, _ in walk_json(header["model"]):
        if kind in SCHEMAS and SCHEMAS[kind].fitted is not None:
            assert node[kind]["fitted"].keys() <= SCHEMAS[kind].fitted.keys()


def test_renaming_an_attribute_changes_no_file(tmp_path, monkeypatch):
    family = pk.Multinomial([[0.5, 0.5]]).replace(max_length_=7.0)
    pk.save(family, tmp_path / "before.pk")
    schema = SCHEMAS["Multinomial"]
    monkeypatch.setitem(SCHEMAS, "Multinomial", replace(schema, fitted={"longest_": "renamed_"}))
    loaded = pk.load(tmp_path / "before.pk")
    assert loaded.renamed_ == 7.0
    pk.save(loaded, tmp_path / "after.pk")
    assert (tmp_path / "after.pk").read_bytes() == (tmp_path / "before.pk").read_bytes()


def test_user_attributes_and_subclasses_of_a_family_are_stored(round_trip):
    class Annotated(pk.Gaussian):
        pass

    model = pk.Mixture(Annotated(), 2, random_state=0).fit(POINTS)
    model.note = "pilot study"
    loaded = round_trip(model, families=[Annotated])
    assert loaded.note == "pilot study"
    assert_array_equal(loaded.components_.floor_, model.components_.floor_)


@pytest.mark.parametrize("offset", [0, 1])
def test_renumbered_clusters_and_the_output_setting_are_stored(round_trip, offset):
    model = pk.KMeans(3, random_state=0).set_output(transform="pandas").fit(POINTS)
    order = np.array([2, 0, 1])
    model.cluster_centers_, model.labels_ = (
        model.cluster_centers_[order],
        order.argsort()[model.labels_] + offset,
    )
    loaded = round_trip(model)
    assert_array_equal(loaded.labels_, model.labels_)
    assert_array_equal(loaded.predict(POINTS) + offset, loaded.labels_)
    assert isinstance(loaded.transform(POINTS), pd.DataFrame)


def test_metadata_requests_and_the_group_column_are_stored(round_trip):
    frame = FRAME[["rt"]].assign(subject=np.arange(40) // 10)
    with sklearn.config_context(enable_metadata_routing=True):
        model = pk.HMM(pk.Gaussian(), 2, group_column="subject", random_state=0).set_score_request(inputs="u")
    loaded = round_trip(model.fit(frame))
    assert loaded.get_metadata_routing().score.requests["inputs"] == "u"
    assert loaded.log_likelihood(frame) == model.log_likelihood(frame)


def test_node_labels_and_positions_are_stored(round_trip):
    network = pk.BayesNet({"A": pk.Node([0, 1], [0.5, 0.5], label="Age", position=(10, 20))})
    node = round_trip(network).nodes["A"]
    assert (node.label, node.position) == ("Age", (10, 20))


def test_a_loaded_network_rejects_an_unidentifiable_effect(round_trip):
    network = pk.BayesNet.from_edges([("U", "answer"), ("U", "left"), ("answer", "left")], {"U": [0, 1]})
    network.fit(FRAME[["answer", "left"]], n_init=1, max_iter=2, tol=0, random_state=0)
    with pytest.raises(pk.NotIdentifiableError):
        round_trip(network).do({"answer": "yes"}).query("left")
