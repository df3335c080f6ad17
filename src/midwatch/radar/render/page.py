"""A report as one HTML page that needs no other file, and runs no script."""

from pathlib import Path

from midwatch.core.templates import templates_in
from midwatch.radar.render import chart
from midwatch.radar.render.blocks import plain
from midwatch.radar.render.layout import layout
from midwatch.radar.report import Report


def render(report: Report) -> str:
    environment = templates_in(Path(__file__).parent)
    environment.filters |= {"plain": plain, "kind": lambda part: type(part).__name__}
    template = environment.get_template("page.html")
    return template.render(report=report, blocks=layout(report), chart=chart)
