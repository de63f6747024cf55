"""From drafts to stored values: the checks' correction, each value's site, and what is kept of earlier ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from aqcal.calibration.deployment import Deployment
from aqcal.calibration.evidence.checks import CheckEvidence, check_evidence, usable_checks
from aqcal.calibration.evidence.correction import FLAG, Checks, corrected
from aqcal.calibration.model_file import ModelFile
from aqcal.calibration.values import DECIMALS
from aqcal.data.campaign import Campaign
from aqcal.data.side_tables import SideTables
from aqcal.models.contract import Entry, Prediction
from aqcal.progress import track
from aqcal.project.drafting import DRAFTS, Drafting, labelled, signals_of
from aqcal.project.fieldwork import CHECKS, Fieldwork
from aqcal.project.ledger import KEY, STORED, VALUES, Differences, Ledger, compared
from aqcal.project.places import clipped
from aqcal.project.readings import MEANS, with_device
from aqcal.project.reasons import with_reasons
from aqcal.project.store import Key, digest_of, month_span, months_of
from aqcal.records.clock import ONE_DAY, times_of
from aqcal.records.signals import Signals
from aqcal.records.spans import Span, within
from aqcal.records.table import between, by_device

_CHECKED = "checked"
_DEVICES_AT_ONCE = 25
CHECKS_REACH = 180 * ONE_DAY
"""A check corrects the values of each calendar year that it lies in, or lies this near to."""


@dataclass(frozen=True)
class Revising:
    """Brings the stored values up to date with the drafts."""

    drafting: Drafting

    @property
    def work(self) -> Fieldwork:
        """What the run works from."""
        return self.drafting.work

    @cached_property
    def checks(self) -> Campaign | None:
        """A campaign that holds the checks, if there are any that can be used."""
        work, roster, evidence = self.work, self.drafting.roster, self.work.settings.evidence
        campaign = replace(work.campaign_of(list(work.readings.sensors)), checks_label=f"{CHECKS}/")

        def usable(tables: SideTables, paths: Sequence[Path]) -> pl.DataFrame:
            table = tables.intervals(list(paths), ", ".join(path.name for path in paths))
            latest = {service.line.pollutant: service.line for own in roster.services.values() for service in own}
            entries = [roster.library.entry(line, roster.targets[name].unit) for name, line in latest.items()]
            deployment = Deployment(ModelFile(entries, campaign.period), replace(campaign, checks=table))
            tables.notes += check_evidence(deployment, evidence.tube_bias, evidence.check_noise).notes
            return table

        table = work.side_table(CHECKS, usable) if roster.targets else None
        return None if table is None else replace(campaign, checks=table)

    def update(self) -> None:
        """Store each month in which anything has changed, and keep what it replaces."""
        store, checked = self.work.store, defaultdict[str, dict[str, str]](dict)
        for (device, month), digest in self._corrected_with_checks():
            checked[month][device] = digest
        drafts, stays = store.versions(DRAFTS), digest_of(self.work.stays)
        marks = {month: [stays, drafts.get(month), checked[month]] for month in {*drafts, *store.versions(STORED)}}
        store.db.commit()
        with store.months_to_check(STORED, marks) as unsettled:
            for month in track(unsettled, "Storing values"):
                store.keep_only(_CHECKED, {(device, month) for device in checked[month]}, month)
                if stale := self._stale(month, checked[month]):
                    self._store(month, stale)

    def _stale(self, month: str, checked: Mapping[str, str]) -> dict[str, Mapping[str, str]]:
        """The devices whose stored values are out of date, with what they are to be made from."""
        store, span = self.work.store, month_span(month)
        stored = {device: sheet.facts for (device, _), sheet in store.sheets(STORED, month)}
        wanted: dict[str, Mapping[str, str]] = {device: {} for device in stored}
        for (device, _), sheet in store.sheets(DRAFTS, month):
            site = digest_of([stay[:3] for stay in clipped(self.work.stays[device], span)])
            wanted[device] = {**sheet.facts, "checks": checked.get(device, ""), "site": site}
        return {device: facts for device, facts in sorted(wanted.items()) if stored.get(device) != facts}

    def _store(self, month: str, causes: Mapping[str, Mapping[str, str]]) -> None:
        store, ledger = self.work.store, Ledger(self.work.store.folder)
        before = ledger.current(month)
        changes = Differences(*map(pl.concat, zip(*self._compared(month, before, causes), strict=True)))
        if changes.fresh.height or changes.stale.height:
            run = store.run
            store.db.commit()  # a value never names a run or a calibration that the catalogue lacks
            replaced = with_reasons(self.work, month, changes, causes).with_columns(replaced_by=pl.lit(run, pl.Int64))
            reasons = replaced.select(*KEY, reason="replaced_because")
            fresh = changes.fresh.join(reasons, KEY, "left").with_columns(run=pl.lit(run, pl.Int64))
            after = pl.concat(
                [before.filter(~pl.col("device").is_in(list(causes))), changes.kept, fresh], how="diagonal"
            )
            ledger.rewrite(month, before, after, replaced)
            query = "UPDATE runs SET added = added + ?, revised = revised + ? WHERE run = ?"
            store.rows(query, fresh["reason"].null_count(), replaced.height, run)
            before = after
        store.remember(f"{STORED} {month}", _versions(before, month))
        for device, own in causes.items():
            store.write(STORED, (device, month), None, own)
        store.db.commit()

    def _compared(
        self, month: str, before: pl.DataFrame, causes: Mapping[str, Mapping[str, str]]
    ) -> Iterator[Differences]:
        """A few devices at a time, since a join takes several times the memory of its tables."""
        blank, stored, devices = pl.DataFrame(schema=VALUES), dict(by_device(before)), list(causes)
        for first in range(0, len(devices), _DEVICES_AT_ONCE):
            some = devices[first : first + _DEVICES_AT_ONCE]
            new = [rows for device in some if (rows := self._rows((device, month), causes[device])) is not None]
            old = [stored[device] for device in some if device in stored]
            yield compared(pl.concat([blank, *old]), pl.concat([blank.drop("run", "reason"), *new], how="diagonal"))

    def _rows(self, key: Key, causes: Mapping[str, str]) -> pl.DataFrame | None:
        if (rows := self.work.store.read(_CHECKED if causes.get("checks") else DRAFTS, key)) is None:
            return None
        stays = self.work.stays[key[0]]
        sites = labelled("site", times_of(rows), [(stay.site, stay[1:3]) for stay in stays])
        return with_device(rows, key[0]).hstack([sites])

    # Checks

    def _corrected_with_checks(self) -> Iterator[tuple[Key, str]]:
        """Each month of a sensor that checks bear on, brought up to date, with a digest of what they were."""
        if self.checks is None:
            return
        store, settings, targets = (
            self.work.store,
            self.work.settings.evidence,
            list(self.drafting.roster.targets.values()),
        )
        evidence = usable_checks(self.checks, targets, tube_bias=settings.tube_bias, check_noise=settings.check_noise)
        years: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (device, month), sheet in store.sheets(DRAFTS):
            years[device, month[:4]] += [month] if sheet.digest else []
        for (device, year), months in track(iter(years.items()), "Correcting with checks", len(years)):
            start, end = month_span(year)
            window = start - CHECKS_REACH, end + CHECKS_REACH
            if not months or not (near := self._near(evidence, device, window)):
                continue
            last = max(checks.end.max() for checks in near.values()) + ONE_DAY
            digest = digest_of(near, self._drafts_digest(device, (window[0], last)))
            facts = {month: {"checks": digest, "draft": store.digest(DRAFTS, (device, month))} for month in months}
            if stale := [month for month in months if not store.is_made_from(_CHECKED, (device, month), facts[month])]:
                rows = self._corrected(device, near, (window[0], max(last, month_span(stale[-1])[1])))
                for month in stale:
                    store.write(_CHECKED, (device, month), between(rows, *month_span(month)), facts[month])
                store.commit_now_and_then()
            yield from (((device, month), digest) for month in months)

    def _near(self, evidence: CheckEvidence, device: str, window: Span) -> dict[str, Checks]:
        """By pollutant, a sensor's checks that lie in a window."""
        found = {name: evidence.of(device, target) for name, target in self.drafting.roster.targets.items()}
        near = {name: own.take((own.start >= window[0]) & (own.end <= window[1])) for name, own in found.items() if own}
        return {name: own for name, own in near.items() if len(own.mean)}

    def _drafts_digest(self, device: str, span: Span) -> list[str]:
        """Of the drafts in a span. The sensor's latest month grows each night, so only its rows in the span count."""
        store, latest = self.work.store, str(self.work.readings.sensors[device].last.astype("datetime64[M]"))
        digests = {month: store.digest(DRAFTS, (device, month)) for month in months_of(*span)}
        if latest in digests and (rows := store.read(DRAFTS, (device, latest))) is not None:
            digests[latest] = digest_of(between(rows, *span))
        return list(digests.values())

    def _corrected(self, device: str, checks: Mapping[str, Checks], span: Span) -> pl.DataFrame:
        readings = self.work.readings
        drafts, means = readings.rows(DRAFTS, device, span), readings.rows(MEANS, device, span)
        assert drafts is not None and means is not None
        signals = self.work.logs[device].without_excluded(signals_of(device, means, readings.period))[0]
        parts = drafts.partition_by("pollutant", as_dict=True)
        for entry in self.drafting.roster.entries(device, span):
            if (name := entry.model.target.name) in checks and (name,) in parts:
                parts[name,] = _with_checks(parts[name,], signals, entry, checks[name])
        return pl.concat(parts.values())


def _versions(values: pl.DataFrame, month: str) -> dict[str, list[int]]:
    """What changes whenever a month's values do, and whenever those of its first day or its last two do."""
    start, end = month_span(month)
    parts = {"head": between(values, None, start + ONE_DAY), "tail": between(values, end - 2 * ONE_DAY, None)}
    parts["whole"] = values
    return {name: [rows.height, int(rows["run"].to_numpy().max(initial=0))] for name, rows in parts.items()}


def _with_checks(rows: pl.DataFrame, signals: Signals, entry: Entry, checks: Checks) -> pl.DataFrame:
    """One pollutant's drafts, corrected where this model serves."""
    serving = signals.between(entry.since, entry.until)
    value, low, high = (np.where(serving, signals.aligned(rows, name), np.nan) for name in ("value", "low", "high"))
    found = corrected(
        signals, entry.model, Prediction(value, low, high, {"fitted": within(signals.time, entry.fitted)}), checks
    )
    if FLAG not in found.flags:
        return rows
    at = np.searchsorted(signals.time, times_of(rows))
    changed = pl.Series(found.flags[FLAG][at])
    numbers = [
        pl.Series(name, column[at].round(DECIMALS) + 0.0, nan_to_null=True).zip_with(changed, rows[name])
        for name, column in zip(("value", "low", "high"), found[:3], strict=True)
    ]
    flag = pl.concat_str("flag", pl.lit(FLAG), separator=";", ignore_nulls=True)
    return rows.with_columns(*numbers, flag=pl.when(changed).then(flag).otherwise("flag"))
