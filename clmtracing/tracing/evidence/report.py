"""A bundle as one HTML page, with no script and nothing to fetch. It shows no more than the bundle does."""

from importlib.resources import files

import jinja2

from clmtracing.tracing.evidence.bundle import Bundle
from clmtracing.tracing.highlights import highlighted


def render_report(bundle: Bundle, public_key: str) -> str:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(source, autoescape=True)
    return template.render(
        bundle=bundle,
        verdict=bundle.recheck(),
        codes={one.name: bundle.space.text(bytes(one.symbols)) for one in bundle.accused},
        transcript=bundle.judge().transcript,
        highlighted=highlighted,
        public_key=public_key,
    )
