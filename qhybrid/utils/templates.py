"""Rendering HTML templates, with users' text escaped."""

from typing import Any

import jinja2


def render_template(package: str, template: str, /, **values: Any) -> str:
    """Render the file `template` of `package`. It may include the shared `style.css`."""
    loaders = [jinja2.PackageLoader(name, ".") for name in (package, "qhybrid.utils")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = lambda fraction, digits=1: f"{fraction:.{digits}%}"
    return environment.get_template(template).render(values)
