"""How each job of a sweep ended, and the sweep's last words."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from textwrap import indent


@dataclass(frozen=True, kw_only=True)
class Outcome:
    label: str  # the job's values of the swept settings
    status: str  # "finished", "skipped" or "failed"
    varied: dict[str, str] = field(default_factory=dict)  # the same, by key
    reason: str = ""
    verdicts: dict[str, str] = field(default_factory=dict)
    logged_as: tuple[str | None, str] | None = None  # a skipped job's store, and its id there


def conclude(outcomes: Sequence[Outcome], sweep: str, tracking_uris: Sequence[str] = ()) -> bool:
    """Print the summary, and return whether no job failed. `tracking_uris` have their credentials."""
    width = max(len(outcome.label) for outcome in outcomes)
    failures = defaultdict(list)
    print()
    for outcome in outcomes:
        verdicts = ", ".join(f"{name}: {verdict}" for name, verdict in outcome.verdicts.items())
        print(f"{outcome.label:<{width}}  {outcome.status:<8}  {verdicts}".rstrip())
        if outcome.status == "failed":
            failures[outcome.reason].append(outcome.label)
    for reason, labels in failures.items():
        others = f" and {len(labels) - 1} more" if len(labels) > 1 else ""
        print(f"\n{labels[0]}{others} failed:\n{indent(reason, '  ')}")
    counts = Counter(outcome.status for outcome in outcomes)
    print(f"\n{counts['finished']} finished, {counts['skipped']} skipped, {counts['failed']} failed.")
    if counts["skipped"]:
        print("A skipped job had finished before with the same settings, code and data.")
    if failures:
        print("The same command runs the failed jobs again, and skips the others.")
    if counts["skipped"]:
        _add_skipped_jobs(outcomes, sweep, tracking_uris)
    return not failures


def _add_skipped_jobs(outcomes: Sequence[Outcome], sweep: str, tracking_uris: Sequence[str]) -> None:
    """Add the skipped jobs' runs to `sweep`. They stay in their earlier sweeps too."""
    from pipeline.tracking.reader import Store
    from pipeline.tracking.runs import SWEEP_TAG_PREFIX
    from pipeline.tracking.store import connect, restore_uri, store_errors
    from pipeline.tracking.writer import as_texts

    jobs_by_uri: dict[str | None, dict[str, Outcome]] = defaultdict(dict)
    for outcome in outcomes:
        if outcome.logged_as:
            uri, job = outcome.logged_as
            jobs_by_uri[uri][job] = outcome
    for uri, jobs in jobs_by_uri.items():
        store = Store(restore_uri(uri, tracking_uris))
        runs = [run for job in jobs for run in store.runs(job=job)]
        if len(jobs) == len(outcomes) and runs:
            earlier_jobs = (
                {run.tags["job"] for run in store.runs(sweep=earlier) if run.status == "finished"}
                for earlier in runs[0].sweeps
            )
            if set(jobs) in earlier_jobs:  # the same sweep again
                continue
        with store_errors(store.uri):
            client = connect(store.uri)
            for run in runs:
                tags = as_texts({SWEEP_TAG_PREFIX + sweep: json.dumps(jobs[run.tags["job"]].varied)})
                for key, value in tags.items():
                    client.set_tag(run.id, key, value, synchronous=True)
                client.set_terminated(run.id)  # a new end time tells readers that it has changed
