"""Reads CSV as people and spreadsheets save it, and writes CSV in which no text passes for a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trapwatch_core.errors import TrapwatchError

_reader = partial(csv.reader, skipinitialspace=True)
# After a semicolon too, which is the separator in much of Europe.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


@dataclass(frozen=True)
class Row:
    file: Path
    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        """The cell's text, or "" if the file has no such column."""
        return self.cells.get(column, "")

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def photo(self) -> Path:
        """The `path` cell, relative to the CSV file, with either kind of slash."""
        return self.file.parent / self["path"].replace("\\", "/")


def read_table(file: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the first line that names the required columns, in any case and with any separator."""
    try:
        lines = file.read_text("utf-8-sig").split("\n")
        for above, line in enumerate(lines):
            for separator in ",;\t|":
                header = [cell.strip().lower() for cell in next(_reader([line], delimiter=separator), [])]
                if set(required) <= set(header):
                    reader = _reader(
                        [line + "\n" for line in lines[above + 1 :]], delimiter=separator, strict=True
                    )
                    rows = ((above + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader)
                    return [_row(file, number, header, cells) for number, cells in rows if any(cells)]
    except UnicodeDecodeError as error:
        raise TrapwatchError(f"{file}: is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except csv.Error as error:
        raise TrapwatchError(f"{file}: not valid CSV, check its quotation marks ({error})") from error
    raise TrapwatchError(f"{file}: no header row names the columns {', '.join(required)}")


def _row(file: Path, line: int, header: list[str], cells: list[str]) -> Row:
    if any(cells[len(header) :]):
        raise TrapwatchError(
            f"{file}, line {line}: more cells than columns; quote text that holds a separator"
        )
    return Row(file, line, dict(zip(header, cells, strict=False)))


def defuse(text: str, mark: str = "'") -> str:
    return _FORMULA.sub(lambda match: match[1] + mark, text)


def csv_text(rows: Iterable[Iterable[object]], mark: str = "'") -> str:
    """None becomes an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [defuse(cell, mark) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()
