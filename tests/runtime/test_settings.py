"""Pipeline files and overrides, with no engine built."""

import shutil

import pytest

from edgefuse import FusionSettings, InputError
from edgefuse.core.schema import plain
from edgefuse.models.reference import built_in_pipelines
from edgefuse.runtime.settings import load_settings

SHIPS = "sources: {optical: {model: ship-optical}, sar: {model: ship-sar}}\n"


@pytest.fixture
def load(tmp_path):
    def written(text):
        (tmp_path / "p.yaml").write_text(text)
        return load_settings(tmp_path / "p.yaml")

    return written


def test_a_file_of_the_built_in_models_keeps_their_fitted_fusion(load):
    built_in = plain(load_settings().fusion)
    assert plain(load(SHIPS + "conf: 0.3").fusion) == built_in
    assert plain(load(SHIPS + "fusion: {Max-Shift: 9}").fusion) == built_in | {"max_shift": 9}
    renamed = load("sources: {radar: {model: ship-sar}, camera: {model: ship-optical}}").fusion
    assert plain(renamed.sources["radar"]) == built_in["sources"]["sar"]


@pytest.mark.parametrize("fusion", ["unfitted", "{method: paper}", "{sources: {sar: {box_weight: 2}}}"])
def test_but_not_where_it_asks_for_another(load, fusion):
    assert not load(f"{SHIPS}fusion: {fusion}").fusion.fitted


@pytest.mark.parametrize("name", built_in_pipelines())
def test_a_built_in_pipeline_loads_by_name_and_as_a_copy(tmp_path, name):
    copy = shutil.copy(built_in_pipelines()[name], tmp_path / "mine.yaml")
    assert plain(load_settings(copy)) == plain(load_settings(name))


def test_a_file_comes_before_a_name_and_a_near_name_is_suggested(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="did you mean 'optical-sar'"):
        load_settings("optical_sar")
    (tmp_path / "optical-sar").write_text(SHIPS + "conf: 0.9")
    assert load_settings("optical-sar").conf == 0.9


@pytest.mark.parametrize("text", ["", "# to do\n", "{}", "fusion:\n"])
def test_an_empty_fusion_file_is_refused(load, tmp_path, text):
    (tmp_path / "f.yaml").write_text(text)
    with pytest.raises(InputError, match=r"f\.yaml: holds no fusion settings"):
        load(SHIPS + "fusion: f.yaml")


def test_default_fusion_settings_survive_saving(tmp_path):
    FusionSettings().save(tmp_path / "f.yaml")
    assert plain(FusionSettings.load(tmp_path / "f.yaml")) == {}


def test_overrides_reach_the_pipeline_every_source_or_one():
    settings = load_settings().overridden(chips=True, simultaneous=True, pixel_m=3, sources={"sar": {"pixel_m": 10}})
    assert [source.pixel_m for source in settings.sources.values()] == [3, 10]
    assert settings.chips and settings.fusion.simultaneous and settings.fusion.fitted
    with pytest.raises(InputError, match="did you mean 'sar'"):
        settings.overridden(sources={"sra": {}})


@pytest.mark.parametrize("key", ["precision", "tile", "zoom", "model"])
def test_a_value_that_stands_for_gigabytes_is_refused_without_being_spelt_out(key):
    value = ["x"]
    for _ in range(12):
        value = [value] * 9
    with pytest.raises(InputError, match="a list"):
        load_settings().overridden(**{key: value})


def test_a_fusion_override_means_what_it_does_in_a_file(tmp_path):
    lean = load_settings("lean")
    adjusted = lean.overridden(fusion={"Max-Shift": 9}).fusion
    assert (adjusted.max_shift, adjusted.sources) == (9, lean.fusion.sources) and adjusted.fitted
    FusionSettings(decay=3).save(tmp_path / "own.yaml")
    for written in (tmp_path / "own.yaml", str(tmp_path / "own.yaml"), FusionSettings(decay=3)):
        replaced = lean.overridden(fusion=written).fusion
        assert (replaced.decay, replaced.fitted) == (3, False)
    assert not lean.overridden(fusion="unfitted").fusion.fitted


def test_a_model_given_for_a_pipeline_is_called_one():
    with pytest.raises(InputError, match="is a model, not a pipeline"):
        load_settings("lean-sar")


def test_inspect_reads_a_fusion_file(cli):
    facts = cli("inspect", built_in_pipelines()["lean"].with_suffix(".fusion.yaml"), "--json").json
    assert (facts["kind"], facts["decay"]) == ("fusion settings", load_settings("lean").fusion.decay)
