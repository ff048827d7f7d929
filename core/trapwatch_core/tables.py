"""Reads CSV files as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trapwatch_core.errors import TrapwatchError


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
        text = file.read_text("utf-8-sig")
        for separator in ",;\t|":
            lines = _lines(text, separator)
            for _, cells in lines:
                header = [cell.lower() for cell in cells]
                if set(required) <= set(header) and (len(header) > 1 or separator == ","):
                    return [_row(file, number, header, cells) for number, cells in lines if cells != header]
    except UnicodeDecodeError as error:
        raise TrapwatchError(f"{file}: is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except csv.Error as error:
        raise TrapwatchError(f"{file}: not valid CSV ({error})") from error
    raise TrapwatchError(f"{file}: no header row names the columns {', '.join(required)}")


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _row(file: Path, line: int, header: list[str], cells: list[str]) -> Row:
    if any(cells[len(header) :]):
        raise TrapwatchError(f"{file}, line {line}: more cells than columns; quote text that holds a separator")
    return Row(file, line, dict(zip(header, cells, strict=False)))
