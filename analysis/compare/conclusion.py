"""An experiment's outcome in words: which variant won, by how much, and how sure that is."""

from __future__ import annotations

from typing import Any

import pandas as pd

from dask_ballast.analysis.compare.pairs import CONFIDENCE, Difference, difference
from dask_ballast.analysis.compare.summary import summarise, variant_labels
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.units import counted, duration, size


def ranking(summary: pd.DataFrame) -> pd.DataFrame:
    """The variants that ever finished, best first. Speed never makes up for runs that failed."""
    finished = summary[summary["finished"] > 0]
    return finished.assign(failed=finished["finished"] < finished["runs"]).sort_values(["failed", "seconds"])


def conclusion(runs: pd.DataFrame) -> str:
    ended = runs[runs["status"] != RunStatus.RUNNING]
    if ended.empty:
        return "No run has ended yet."
    summary = summarise(ended)
    ranked = ranking(summary).to_dict("records")
    if not ranked:
        return "No run finished."
    finished = ended["status"] == RunStatus.OK
    times = dict(iter(ended.loc[finished, "seconds"].groupby(variant_labels(ended)[finished])))
    sentences = [_winner(ranked, times) if len(ranked) > 1 else _alone(ranked[0], len(summary))]
    sent = sorted((row["network_bytes"], row["variant"]) for row in ranked if pd.notna(row["network_bytes"]))
    if sent and sent[-1][0] > 1.1 * sent[0][0]:
        (least, thrifty), (most, lavish) = sent[0], sent[-1]
        sentences.append(f"Traffic between workers ran from {size(least)} ({thrifty}) to {size(most)} ({lavish}).")
    if failed := int((~finished).sum()):
        sentences.append(f"{failed} of {counted(len(ended), 'run')} did not finish.")
    if deaths := int(ended["worker_deaths"].sum()):
        sentences.append(f"{counted(deaths, 'worker')} died.")
    return " ".join(sentences)


def _alone(only: Any, variants: int) -> str:
    if variants > 1:
        return f"{only['variant']} won: it alone finished, in {duration(only['seconds'])}."
    median = f", the median of {only['finished']} runs" if only["finished"] > 1 else ""
    return f"{only['variant']} finished in {duration(only['seconds'])}{median}."


def _winner(ranked: list[Any], times: dict[Any, Any]) -> str:
    best, second, last = ranked[0], ranked[1], ranked[-1]

    def against(other: Any) -> Difference:
        return difference([(times[other["variant"]].tolist(), times[best["variant"]].tolist())])

    def margin(other: Any) -> str:
        found = against(other)
        sure = "" if found.low is None else f" ({CONFIDENCE:.0%} interval {found.low:.2f} to {found.high:.2f})"
        return f"{found.ratio or 0:.2f} of the time of {other['variant']}{sure}"

    margins = margin(second) + (f", and {margin(last)}" if last is not second else "")
    took = f"It took {duration(best['seconds'])}: {margins}."
    if second["failed"] and not best["failed"]:
        return f"{best['variant']} won, as the only variant whose runs all finished. {took}"
    match against(second).verdict:
        case "lower":
            return f"{best['variant']} won, by more than the noise. {took}"
        case "too-few-runs":
            return f"{best['variant']} was fastest, but single runs cannot tell that from noise; add repeats. {took}"
        case _:
            return f"No clear winner: {best['variant']} was fastest, but its lead is within the noise. {took}"
