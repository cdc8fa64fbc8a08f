"""The generated API reference, and the docstrings from which it is generated."""

import ast
import textwrap

import griffe
import pytest
from generate_api_reference import (
    OUTPUT_PATH,
    format_definition,
    list_public_members,
    load_documented_api,
    render_page,
)

EXAMPLE_SOURCE = '''
def scale(values: list[float], *, factor: float = 2.0, **options: int) -> list[float]:
    """Scale `values`.

    Args:
        factor: The
            multiplier.

    Returns:
        The products, of shape
        (count,).

    Raises:
        ValueError: If `factor` is zero.
    """


def undocumented(value: int) -> int:
    if value < 0:
        raise ValueError(value)
    return value


def incomplete(value: int) -> int:
    """Validate `value`."""
    if value < 0:
        raise ValueError(value)
    return value
'''


@pytest.fixture(scope="module")
def documented_api():
    return load_documented_api()


def find_missing_sections(definition):
    """Return the names of the docstring sections that `definition` requires but does not have.

    `Returns` is required of a function that returns a value, unless its summary starts with
    "Return", as in Google's style guide. `Raises` is required of a function or a constructor whose
    body has a `raise` statement.
    """
    if definition.docstring is None:
        return ["docstring"]
    function = definition.members.get("__init__") if definition.is_class else definition
    if function is None or not function.is_function or not function.lineno:
        return []
    sections = {
        section.kind.value for section in definition.docstring.parse("google", warnings=False)
    }
    if definition.docstring.value.startswith("Return "):
        sections.add("returns")
    missing_sections = []
    returns_value = str(function.returns) not in ("None", "NoReturn", "Iterator[None]")
    if returns_value and not sections & {"returns", "yields"}:
        missing_sections.append("Returns")
    nodes = ast.walk(ast.parse(textwrap.dedent(function.source)))
    if "raises" not in sections and any(isinstance(node, ast.Raise) for node in nodes):
        missing_sections.append("Raises")
    return missing_sections


def test_committed_page_matches_docstrings(documented_api):
    assert OUTPUT_PATH.read_text("utf-8") == render_page(documented_api), (
        "docs/api.md is out of date. Run: python scripts/generate_api_reference.py"
    )


def test_documented_api_has_complete_docstrings(documented_api):
    definitions = [value for members in documented_api.values() for value in members.values()]
    definitions += [
        member
        for definition in definitions
        for member in list_public_members(definition)
        if member.is_function or "property" in member.labels
    ]
    missing_sections = {value.path: find_missing_sections(value) for value in definitions}
    assert {path: names for path, names in missing_sections.items() if names} == {}


def test_missing_sections_are_detected():
    with griffe.temporary_visited_module(EXAMPLE_SOURCE) as module:
        assert find_missing_sections(module["scale"]) == []
        assert find_missing_sections(module["undocumented"]) == ["docstring"]
        assert find_missing_sections(module["incomplete"]) == ["Returns", "Raises"]


def test_function_is_rendered_with_signature_and_sections():
    with griffe.temporary_visited_module(EXAMPLE_SOURCE) as module:
        blocks = list(format_definition("scale", module["scale"], heading_level=3))
    signature = "scale(values: list[float], *, factor: float = 2.0, **options: int) -> list[float]"
    assert blocks == [
        "### `scale`",
        f"```text\n{signature}\n```",
        "Scale `values`.",
        "**Parameters:**",
        "- `factor`: The multiplier.",
        "**Returns:** The products, of shape (count,).",
        "**Raises:**",
        "- `ValueError`: If `factor` is zero.",
    ]
