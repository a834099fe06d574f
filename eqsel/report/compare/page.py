"""A comparison as one HTML file. Its script builds the page from the JSON, and only with text."""

from __future__ import annotations

import json
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from string import Template

from eqsel.report.compare.document import Json, conclusion


def page(report: Json) -> str:
    frame, style, script = (
        Path(__file__).with_suffix(suffix).read_text("utf-8") for suffix in (".html", ".css", ".js")
    )
    return Template(frame).substitute(
        style=style,
        script=script,
        script_digest=b64encode(sha256(script.encode()).digest()).decode(),
        conclusion=conclusion(report).removeprefix("the"),
        # With no `<`, a name cannot end the element that holds it.
        report=json.dumps(report, separators=(",", ":")).replace("<", "\\u003c"),
    )
