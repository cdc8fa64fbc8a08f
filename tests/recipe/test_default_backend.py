"""The default backend "auto" is interchangeable with "numba" in keys and on resuming."""

import json
from pathlib import Path

import pytest
from torch import nn
from user_module import Net

from qhybrid import InputError, load_run, train
from qhybrid.models import InputStatistics, find_quantum_layers, wrap_user_module
from qhybrid.recipe import ModuleRecipe, Recipe, SearchRecipe
from qhybrid.studies.cells import CellPlanner, RunStore
from qhybrid.training import RunDirectory
from qhybrid.utils.events import ignore_event


def test_auto_and_numba_have_the_same_keys(tmp_path):
    planner = CellPlanner(RunStore(tmp_path), ignore_event, 2)
    recipes = [SearchRecipe(), SearchRecipe(backend="numba"), SearchRecipe(backend="aer")]
    assert recipes[0].backend == "auto"
    assert [recipe.dump_for_key(())["backend"] for recipe in recipes] == ["numba", "numba", "aer"]
    auto_key, numba_key, aer_key = map(planner.compute_key, recipes)
    assert auto_key == numba_key != aer_key


@pytest.mark.parametrize(("saved", "requested"), [("numba", "auto"), ("auto", "numba")])
def test_run_resumes_and_loads_with_either_name(saved, requested, tmp_path):
    train("cnn", out=tmp_path, epochs=1, train_size=20, backend=saved)
    assert len(train(out=tmp_path, resume=True, epochs=2, backend=requested).history) == 2
    assert load_run(tmp_path, backend=saved).result == load_run(tmp_path, backend=requested).result
    with pytest.raises(InputError, match="cannot resume with aer"):
        train(out=tmp_path, resume=True, backend="aer")


def test_only_explicit_backend_overrides_layer_backends_of_module():
    def wrap_module(module: nn.Module, recipe: Recipe):
        statistics = InputStatistics((1, 8, 8), 0, 1)
        return wrap_user_module(module, recipe.architecture_config, statistics, standardize=False)

    module = wrap_module(Net(), ModuleRecipe(backend="aer"))
    assert wrap_module(module, ModuleRecipe()) is module
    (layer,) = find_quantum_layers(wrap_module(module, ModuleRecipe(backend="numba")))
    assert layer.backend == "numba"


@pytest.mark.parametrize(
    ("format_version", "saved", "expected"),
    [(1, "numba", "auto"), (1, "aer", "aer"), (2, "numba", "numba")],
)
def test_format_1_module_run_preserves_layer_backends(format_version, saved, expected, tmp_path):
    content = json.loads((Path(__file__).parents[1] / "saved/format-1/run/run.json").read_bytes())
    content |= {"format": format_version, "recipe": {"model": "module", "backend": saved}}
    (tmp_path / "run.json").write_text(json.dumps(content))
    assert RunDirectory(tmp_path).read_record().recipe.backend == expected
