"""Delimited text. Python looks at the first lines only; polars parses the rest, a block at a time."""

import codecs
import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import IO, NamedTuple

import polars as pl
from charset_normalizer import CharsetMatch, from_bytes

from aqcal.errors import InputError, Remedy, spelled
from aqcal.parallel import ahead
from aqcal.readers import limits
from aqcal.readers.findings import Findings, NoRows, NoTable
from aqcal.readers.sheet import HEAD_ROWS, OVERFLOW, SAMPLE_ROWS, Head, Sheet, find_head, time_name
from aqcal.readers.sources import File
from aqcal.readers.spelling import is_number, is_stamp, regex
from aqcal.readers.vocabulary import is_tidy_table

_UNICODE = ("ascii", "utf")
_TOP = 2048  # bytes; a table's words are at its top
_SEPARATORS = "\t;|,"
_SPACES = " "
_ONE_CELL = regex(rb'(?m)^(?:\xef\xbb\xbf)?"((?:[^"\n]|"")++)";*\r?$')
_UNSPLIT = regex(r"[\t;|]|:\d\d[^ ,]*,(?!\d+$)")  # another separator, or a comma after a clock


class Dialect(NamedTuple):
    """How a text file is laid out: its separator, its head, and the bytes above the data."""

    separator: str
    head: Head
    top: bytes


def text_blocks(file: File, encoding: str | None, found: Findings) -> Iterator[bytes]:
    """The file as UTF-8, in blocks. Without an `encoding`, charset-normalizer names one."""
    with file.open() as stream:
        if not encoding:
            sample = stream.read(limits.LINE_BYTES)
            while sample[-1:] > b"\x7f" and len(sample) < 2 * limits.LINE_BYTES and (more := stream.read(4)):
                sample += more  # end on a whole character
            matches = from_bytes(sample, steps=1, chunk_size=_TOP, threshold=math.inf)  # a table is no prose
            match = min(matches, key=_unlikeliness, default=None)
            if match is None:
                raise NoTable(f"{file.name} is no text, or its encoding is unclear.", _encoding_remedy(file))
            encoding = match.encoding
            stream.seek(0)
            if not encoding.startswith(_UNICODE):
                found.note(
                    f"Some files are not in UTF-8, and were read as {encoding}. If names or units look wrong, "
                    f"name their encoding with {spelled('encoding')}."
                )
        try:
            blocks = _utf8(stream, encoding, file)
            yield from ahead(blocks) if file.size > limits.MEGABYTE else blocks
        except UnicodeError:
            raise InputError(f"{file.name} has bytes that are no text in {encoding}.", _encoding_remedy(file)) from None


def _unlikeliness(match: CharsetMatch) -> tuple[bool, int]:
    """The library judges by prose, which a log lacks. UTF-8 is never valid by chance, nor are the signs of units."""
    return match.encoding != "utf_8", -len(re.findall("°[CF]|µg|m³", str(match)[:_TOP]))


def _encoding_remedy(file: File) -> Remedy:
    question = f"In which encoding was {file.name} saved?"
    return Remedy("Name its encoding, as in {}.", "encoding", "cp1252", question, ["cp1252", "utf-8", "cp1251", "gbk"])


def _in_whole_rows(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        block = rest + block if rest else block
        cut = _last_row_end(block) if len(block) >= limits.BLOCK_BYTES else len(block)
        if len(block) - cut > limits.LINE_BYTES:
            raise NoTable(f"{name} has a line of more than 1 MB, which is the limit. Is it a table?")
        rest = block[cut:]
        yield _unwrapped(block[:cut])
    if rest:
        yield _unwrapped(rest)


def _unwrapped(block: bytes) -> bytes:
    """A spreadsheet that took each line for one cell saves it in quotes, with the quotes inside doubled."""
    if not all(map(_ONE_CELL.match, islice(io.BytesIO(block[: limits.LINE_BYTES]), HEAD_ROWS))):
        return block
    return _ONE_CELL.sub(lambda line: line[1].replace(b'""', b'"'), block)


def text_sheets(
    blocks: Iterator[bytes],
    name: str,
    numeric: Callable[[Head], Collection[int]],
    known: list[Dialect],
    found: Findings,
) -> Iterator[Sheet]:
    """The table in some text.

    Parameters
    ----------
    numeric : callable
        Says which columns of a head may be parsed as numbers straight away.
    known : list of Dialect
        Those of earlier files, to which this one's is added. A folder of like files is looked at once.
    """
    dialect = None
    for block in _in_whole_rows(blocks, name):
        if b"\0" in block or b"\x1a" in block:  # filler that loggers leave on a memory card
            block = block.translate(None, b"\0\x1a")
        if b"\r" in block[:4096] and re.search(rb"\r[^\n]", block[:4096]):
            block = re.sub(rb"\r+\n?", b"\n", block)
        top = b""
        if dialect is None:
            block = block.removeprefix(codecs.BOM_UTF8)
            dialect = _dialect(block, name, known)
            top = dialect.top
        block = _without_cut_field(block, dialect.separator, found)
        typed = numeric(dialect.head) if dialect.head.sample else ()
        if typed and (cells := _parse(block, dialect, typed, skip=top.count(b"\n"))) is not None:
            yield Sheet(dialect.head, cells)
            continue
        for number, section in enumerate(_sections(block[len(top) :], dialect)):
            if number:
                titles, dialect = dialect.head.titles, _dialect(section, name, known, dialect.separator)
                dialect = dialect._replace(head=replace(dialect.head, titles=titles))
                section = section[len(dialect.top) :]
            yield Sheet(dialect.head, _parse_as_text(section, dialect, name))
    if dialect is None:
        raise NoRows(f"{name} is empty. Export the data again.")


def _utf8(stream: IO[bytes], encoding: str, file: File) -> Iterator[bytes]:
    """Blocks of UTF-8, all but the last of at least the block size."""
    is_utf8 = codecs.lookup(encoding).name in ("ascii", "utf-8")
    decoder = codecs.getincrementaldecoder("utf-8" if is_utf8 else encoding)()
    total, held = 0, b""
    while block := stream.read(_next_size(stream, file)):
        total += len(block)
        limits.require_expansion(total, file.size, file.name)
        held += block if is_utf8 and block.isascii() else decoder.decode(block).encode()
        if len(held) >= limits.BLOCK_BYTES:
            yield held
            held = b""
    if held:
        yield held


def _next_size(stream: IO[bytes], file: File) -> int:
    """How much to read. A plain file is read up to a line end, which saves copying the block to cut it."""
    if file.path is None:
        return limits.BLOCK_BYTES
    here = stream.tell()
    if file.size - here <= limits.BLOCK_BYTES:
        return file.size - here
    stream.seek(here + limits.BLOCK_BYTES)
    size = limits.BLOCK_BYTES + len(stream.readline(limits.LINE_BYTES))
    stream.seek(here)
    return size


def _last_row_end(block: bytes) -> int:
    """Just past the last line end that is not inside quotes."""
    last = cut = (block.rfind(b"\n") + 1) or (block.rfind(b"\r") + 1)
    quotes = block.count(b'"', 0, cut) if b'"' in block else 0
    while quotes % 2 and cut and last - cut < limits.LINE_BYTES // 2:
        earlier = block.rfind(b"\n", 0, cut - 1) + 1
        quotes, cut = quotes - block.count(b'"', earlier, cut), earlier
    return cut if cut and quotes % 2 == 0 else last  # a stray quote never closes


def _dialect(block: bytes, name: str, known: list[Dialect], separator: str | None = None) -> Dialect:
    for dialect in reversed(known[-8:]):
        if dialect.head.has_header and dialect.head.sample and block.startswith(dialect.top):
            end = block.find(b"\n", len(dialect.top))
            following = block[len(dialect.top) : end if end > 0 else None].decode()
            if any(map(is_stamp, _split(following, dialect.separator))):
                return dialect
    raw = list(islice(io.BytesIO(block), HEAD_ROWS))
    if raw and len(raw[0]) < limits.LINE_BYTES and is_tidy_table(raw[0].decode().rstrip().split(",")):
        raw, separator = raw[: SAMPLE_ROWS + 1], separator or ","  # aqcal's own tables need no search
    if any(len(line) > limits.LINE_BYTES for line in raw):
        raise NoTable(f"{name} has a line of more than 1 MB, which is the limit. Is it a table?")
    lines = [line.decode() for line in raw]
    separator = separator or _separator([line for line in lines if line.strip()][-20:])
    rows, ends = _rows(lines, separator)
    limits.require_columns(max(map(len, rows), default=0), name)
    head = replace(find_head(rows), separator=separator)
    if not head.names:
        raise NoRows(f"{name} holds no table. Export the data again.")
    known.append(Dialect(separator, head, b"".join(raw[: ends[head.skip]])))
    return known[-1]


def _rows(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The lines' rows, and how many lines come before each row. A quoted cell may hold line ends."""
    rows: list[list[str]] = []
    ends = [0]
    while (at := ends[-1]) < len(lines):
        closing = (
            more for more in range(at, min(at + 4, len(lines))) if "".join(lines[at : more + 1]).count('"') % 2 == 0
        )
        ends.append(next(closing, at) + 1)
        rows.append(_split("".join(lines[at : ends[-1]]), separator))
    return rows, ends


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\r", "").rstrip("\n")
    if separator == _SPACES:  # some instruments part only the header's names with semicolons
        return [name.strip() for name in line.split(";")] if line.count(";") > 2 else line.split()
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return line.split(separator)


def _separator(lines: list[str]) -> str:
    """The separator that leaves most cells looking like values, and fewest holding another separator."""

    def score(separator: str) -> float:
        rows = [_split(line, separator)[: limits.COLUMNS] for line in lines]
        cells = [cell.strip().rstrip(";") for row in rows if len(row) > 1 for cell in row]
        values = [is_number(cell) or is_stamp(cell) for cell in cells]
        mixed = sum(bool(_UNSPLIT.search(cell)) for cell in cells)
        return sum(values) - 2 * mixed + len(cells) / 100

    scores = {separator: score(separator) for separator in _SEPARATORS if any(separator in line for line in lines)}
    best = max(scores, key=scores.__getitem__, default=_SPACES)
    is_usual = best != _SPACES and 2 * sum(best in line for line in lines) > len(lines)
    return best if is_usual or scores.get(best, 0) >= score(_SPACES) else _SPACES


def _without_cut_field(block: bytes, separator: str, found: Findings) -> bytes:
    """A logger that loses power leaves half a line, and its last number may lack digits."""
    if block.endswith(b"\n") or separator == _SPACES:
        return block
    lines = [line.decode() for line in block.rsplit(b"\n", 4)[-4:]]
    rows = [_split(line, separator) for line in lines]
    if len(rows) > 1 and 0 < len(rows[-1]) < min(map(len, rows[:-1])) and re.match(r"\s*[-+]?\d", rows[-1][-1]):
        found.drop("value cut short by the end of the file", 1)
        return block[: block.rfind(separator.encode() if len(rows[-1]) > 1 else b"\n")]
    return block


def _sections(block: bytes, dialect: Dialect) -> Iterator[bytes]:
    """The block, cut wherever a header comes again with other names, as after a change of firmware."""
    word, names, start, at = time_name(dialect.head), [name for name in dialect.head.names if name], 0, 0
    while word and (at := block.find(word.encode(), at)) >= 0:
        first, at = block.rfind(b"\n", 0, at) + 1, block.find(b"\n", at) + 1 or len(block)
        cells = [cell.strip("\ufeff ") for cell in _split(block[first:at].decode(), dialect.separator)]
        cells = [cell for cell in cells if cell]
        if word in cells and cells != names and len(cells) > 1 and not any(is_number(c) or is_stamp(c) for c in cells):
            yield block[start:first]
            names, start = cells, first
    yield block[start:]


def _parse_as_text(block: bytes, dialect: Dialect, name: str) -> pl.DataFrame:
    if (cells := _parse(block, dialect, ())) is not None:
        return cells
    if (cells := _parse(block, dialect, (), quote=None)) is not None:
        return cells.select(pl.all().str.strip_chars('"'))
    raise InputError(f"Cannot split {name} into rows and columns. Open it and save it again as CSV.")


def _parse(
    block: bytes, dialect: Dialect, typed: Collection[int], quote: str | None = '"', skip: int = 0
) -> pl.DataFrame | None:
    """The cells, or None if a typed column holds text or the quotes do not pair."""
    schema = {str(at): pl.Float64 if at in typed else pl.String for at in range(len(dialect.head.names))}
    schema[OVERFLOW] = pl.String
    if not block or block.isspace():
        return pl.DataFrame(schema=schema)
    if dialect.separator == _SPACES:
        block = re.sub(rb"[ \t]+", b" ", block).replace(b"\n ", b"\n").lstrip(b" ")
    try:
        return pl.read_csv(
            block,
            has_header=False,
            skip_lines=skip,
            schema=schema,
            separator=dialect.separator,
            quote_char=quote,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
    except pl.exceptions.PolarsError:
        return None
