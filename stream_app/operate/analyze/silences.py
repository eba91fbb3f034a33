"""`analyze`: how long features are silent between their events, and which `expire_after` suits that. No I/O."""

import numpy as np

from ...core.rules import Rules
from ...text import counted, setting_text, span, wait_above
from .. import Report
from .simulate import ON_TIME, Numbers, Simulation, quantiles_s

# The recommendation is twice this quantile of the gaps, so that one lost report does not expire a feature.
_TARGET = 0.99
_GAPS_MIN = 20


def advise_on_expiry(simulations: list[Simulation], rules: Rules, suspects: set[str]) -> Report:
    """The `suspects` have wrong clocks, and are left out."""
    gaps_ms, last_ms = (
        np.concatenate(each) for each in zip(*(_gaps(one, suspects) for one in simulations), strict=True)
    )
    report: Report = {
        "expire_after": setting_text(rules.expire_after_ms),
        "gaps": len(gaps_ms),
        "gap_seconds": quantiles_s(gaps_ms),
        "recommended": None,
        "now": None,
    }
    end_ms = max((int(one.append_ms.max()) for one in simulations if one.features), default=0)

    def effect(after_ms: int) -> Report:
        returns, silent = int((gaps_ms >= after_ms).sum()), int((end_ms - last_ms >= after_ms).sum())
        return {"expire_after": setting_text(after_ms), "returns": returns, "silent_at_end": silent}

    if len(gaps_ms) >= _GAPS_MIN:
        report["recommended"] = effect(wait_above(2 * int(np.quantile(gaps_ms, _TARGET, method="inverted_cdf"))))
    if rules.expire_after_ms is not None:
        report["now"] = effect(rules.expire_after_ms)
    return report


def expiry_lines(report: Report) -> list[str]:
    if report["recommended"] is None:
        return [f"There are too few gaps between a feature's events ({report['gaps']}) to advise on expire_after."]
    spans = {name: span(seconds * 1000) for name, seconds in report["gap_seconds"].items()}
    lines = [
        f"Of {report['gaps']:,} gaps between a feature's events, half are within {spans['median']}, "
        f"90% within {spans['p90']}, 99% within {spans['p99']}, all within {spans['max']}."
    ]
    for opening, effect in ("To hide features that fall silent", report["recommended"]), ("Now", report["now"]):
        if effect is not None:
            lines.append(
                f'{opening}: expire_after = "{effect["expire_after"]}". A feature would expire and come back '
                f"{counted(effect['returns'], 'time')}, and {effect['silent_at_end']:,} would be hidden at the end."
            )
    return lines


def _gaps(simulation: Simulation, suspects: set[str]) -> tuple[Numbers, Numbers]:
    """The gaps between each feature's on-time events, and the arrival of each undeleted feature's last one.

    Expiry depends on arrival times. But a backlog arrives all at once, so a gap counts as at least the gap between the
    events' own times.
    """
    is_trusted = np.array([feature not in suspects for feature in simulation.features], dtype=bool)
    rows = np.flatnonzero(is_trusted & (simulation.late_ms == ON_TIME))
    numbers: dict[str, int] = {}
    feature = np.array([numbers.setdefault(simulation.features[row], len(numbers)) for row in rows], dtype=np.int64)
    order = np.argsort(feature, kind="stable")
    rows, is_last = rows[order], np.diff(feature[order], append=-1) != 0
    append_ms, lives = simulation.append_ms[rows], simulation.lives[rows] == 1
    gaps_ms = np.maximum(np.diff(append_ms), np.diff(append_ms + simulation.skew_ms[rows]))
    return gaps_ms[(lives & ~is_last)[:-1]], append_ms[lives & is_last]
