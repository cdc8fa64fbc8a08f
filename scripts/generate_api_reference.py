"""Write docs/api.md from the package's docstrings: python scripts/generate_api_reference.py

Griffe reads the source files statically, so this imports neither qhybrid nor its dependencies.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

REPOSITORY_ROOT = Path(__file__).parents[1]
OUTPUT_PATH = REPOSITORY_ROOT / "docs" / "api.md"

# The documented API is every name that `qhybrid` exports, and these names of its subpackages.
SUBPACKAGE_NAMES = {
    "circuits": "angle_embedding brickwork strongly_entangling without_entanglement read_circuit "
    "build_measurement_function CircuitFunction Design",
    "engines": "Engine Capabilities register_engine unregister_engine",
    "hardware": "SubmissionOutcome",
    "jobs": "submissions cancel Mitigator register_mitigator",
    "models": "register_model unregister_model register_encoder unregister_encoder ModelContext "
    "HybridModel Encoder",
    "nn": "override_executors separate_shot_streams",
    "search": "search load_search Search Trial SearchStarted TrialSaved",
    "studies": "load_study Study StudyPlanned CellFinished",
    "training": "Prediction Scores Epoch Observer RunStarted EpochSaved",
    "utils.events": "Event Progress DownloadProgress StatusMessage WarningMessage emit_warnings",
}
_MAX_SIGNATURE_WIDTH = 100
_INTRODUCTION = """\
# API reference

`python scripts/generate_api_reference.py` generates this page from the docstrings.
[python.md](python.md) and [layer.md](layer.md) introduce these names with examples."""


def load_documented_api() -> dict[str, dict[str, griffe.Object]]:
    """Return the documented classes and functions, by module path and exported name."""
    package = griffe.load("qhybrid", search_paths=[REPOSITORY_ROOT], docstring_parser="google")
    exported_names = [
        name for name, target in package.imports.items() if target.startswith("qhybrid.")
    ]
    modules = {
        "qhybrid": {
            name: package[name] for name in sorted(exported_names) if not package[name].is_module
        }
    }
    for module, names in SUBPACKAGE_NAMES.items():
        modules[f"qhybrid.{module}"] = {name: package[module][name] for name in names.split()}
    return {
        module: {
            name: value.final_target if value.is_alias else value for name, value in members.items()
        }
        for module, members in modules.items()
    }


def list_public_members(definition: griffe.Object) -> list[griffe.Object]:
    """Return the public methods, properties and fields of a class, and nothing for a function."""
    members = definition.members.values() if definition.is_class else []
    return [
        member
        for member in members
        if not member.name.startswith("_")
        and member.name != "extra_repr"  # A formatting hook that only torch calls.
        and not member.is_alias
        and (member.is_function or member.annotation or member.docstring)
    ]


def format_parameters(function: griffe.Function) -> Iterator[str]:
    """Yield each parameter of `function` as source code, without `self` and `cls`."""
    prefixes = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    has_keyword_marker = False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is griffe.ParameterKind.keyword_only and not has_keyword_marker:
            has_keyword_marker = True
            yield "*"
        prefix = prefixes.get(parameter.kind, "")
        has_keyword_marker |= prefix == "*"
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default and not prefix else ""
        yield f"{prefix}{parameter.name}{annotation}{default}"


def format_signature(name: str, function: griffe.Function) -> str:
    """Return a code block with the signature of `function`, wrapped if it is too long."""
    parameters = list(format_parameters(function))
    returns = f" -> {function.returns}" if function.name != "__init__" else ""
    signature = f"{name}({', '.join(parameters)}){returns}"
    if len(signature) > _MAX_SIGNATURE_WIDTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        signature = f"{name}(\n{lines}){returns}"
    return f"```text\n{signature}\n```"


def join_lines(text: str) -> str:
    """Return `text` on one line."""
    return re.sub(r"\s*\n\s*", " ", text)


def format_section_item(item: griffe.DocstringElement) -> str:
    """Return the list item for one parameter, attribute or exception of a docstring."""
    term = item.name if isinstance(item, griffe.DocstringNamedElement) else item.annotation
    return f"- `{term}`: {join_lines(item.description)}"


def format_attribute(attribute: griffe.Attribute) -> str:
    """Return the list item for a field or a property, with the first paragraph of its docstring."""
    declaration = f"- `{attribute.name}: {attribute.annotation}`"
    if attribute.docstring is None:
        return declaration
    return f"{declaration}: {join_lines(attribute.docstring.value.split('\n\n')[0])}"


def format_docstring(definition: griffe.Object) -> Iterator[str]:
    """Yield the Markdown blocks of a Google-style docstring."""
    if definition.docstring is None:
        return
    # A `Returns` section is one description, which does not start with a name.
    options = {"returns_multiple_items": False, "returns_named_value": False}
    for section in definition.docstring.parse("google", warnings=False, **options):
        title = f"**{section.kind.value.capitalize()}:**"
        match section:
            case griffe.DocstringSectionText():
                yield section.value
            case griffe.DocstringSectionAdmonition():
                yield f"**{section.title}:** {section.value.description}"
            case griffe.DocstringSectionReturns() | griffe.DocstringSectionYields():
                yield f"{title} {join_lines(section.value[0].description)}"
            case _:
                yield title
                yield "\n".join(map(format_section_item, section.value))


def format_definition(name: str, definition: griffe.Object, heading_level: int) -> Iterator[str]:
    """Yield the Markdown blocks of a function, or of a class and its public members."""
    yield f"{'#' * heading_level} `{name}`"
    function = definition.members.get("__init__") if definition.is_class else definition
    # A dataclass has a generated constructor without a line number. Its fields are listed below.
    if function and function.lineno:
        yield format_signature(name, function)
    yield from format_docstring(definition)
    members = list_public_members(definition)
    if attributes := [member for member in members if member.is_attribute]:
        yield "**Members:**"
        yield "\n".join(map(format_attribute, attributes))
    for member in members:
        if member.is_function:
            yield from format_definition(f"{name}.{member.name}", member, heading_level + 1)


def render_page(modules: dict[str, dict[str, griffe.Object]]) -> str:
    """Return the Markdown page for the result of `load_documented_api`."""
    blocks = [_INTRODUCTION]
    for module, definitions in modules.items():
        blocks.append(f"## `{module}`")
        for name, definition in definitions.items():
            blocks.extend(format_definition(name, definition, heading_level=3))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_page(load_documented_api()), "utf-8")
