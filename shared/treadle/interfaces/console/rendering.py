"""The templates, and what each of them can use without importing it."""

from contextvars import ContextVar
from typing import Any, get_args

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from treadle.contracts.models import Effort
from treadle.contracts.text import clip, counted
from treadle.interfaces.console import wording
from treadle.interfaces.console.assets import asset_url
from treadle.interfaces.console.markdown import markdown
from treadle.interfaces.console.routing import Values, Visit, url

# Macros are compiled once and see no page's values, so they find the visit here.
VISIT: ContextVar[Visit] = ContextVar("visit")

TEMPLATES = Environment(
    loader=PackageLoader("treadle.interfaces.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
FILTERS: dict[str, Any] = {
    "markdown": markdown,
    "clip": clip,
    "counted": counted,
    "json": lambda value: msgspec.json.encode(value).decode(),
    "duration": wording.duration,
    "money": wording.money,
    "number": "{:,}".format,
    "arguments": wording.arguments,
    "uncoloured": wording.uncoloured,
    "visible": wording.visible,
}
TEMPLATES.filters.update(FILTERS)
TEMPLATES.globals.update(
    EFFORTS=get_args(Effort),
    url=url,
    asset=asset_url,
    tone=wording.tone,
    may=lambda name, role=None: VISIT.get().may(name, role),
    route=lambda name: VISIT.get().route(name),
)
TEMPLATES.globals["ui"] = TEMPLATES.get_template("ui.html").module
TEMPLATES.globals["gates"] = TEMPLATES.get_template("gates.html").module


def render(template: str, visit: Visit, values: Values) -> str:
    VISIT.set(visit)
    common = {"person": visit.person, "project": visit.project, "path": visit.request.scope["path"]}
    return TEMPLATES.get_template(template).render(common | values)
