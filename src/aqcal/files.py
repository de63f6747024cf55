"""Writing outputs: whole or not at all, never over an input, and never mixed with another run's."""

import codecs
import hashlib
import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import date, timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any, TextIO, TypeAlias

import numpy as np
import polars as pl

from aqcal.errors import InputError, Remedy

PathName: TypeAlias = str | PathLike[str]

FORMULA_START = r"'*[=+\-@\t\r]"
"""Text that a spreadsheet would run. CSV cells that start so get a leading apostrophe, which the reader removes."""
TIME_TEXT = "%Y-%m-%dT%H:%M:%S%.fZ"
STANDARD_OUTPUT = "-"
SUMMARY, REPORT, MODEL_FILE = "summary.json", "report.html", "model.aqcal"
MANIFEST = ".aqcal.json"
"""In an output folder, the command and the SHA-256 of each file that it wrote. No other file is ever removed."""
_UTC = pl.Datetime("us", "UTC")
_CELLS_AT_ONCE = 500_000
_ELSEWHERE = Remedy("Choose another place with {}.", "output")


@contextmanager
def staged_file(path: PathName, inputs: Iterable[PathName] = ()) -> Iterator[Path]:
    """Give a scratch file, and move it to `path` once it is written."""
    path = Path(path)
    refuse_overwrite([path], inputs)
    with _writing(path), _scratch(path.parent) as scratch:
        yield scratch / path.name
        _replace_all({path: scratch / path.name}, [], scratch)


@contextmanager
def staged_folder(folder: PathName, command: str, inputs: Iterable[PathName] = ()) -> Iterator[Path]:
    """Give a scratch folder. Once it is filled, its files take the place of those from the command's last run.

    A file of the last run that is not written again is removed, unless it has been edited or is an input.
    """
    folder, inputs = Path(folder), list(inputs)
    require_own_folder(folder, command)
    with _writing(folder), _scratch(folder) as scratch:
        staged = scratch / "new"
        staged.mkdir()
        yield staged
        digests = {path.relative_to(staged).as_posix(): sha256_of(path) for path in _files_in(staged)}
        write_json({"command": command, "sha256": digests}, staged / MANIFEST)
        refuse_overwrite([folder / name for name in digests], inputs)
        before = _last_run(folder, staged)
        if before is None and (taken := [name for name in digests if (folder / name).exists()]):
            raise InputError(f"{folder / taken[0]} is not from an earlier run, and would be lost.", _ELSEWHERE)
        stale = [
            path
            for name, digest in (before or {}).items()
            if name not in digests and _is_unchanged(path := folder / name, digest, folder)
            if not _is_one_of(path, inputs)
        ]
        _replace_all({folder / name: staged / name for name in [*digests, MANIFEST]}, stale, scratch)
        for parent in {path.parent for path in stale}:
            if not any(parent.iterdir()):
                parent.rmdir()


@contextmanager
def exclusive(lock: Path, busy: str) -> Iterator[None]:
    """Shut out others who ask for the same lock file. The system frees it when the process ends, however it ends."""
    import sqlite3

    lock.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(lock, timeout=0)) as link:
        try:
            link.execute("PRAGMA journal_mode = OFF")
            link.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise InputError(f"{busy} This one changed nothing.") from None
        yield


def require_own_folder(folder: PathName, command: str) -> None:
    """Refuse a folder that holds another command's results."""
    before = _json_object(Path(folder, MANIFEST)).get("command")
    if before and before != command and Path(folder, SUMMARY).exists():
        raise InputError(
            f"{folder} holds the results of 'aqcal {before}', whose summary and report would be lost.", _ELSEWHERE
        )


def is_about_a_download(file: Path) -> bool:
    """Whether a file is the summary or the report that `fetch` puts beside its data."""
    return file.name in (SUMMARY, REPORT) and _json_object(file.with_name(MANIFEST)).get("command") == "fetch"


def _last_run(folder: Path, staged: Path) -> dict[str, str] | None:
    """The digests of the files that the last run wrote, or None if nothing in the folder is from one.

    Without a manifest, as in a copy of the folder, a like summary shows a run, and only its report is known.
    """
    if isinstance(digests := _json_object(folder / MANIFEST).get("sha256"), dict):
        return digests
    old, new = (_json_object(place / SUMMARY).keys() for place in (folder, staged))
    if 2 * len(old & new) <= len(old) or (folder / MODEL_FILE).exists() != (staged / MODEL_FILE).exists():
        return None
    report = folder / REPORT
    return {REPORT: sha256_of(report)} if report.is_file() and b"aqcal" in report.read_bytes() else {}


def _json_object(path: Path) -> dict[str, Any]:
    """What a JSON file holds; nothing if it is absent or is not aqcal's."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _files_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file()]


def sha256_of(path: Path) -> str:
    """A file's hash, in hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_unchanged(path: Path, digest: str, folder: Path) -> bool:
    return path.is_file() and path.resolve().is_relative_to(folder.resolve()) and sha256_of(path) == digest


def _is_one_of(path: Path, others: Iterable[PathName]) -> bool:
    return any(Path(other).exists() and path.samefile(other) for other in others)


def refuse_overwrite(outputs: Iterable[Path], inputs: Iterable[PathName]) -> None:
    """Refuse an output that is one of the inputs, or that is no ordinary file."""
    for output in filter(Path.exists, outputs):
        if not output.is_file():
            raise InputError(f"Cannot write {output}: it exists and is not a file.", _ELSEWHERE)
        if _is_one_of(output, inputs):
            raise InputError(f"Writing {output} would overwrite an input.", _ELSEWHERE)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write into an error for the user."""
    try:
        yield
    except OSError as error:
        is_locked = isinstance(error, PermissionError) and path.is_file()
        advice = "If it is open in another program, close it" if is_locked else "Check the free space and your rights"
        raise InputError(
            f"Cannot write to {path}: {error.strerror or error}. Nothing was changed. {advice}.",
            Remedy("Or choose another place with {}.", "output"),
        ) from error


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A folder on the same disk as `folder`, removed afterwards.

    It is not from `tempfile`, whose folders are private: on Windows, files made there stay private once moved out.
    """
    home = next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())
    scratch = home / f".aqcal-{secrets.token_hex(4)}"
    try:
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _replace_all(sources: Mapping[Path, Path], stale: Sequence[Path], scratch: Path) -> None:
    """Move each source to its target and remove the stale files. If one step fails, undo the earlier ones."""
    # Nothing can fail after the last step, so the largest file goes last and needs no copy.
    *others, last = sorted(sources, key=lambda target: sources[target].stat().st_size)
    with ExitStack() as undo:
        for number, target in enumerate([*stale, *others, last]):
            with _writing(target):
                for parent in reversed(target.parents):
                    if not parent.exists():
                        parent.mkdir(exist_ok=True)
                        undo.callback(parent.rmdir)
                kept, existed = scratch / f"{number}.old", target.exists()
                if target in sources:
                    if existed:
                        shutil.copymode(target, sources[target])
                    if existed and target != last:
                        shutil.copy2(target, kept)
                    sources[target].replace(target)
                else:
                    target.replace(kept)
                if target != last:
                    undo.callback(partial(kept.replace, target) if existed else target.unlink)
        undo.pop_all()


def is_url(output: PathName) -> bool:
    """Whether an output is meant as a URL, even a mistyped one. It may hold a password, and is never shown."""
    return bool(re.match(r"[\w+]{2,}:[/\\]|\w+/*:/*[^/\\]*:.*@", str(output)))


def is_table_file(output: PathName) -> bool:
    """Whether an output is a file for `write_table`."""
    return Path(output).suffix.lower() in (".csv", ".parquet", ".pq") and not is_url(output)


def write_table(parts: pl.DataFrame | Iterable[pl.DataFrame], path: Path) -> None:
    """Write a table, or its parts in turn, as CSV or Parquet according to the extension. Parts share one schema."""
    parts = [parts] if isinstance(parts, pl.DataFrame) else _gathered(parts)
    if path.suffix.lower() == ".csv":
        with path.open("wb") as file:
            for number, part in enumerate(parts):
                write_csv(part, file, header=number == 0)
    elif path.suffix.lower() in (".parquet", ".pq"):
        with _scratch(path.parent) as scratch:
            spooled = []
            for number, part in enumerate(parts):
                spooled.append(scratch / f"{number}.arrow")
                with _polars_output():
                    part.write_ipc(spooled[-1])
            with _polars_output():
                pl.scan_ipc(spooled, glob=False).sink_parquet(path)
    else:
        raise InputError(f"Cannot tell the format of {path.name}. End the output's name in .csv or .parquet.")


def _gathered(parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small parts joined, since each call to write costs as much as thousands of rows."""
    held, cells = [], 0
    for part in parts:
        held.append(part)
        if (cells := cells + part.height * part.width) >= _CELLS_AT_ONCE:
            yield pl.concat(held)
            held, cells = [], 0
    if held:
        yield pl.concat(held)


def write_csv(table: pl.DataFrame, file: IO[bytes], *, header: bool = True) -> None:
    """Write a table as CSV, with its text safe to open in a spreadsheet."""
    plain_times = (cells.cast(pl.Datetime("us")) if cells.dtype == _UTC else cells for cells in table)  # quicker
    pl.DataFrame(list(map(_inert, plain_times))).write_csv(file, include_header=header, datetime_format=TIME_TEXT)


@contextmanager
def _polars_output() -> Iterator[None]:
    """Polars reports a full disk as a failed computation."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error)) from error


@contextmanager
def while_it_is_read(stream: TextIO) -> Iterator[None]:
    """Stop writing, with no error, once a pipe's reader such as ``head`` has seen enough."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write_report_table(table: pl.DataFrame, path: Path) -> None:
    """Write a CSV file for people. Excel shows signs such as µ and ≤ rightly only after a byte-order mark."""
    write_table(table, path)
    if not (text := path.read_bytes()).isascii():
        path.write_bytes(codecs.BOM_UTF8 + text)


def write_text(text: str, path: Path) -> None:
    """Write UTF-8 with the same line ends on every system."""
    path.write_text(text, encoding="utf-8", newline="\n")


def _inert(cells: pl.Series) -> pl.Series:
    """Keep a column's name and text as text in a spreadsheet."""
    start = f"^{FORMULA_START}"
    if cells.dtype == pl.String and cells.drop_nulls().rle().struct.field("value").str.contains(start).any():
        cells = cells.str.replace(start, "'$0")
    return cells.alias(f"'{cells.name}") if re.match(start, cells.name) else cells


def plain(value: Any) -> Any:
    """Turn a nest of values into what JSON holds: NaN becomes None, times become ISO text in UTC."""
    match value:
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case pl.DataFrame():
            return plain(value.to_dicts())
        case list() | tuple() | np.ndarray():
            return [plain(item) for item in value]
        case np.datetime64():
            return f"{np.datetime_as_string(value, unit='s')}Z"
        case np.generic():
            return plain(value.item())
        case float() if not math.isfinite(value):
            return None
        case date():
            return value.isoformat().replace("+00:00", "Z")
        case timedelta():
            return value.total_seconds()
        case PathLike():
            return str(value)
    return value


def write_json(value: Any, path: Path) -> None:
    """Write a nest of values as strict JSON."""
    write_text(json.dumps(plain(value), indent=1, ensure_ascii=False) + "\n", path)
