"""Reads a recipe out of the docs, so that its test runs the text that a reader copies."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, heading, language):
    """The fenced blocks in `language` between that heading of docs/`page` and the next."""
    found, section = [], None
    pattern = r"^#+ ([^\n]*)$|^```(\w*)\n(.*?)^```$"
    for match in re.finditer(pattern, (DOCS / page).read_text(), re.M | re.S):
        if match[1]:
            section = match[1]
        elif section == heading and match[2] == language:
            found.append(match[3])
    assert found, f"docs/{page} has no {language} block under '{heading}'"
    return found


def block(page, heading, language):
    """The first of them."""
    return blocks(page, heading, language)[0]
