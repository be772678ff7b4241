"""Results files that other tools wrote, or that users joined."""

import json

import pytest

from edgefuse import InputError
from edgefuse.datasets.results_file import ResultsFile

BOX = {"image_id": 1, "category_id": 1, "bbox": [9, 9, 30, 60], "score": 0.5}


def read(folder, *changes):
    (folder / "found.json").write_text(json.dumps([BOX | change for change in changes]))
    return ResultsFile.read(folder / "found.json")


def test_null_is_the_same_as_no_key(tmp_path):
    results = read(tmp_path, dict.fromkeys(["file_name", "category", "hull", "hidden_from"]))
    assert (results.file_names, results.names, results.found.boxes.tolist()) == (None, None, [[9, 9, 39, 69]])


def test_one_id_cannot_be_two_classes(tmp_path):
    assert read(tmp_path, {"category": "ship"}, {"category": "Ship"}).names == {1: "ship"}
    with pytest.raises(InputError, match=r"found\.json: category_id 1 is both 'ship' and 'buoy'"):
        read(tmp_path, {"category": "ship"}, {"category": "buoy"})


def test_a_sources_name_is_not_taken_for_a_list_of_letters(tmp_path):
    with pytest.raises(InputError, match=r"found\.json: hidden_from must be a list"):
        read(tmp_path, {"hidden_from": "sar"})
