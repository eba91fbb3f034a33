"""The findings and the table that `status` shows for services: the sinks and other commands that keep running."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from ...instance.services import REPORTS_PER_STALL, ServiceReport
from ...text import instant_ms, span, table
from .. import Report
from .finding import Finding, finding_of

Services = Mapping[str, Sequence[ServiceReport]]

_LEEWAY_MS = 5000  # Allows for a slow write of a report, and for small differences between clocks.


def service_warnings(services: Services, now_ms: int) -> Iterator[Finding]:
    for name, reports in services.items():
        state, report = _state(reports, now_ms)
        if state == "stuck":
            yield finding_of("service_stuck", f"Service stuck: {name}, on {report.host}. {report.fault} Read its log.")
        elif state == "stopped":
            ago = span(max(0, now_ms - report.at_ms))
            what = f"has been silent for {ago}." if report.every_ms else f"ended {ago} ago. {report.fault}"
            remedy = f"Start it again, or if it is gone for good, run `stream-app status --retire {shlex.quote(name)}`."
            yield finding_of("service_stopped", f"Service stopped: {name}, last on {report.host}, {what} {remedy}")


def service_rows(services: Services, now_ms: int) -> list[Report]:
    rows = []
    for name, reports in services.items():
        state, report = _state(reports, now_ms)
        rows.append(
            {
                "service": name,
                "state": state,
                "processes": len(_running(reports, now_ms)),
                "host": report.host,
                "last_report": instant_ms(report.at_ms),
                "last_report_seconds": max(0, now_ms - report.at_ms) / 1000,
                "fault": report.fault,
            }
        )
    return rows


def service_lines(rows: Sequence[Report]) -> list[str]:
    cells = [
        [row["service"], row["state"], row["processes"], f"{span(row['last_report_seconds'] * 1000)} ago"]
        for row in rows
    ]
    return ["", *table(("service", "state", "processes", "last report"), cells)] if rows else []


def _running(reports: Sequence[ServiceReport], now_ms: int) -> list[ServiceReport]:
    return [
        one for one in reports if one.every_ms and now_ms - one.at_ms <= REPORTS_PER_STALL * one.every_ms + _LEEWAY_MS
    ]


def _state(reports: Sequence[ServiceReport], now_ms: int) -> tuple[str, ServiceReport]:
    """The service's state, and the report that shows it.

    One live process is enough for "running". But one stuck process means "stuck", since it may own some partitions.
    """
    if not (running := _running(reports, now_ms)):
        return "stopped", reports[-1]
    stuck = [one for one in running if one.fault]
    return ("stuck", stuck[-1]) if stuck else ("running", running[-1])
