"""Command-line options generated from the fields of a recipe class.

This module is separate from `options`, so that only commands with a recipe import pydantic.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from qhybrid.cli.options import PATH
from qhybrid.recipe import Recipe, make_recipe, read_settings

_METAVARS = {int: "N", float: "X", Path: "PATH", str: "NAME"}


def add_recipe_options[F: Callable[..., Any]](
    recipe_class: type[Recipe] = Recipe,
) -> Callable[[F], F]:
    """Return a decorator that adds a RECIPE argument, and an option for each setting.

    The command must pass their values to `merge_settings`.
    """
    model_names = get_args(recipe_class.model_fields["model"].annotation)
    default_recipes = [recipe_class.model_construct(model=name) for name in model_names]

    def add_options(function: F) -> F:
        for name, field in reversed(recipe_class.model_fields.items()):
            flag = name.replace("_", "-")
            help_text = field.description or ""
            if "Default:" not in help_text:
                # Only a `default_factory` can depend on the model.
                recipes = default_recipes if field.default_factory else default_recipes[:1]
                help_text += _format_defaults(name, recipes)
            if field.annotation is bool:
                declaration, metavar = f"--{flag}/--no-{flag}", None
            elif name == "noise":
                declaration, metavar = f"--{flag}", "CHANNELS"
            else:
                declaration, metavar = f"--{flag}", _format_metavar(field.annotation)
            # Values remain strings, so that the recipe validates options and files identically.
            click.option(declaration, name, default=None, metavar=metavar, help=help_text)(function)
        return click.argument("recipe", required=False, type=PATH)(function)

    return add_options


def merge_settings(
    recipe_path: Path | None, options: Mapping[str, Any], recipe_class: type[Recipe] = Recipe
) -> dict[str, Any]:
    """Return the validated settings that the user specified. `options` override the recipe file.

    Raises:
        InputError: The file cannot be read, or a setting is invalid.
    """
    settings = read_settings(recipe_path, recipe_class) if recipe_path else {}
    settings |= {name: value for name, value in options.items() if value is not None}
    return make_recipe(settings, recipe_class).model_dump(exclude_unset=True)


def _format_defaults(setting_name: str, default_recipes: Sequence[Recipe]) -> str:
    """Format the first model's default, followed by the defaults that differ from it."""
    models_by_default: dict[str, list[str]] = {}
    for recipe in default_recipes:
        if (value := getattr(recipe, setting_name)) is None:
            return ""
        if isinstance(value, bool):
            value = "on" if value else "off"
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        models_by_default.setdefault(text, []).append(recipe.model)
    first_default, *other_defaults = models_by_default
    exceptions = [f"{text} for {', '.join(models_by_default[text])}" for text in other_defaults]
    return f" Default: {'; '.join([first_default, *exceptions])}."


def _format_metavar(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return f"[{'|'.join(get_args(annotation))}]"
    if get_origin(annotation) is tuple:
        return "A,B,..." if ... in get_args(annotation) else "A,B"
    if get_origin(annotation):  # `X | None` or `Annotated[X, ...]`
        return _format_metavar(get_args(annotation)[0])
    return _METAVARS[annotation]
