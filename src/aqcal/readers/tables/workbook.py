"""Spreadsheet workbooks: xlsx, xls and ods."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import polars as pl

from aqcal.errors import InputError
from aqcal.readers import limits
from aqcal.readers.sources import ZIP_START, File
from aqcal.readers.tables.sheet import HEAD_ROWS, SAMPLE_ROWS, Sheet, find_head, positional, time_name

WORKBOOK_STARTS = (ZIP_START, b"\xd0\xcf\x11\xe0")
_REMEDY = "Save its sheets as CSV."


def workbook_sheets(file: File) -> Iterator[Sheet]:
    """Every sheet that holds cells, as text. A sheet with blocks stacked under like headers gives one per block."""
    import fastexcel

    content = file.whole(limits.PACKED_BYTES, _REMEDY)
    try:
        if content.startswith(ZIP_START):
            _require_modest(zipfile.ZipFile(io.BytesIO(content)), file.name)
        book = fastexcel.read_excel(content)
        grids = {tab: book.load_sheet(tab, header_row=None, dtypes="string").to_polars() for tab in book.sheet_names}
    except InputError:
        raise
    except Exception as error:  # a damaged zip fails in the errors of three libraries
        raise InputError(
            f"Cannot open the workbook {file.name}: it is damaged or locked with a password. {_REMEDY}"
        ) from error
    for tab, grid in grids.items():
        limits.require_columns(grid.width, file.name)
        titles = None
        for block in _blocks(positional(grid)) if grid.height else ():
            head = find_head(block.head(HEAD_ROWS).rows())
            head = replace(head, titles=(titles := titles or head.titles))  # the first block's titles hold for all
            cells = block[head.skip :, : len(head.names)]
            filled = cells.head(SAMPLE_ROWS).drop_nulls(cells.columns[:1]).height
            if len(grids) == 1 or 2 * len(head.sample) > filled:  # a sheet of statistics holds a few dates too
                yield Sheet(head, cells, tab)


def _blocks(grid: pl.DataFrame) -> Iterator[pl.DataFrame]:
    head = find_head(grid.head(HEAD_ROWS).rows())
    word, starts = time_name(head), []
    if word and word in head.names and head.names.index(word) < grid.width:
        starts = (grid[:, head.names.index(word)].str.strip_chars() == word).arg_true().to_list()
    for first, last in pairwise([0, *(start for start in starts if start > head.skip), grid.height]):
        yield grid[first:last]


def _require_modest(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse a workbook that would fill the memory, from what its directory and each sheet's first bytes declare."""
    members = archive.infolist()
    unpacked = sum(member.file_size for member in members)
    limits.require_size(unpacked, limits.WORKBOOK_BYTES, name, _REMEDY)
    limits.require_expansion(unpacked, sum(member.compress_size for member in members), name)
    for member in members:
        if "worksheets/" in member.filename:
            with archive.open(member) as sheet:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', sheet.read(4096))
            width = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(corner[1]))) if corner else 0
            if corner and width * int(corner[2]) > limits.WORKBOOK_CELLS:
                raise InputError(f"A sheet of {name} spans more than {limits.WORKBOOK_CELLS:,} cells. {_REMEDY}")
