"""Rewrite the table of fusions in docs/compile.md (`make fusion-table`)."""

import re
from pathlib import Path

from vkconv.compiler.passes import fusion

if __name__ == "__main__":
    page, table = Path(__file__).parents[1] / "docs/compile.md", fusion.table()
    old = re.escape(table.splitlines()[0]) + r"(\n\|.*)*"
    page.write_text(re.sub(old, lambda _: table, page.read_text("utf-8")), "utf-8")
