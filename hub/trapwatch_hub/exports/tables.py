"""CSV in which no one's text can be taken for a formula."""

import csv
import io
import re
from collections.abc import Iterable

# After a semicolon too, which is the separator in much of Europe.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def defuse(text: str, mark: str = "'") -> str:
    return _FORMULA.sub(lambda match: match[1] + mark, text)


def csv_text(rows: Iterable[Iterable[object]], mark: str = "'") -> str:
    """None becomes an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [defuse(cell, mark) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()
