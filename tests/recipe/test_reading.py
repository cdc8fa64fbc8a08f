import json
import subprocess
import sys
from pathlib import Path

import pytest

from qhybrid import InputError
from qhybrid.recipe import Recipe, make_recipe, read_settings

RECIPE_TEXT = '# Für später\ndataset = "mnist"\nbatch-size = 32\nlr = 1e-2\nclasses = [0, 5]\n'


@pytest.mark.parametrize(
    "content",
    [
        RECIPE_TEXT.encode(),
        RECIPE_TEXT.encode("utf-8-sig"),
        RECIPE_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        RECIPE_TEXT.replace("\n", "\r").encode(),
        RECIPE_TEXT.replace("batch-size", "batch_size").replace("[0, 5]", '"0, 5"').encode(),
        RECIPE_TEXT.replace("mnist", "MNIST").replace("lr", "LR").encode(),
        RECIPE_TEXT.encode("utf-16"),
        RECIPE_TEXT.encode("cp1252"),
    ],
    ids=["utf-8", "bom", "windows", "cr", "other spellings", "uppercase", "utf-16", "ansi"],
)
def test_settings_are_independent_of_encoding_line_endings_and_key_spelling(tmp_path, content):
    (path := tmp_path / "recipe.toml").write_bytes(content)
    expected = {"dataset": "mnist", "batch_size": 32, "lr": 0.01, "classes": ("0", "5")}
    assert read_settings(path) == expected


def test_relative_paths_resolve_against_recipe_directory(tmp_path):
    (path := tmp_path / "recipe.toml").write_text('circuit = "../c.qasm"\ndata-dir = "~/data"')
    assert read_settings(path) == {
        "circuit": tmp_path.parent / "c.qasm",
        "data_dir": Path.home() / "data",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"epocs = 3", "Unknown setting 'epocs'. Did you mean 'epochs'"),
        (b"[zzz]\nepochs = 3", "Unknown setting 'zzz'. The settings are model, "),
        (b"", "contains no settings"),
        (b"epochs = 0", "Invalid epochs: expected greater than 0; got 0"),
        (b"epochs = 2.5", "Invalid epochs"),
        (b"epochs = true", "Invalid epochs: expected a number"),
        (b"lr = nan", "Invalid lr: expected a finite number"),
        (b'backend = "ibm_fez"', "Invalid backend: expected a simulator.*got 'ibm_fez'"),
        (b'control = "none"', "expected 'classical', 'frozen' or 'no-entanglement'"),
        (b"batch-size = 1\nbatch_size = 2", "sets batch_size twice"),
        pytest.param(b"epochs = " + b"[" * 1000 + b"]" * 1000, "levels deep", id="deep array"),
        pytest.param(b"a" + b".a" * 900 + b" = 1", "levels deep", id="deep key"),
        pytest.param(b"seed = " + b"9" * 5000, "5000 digits", id="long decimal"),
        pytest.param(
            b"epochs = 0x" + b"f" * 5000, "Invalid epochs.*below 2", id="long hexadecimal"
        ),
        (b'dataset = ""', "Invalid dataset: expected a path"),
        (b'circuit = "~a\\u0000"', "Invalid circuit: expected a path"),
        (b"seed = 1\nlr = 0,01", "not valid TOML.*line 2"),
    ],
)
def test_invalid_file_raises_single_line_error_with_its_path(tmp_path, content, message):
    (path := tmp_path / "recipe.toml").write_bytes(content)
    with pytest.raises(InputError, match=message) as error_info:
        read_settings(path)
    assert str(path) in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_tilde_prefix_that_names_no_user_is_a_directory_name(tmp_path):
    (path := tmp_path / "recipe.toml").write_text('dataset = "~no-such-user/x.csv"')
    assert read_settings(path) == {"dataset": str(tmp_path / "~no-such-user/x.csv")}
    recipe = make_recipe({"dataset": "~no-such-user/x.csv", "data_dir": "~no-such-user"})
    assert Path(recipe.dataset).parent == recipe.data_dir == Path.cwd() / "~no-such-user"


def test_oversized_file_directory_and_oversized_keyword_are_rejected(tmp_path):
    with (path := tmp_path / "data.csv").open("wb") as file:
        file.truncate(11 * 2**20)
    with pytest.raises(InputError, match="limit for a recipe is 10 MiB"):
        read_settings(path)
    with pytest.raises(InputError, match="not a regular file"):
        read_settings(tmp_path)
    with pytest.raises(InputError, match="Invalid epochs: expected a number below"):
        make_recipe({"epochs": 10**5000})


def test_recipe_round_trips_through_json():
    recipe = make_recipe({"classes": "3,8", "data_dir": "data", "simam": False, "lr": 0.1 + 0.2})
    assert Recipe.model_validate(json.loads(recipe.model_dump_json())) == recipe


def test_shipped_sim_hvqc_recipe_equals_defaults_on_mnist():
    path = Path(__file__).parents[2] / "jobs" / "sim-hvqc.toml"
    assert make_recipe(read_settings(path)) == Recipe(dataset="mnist")


def test_validation_imports_no_torch_and_backend_module_imports_no_pydantic():
    code = (
        "import sys, qhybrid.recipe.backend; assert 'pydantic' not in sys.modules;"
        "qhybrid.recipe.Recipe(model='hqcc').require_consistent();"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
