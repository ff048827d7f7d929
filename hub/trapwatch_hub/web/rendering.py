"""Fills the templates, which escape every value."""

import base64
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy import Connection

from trapwatch_hub import findings, summary, wording
from trapwatch_hub.database import utc_now
from trapwatch_hub.intake import set_aside
from trapwatch_hub.web.access import parts_of

_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_templates.globals.update(
    link=wording.link, plural=wording.plural, days=wording.days, trap_link=wording.trap_link
)
_templates.globals.update(
    statuses=summary.STATUSES, subject_of=summary.subject_of, standing_of=findings.standing_of
)
_templates.filters.update(ago=wording.ago, local=wording.local, day=wording.day)
_templates.filters.update(
    base64=lambda data: base64.b64encode(data).decode(), segment=lambda x: quote(x, safe="")
)


def render(template: str, status: int, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(now=utc_now(), **values), status)


def page(request: Request, db: Connection, template: str, /, **values: object) -> HTMLResponse:
    return render(
        template, 200, collector=parts_of(request).collector, set_aside=set_aside.count(db), **values
    )
