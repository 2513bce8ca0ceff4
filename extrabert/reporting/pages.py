"""HTML pages from the templates beside this file. They have no script and fetch nothing, and Jinja escapes all text."""

from pathlib import Path
from typing import Any

from extrabert import distributed
from extrabert.reporting import charts
from extrabert.storage.atomic import replacing_file


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Slow to import, and prediction needs no page.

    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.globals |= {"charts": charts, "zip": zip, "type_name": lambda value: type(value).__name__}
    return templates.get_template(template).render(values)


def save(html: str, path: str | Path) -> None:
    def write() -> None:
        with replacing_file(Path(path).expanduser()) as draft:
            draft.write_text(html, encoding="utf-8")

    distributed.write_once(write)
