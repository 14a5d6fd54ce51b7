import pytest
from probkit.data import make

import probkit as pk
from probkit import data


def test_the_files_are_what_the_script_writes(tmp_path):
    make.write_datasets(tmp_path)
    assert data.names() == sorted(path.name for path in tmp_path.iterdir())
    assert [
        name
        for name in data.names()
        if data.path(name).read_text("utf-8") != (tmp_path / name).read_text("utf-8")
    ] == []


def test_each_file_is_small_and_has_its_origin_stated():
    for name in data.names():
        assert data.path(name).stat().st_size < 100_000
        assert f"`{name}`" in data.path(name).with_name("README.md").read_text("utf-8")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"no data set 'moons'.*'moons\.csv'"):
        data.path("moons")


def test_the_chest_clinic_has_the_published_joint_distribution(shared):
    bundled, reference = (
        pk.BayesNet.read(path)
        for path in (data.path("chest_clinic.bif"), shared / "networks/bnlearn/asia.bif.gz")
    )
    same_order = ["asia", "smoke", "tub", "lung", "bronc", "either", "xray", "dysp"]
    assert bundled.query(list(bundled.nodes)) == pytest.approx(reference.query(same_order), abs=1e-15)
