"""The manual's examples, for tests to run."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def example(page, having, language="python"):
    """The one block of code on the page that has this text."""
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    (code,) = [c for c in re.findall(f"```{language}\n(.*?)```", text, re.DOTALL) if having in c]
    return code
