"""A study's recipe, in which each list of values is an axis of a grid."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from qhybrid.errors import InputError
from qhybrid.recipe.noise import NOISE_DEFAULTS
from qhybrid.recipe.reading import make_recipe, read_toml
from qhybrid.recipe.registry import get_model_entry
from qhybrid.recipe.search_settings import SearchRecipe
from qhybrid.recipe.settings import Recipe

CONTROLS = ("classical", "frozen", "no-entanglement")
_DEFAULT_SEEDS = (1, 2, 3, 4, 5)
_MAX_CELL_COUNT = 100_000
# One value of these settings is a list, so an axis is a list of lists or of strings like "0,5".
_LIST_VALUED_SETTINGS = ("classes", "channels", "ignore_columns", "feature_columns")
_SEARCH_ONLY_SETTINGS = SearchRecipe.model_fields.keys() - Recipe.model_fields.keys()
# A search inherits every other setting from its row, so that trials match the final runs.
_RUN_ONLY_SETTINGS = ("seed", "control", *NOISE_DEFAULTS)


@dataclass(frozen=True)
class GridRow:
    """One combination of a grid's values.

    Attributes:
        table: The name of the table that contains the row.
        recipe: The row's settings, with the default seed.
        axis_names: The settings that the table specifies.
        seeds: The seeds to train with.
        controls: The controls to train in addition, with the same seeds.
        search: If not None, the row's circuit is the best design of this search.
    """

    table: str
    recipe: Recipe
    axis_names: tuple[str, ...]
    seeds: tuple[int, ...]
    controls: tuple[str, ...]
    search: SearchRecipe | None


def read_grid(
    path: Path, overrides: Mapping[str, object], share_test_split: bool = True
) -> list[GridRow]:
    """Read a study's recipe file.

    Args:
        path: The TOML file.
        overrides: Values or lists of values, each of which replaces an axis.
        share_test_split: Whether a grid that has a search uses one test split for all seeds.

    Returns:
        The rows of every `[[table]]`, or of the top-level grid if there is none.

    Raises:
        InputError: The file or a setting is invalid, or a table has over 100,000 cells.
    """
    common_settings = read_toml(path)
    tables = common_settings.pop("table", [{}])
    try:
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise InputError("Expected each table to start with [[table]].")
        rows = [
            row for table in tables for row in _expand_table(common_settings | table, overrides)
        ]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _assign_common_test_seed(rows) if share_test_split else rows


def _assign_common_test_seed(rows: list[GridRow]) -> list[GridRow]:
    """Set `test_seed` of every run and search to that of the first search, unless its row sets it.

    A search runs once for all seeds, so it would otherwise train on their test samples. Rows
    without a search get the same split, so that they are compared on the same samples.
    """
    if (first_search := next((row.search for row in rows if row.search), None)) is None:
        return rows
    default_seed = first_search.seed if first_search.test_seed is None else first_search.test_seed

    def set_test_seed(row: GridRow) -> GridRow:
        row_seed = row.recipe.test_seed
        update = {"test_seed": default_seed if row_seed is None else row_seed}
        search = row.search and row.search.model_copy(update=update)
        return replace(row, recipe=row.recipe.model_copy(update=update), search=search)

    return list(map(set_test_seed, rows))


def _expand_table(settings: dict[str, Any], overrides: Mapping[str, object]) -> Iterator[GridRow]:
    table_name, search_table = str(settings.pop("name", "Results")), settings.pop("search", {})
    if "seeds" in settings and "seed" not in settings:
        settings["seed"] = settings.pop("seeds")
    settings |= overrides
    has_controls = settings.pop("controls", "control" not in settings)
    if not isinstance(has_controls, bool) or not isinstance(search_table, dict):
        raise InputError(
            "Expected controls to be true or false, and search to be a [search] table."
        )
    overridden_names = (search_table.keys() & overrides.keys()) - set(_RUN_ONLY_SETTINGS)
    search_table = {
        key: value for key, value in search_table.items() if key not in overridden_names
    }
    seed_values = _parse_axis("seed", settings.pop("seed", list(_DEFAULT_SEEDS)))
    seeds = list(dict.fromkeys(make_recipe({"seed": seed}).seed for seed in seed_values))
    axes = {key: _parse_axis(key, values) for key, values in settings.items()}
    if (cell_count := len(seeds) * prod(map(len, axes.values()))) > _MAX_CELL_COUNT:
        raise InputError(
            f"The grid has {cell_count:,} cells, and the limit is {_MAX_CELL_COUNT:,}."
        )

    for values in product(*axes.values()):
        row_settings = {
            key: value
            for key, value in zip(axes, values, strict=True)
            if str(value).lower() != "none"
        }
        search_settings = {
            key: row_settings.pop(key) for key in _SEARCH_ONLY_SETTINGS if key in row_settings
        }
        recipe, search = make_recipe(row_settings), None
        if "controller" in search_settings:
            inherited_settings = {"model": recipe.model} | {
                key: value for key, value in row_settings.items() if key not in _RUN_ONLY_SETTINGS
            }
            search = make_recipe(inherited_settings | search_table | search_settings, SearchRecipe)
        controls = _list_applicable_controls(recipe) if has_controls else ()
        yield GridRow(table_name, recipe, tuple(axes), tuple(seeds), controls, search)


def _list_applicable_controls(recipe: Recipe) -> tuple[str, ...]:
    if not recipe.has_circuit or recipe.control is not None:
        return ()
    is_frozen = get_model_entry(recipe.model).freezes_circuit
    return tuple(control for control in CONTROLS if not (is_frozen and control == "frozen"))


def _parse_axis(name: str, values: object) -> list[object]:
    if not isinstance(values, list | range):
        return [values]
    if not values:
        raise InputError(f"Invalid {name}: expected at least one value.")
    is_nested = any(isinstance(value, list | tuple) or "," in str(value) for value in values)
    return list(values) if is_nested or name not in _LIST_VALUED_SETTINGS else [values]
