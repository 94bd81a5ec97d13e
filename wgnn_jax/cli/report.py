"""The report: one page that needs no other file, script or network."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2

from wgnn_jax.cli.plots import Section
from wgnn_jax.io.output import replacing


def write_report(
    path: Path, title: str, findings: Sequence[str], sections: Sequence[Section | None]
) -> None:
    """Write an HTML page with the `findings` and then the `sections`, less those that are None."""
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    page = template.render(title=title, findings=findings, sections=filter(None, sections))
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
