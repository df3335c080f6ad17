"""A report as one HTML page that needs no other file, and runs no script."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from midwatch.radar.render import chart
from midwatch.radar.render.blocks import plain
from midwatch.radar.render.layout import layout
from midwatch.radar.report import Report


def render(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": plain, "kind": lambda part: type(part).__name__}
    template = environment.get_template("page.html")
    return template.render(report=report, blocks=layout(report), chart=chart)
