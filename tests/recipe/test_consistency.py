import json
from pathlib import Path

import pytest

from qhybrid import InputError
from qhybrid.recipe import make_recipe
from qhybrid.recipe.consistency import find_ignored_settings, require_no_ignored_settings
from qhybrid.recipe.grid import read_grid

RECIPE_FILES = sorted((Path(__file__).parents[2] / "jobs").glob("*.toml"))
SLIDING_MODELS = ("hqcc", "vcnn", "quanvnn", "cnn")
IGNORED_SETTING_CASES = [
    *(({"model": model}, "encoder", "pca") for model in SLIDING_MODELS),
    *(({"model": model}, "reupload", True) for model in SLIDING_MODELS),
    *(
        ({"model": model, "circuit": "c.qasm"}, "layers", 3)
        for model in ("sim-hvqc", *SLIDING_MODELS[:3])
    ),
    *(
        ({"model": model, "circuit": "c.qasm"}, "ansatz", "brickwork")
        for model in ("sim-hvqc", "hqcc")
    ),
    ({"model": "cnn"}, "layers", 3),
    ({"model": "cnn"}, "backend", "aer"),
    ({"model": "cnn"}, "shots", 8),
    ({"model": "quanvnn"}, "control", "frozen"),
    ({"encoder": "pca", "head": "scale"}, "weight_decay", 0.1),
    ({"backend": "fake_fez"}, "shots", 8),
    ({}, "stride", 1),
    ({}, "dropout", 0.5),
    ({}, "features", 3),
]


@pytest.mark.parametrize(("settings", "name", "value"), IGNORED_SETTING_CASES)
def test_ignored_setting_is_rejected_by_name(settings, name, value):
    require_no_ignored_settings(make_recipe(settings))
    with pytest.raises(InputError, match=f"^{name} = {value} does not apply"):
        require_no_ignored_settings(make_recipe(settings | {name: value}))


@pytest.mark.parametrize("file_name", ["best.qasm", "front/trial-1.qasm"])
def test_searched_circuit_accepts_only_the_layer_count_of_its_search(tmp_path, file_name):
    (tmp_path / "search.json").write_text(json.dumps({"recipe": {"layers": 2}}))
    settings = {"model": "hqcc", "circuit": tmp_path / file_name}
    assert not find_ignored_settings(make_recipe(settings | {"layers": 2}))
    assert list(find_ignored_settings(make_recipe(settings | {"layers": 3}))) == ["layers"]


@pytest.mark.parametrize("path", RECIPE_FILES, ids=lambda path: path.stem)
def test_shipped_recipes_and_their_controls_ignore_no_setting(path):
    for row in read_grid(path, {}):
        assert not find_ignored_settings(row.search or row.recipe)
        for control in row.controls:
            assert not find_ignored_settings(row.recipe.model_copy(update={"control": control}))
