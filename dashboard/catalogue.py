"""The store's runs, held in memory for all sessions and kept fresh by asking only for what changed."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from pipeline.errors import PyrometerError
from pipeline.tracking.reader import Run, Store
from pipeline.tracking.store import resolve_uri

FIRST_RUNS = 200  # enough for the first page, which need not wait for the rest
FRESH_SECONDS = 0.7
RELOAD_SECONDS = 120  # only a whole listing shows that a run was deleted
MOST_COMPARED = 8
STOPPED = ("failed", "killed", "dead")


@dataclass(frozen=True, eq=False)
class Listing:
    runs: dict[str, Run]  # by id, newest first
    complete: bool

    @cached_property
    def fits(self) -> list[Run]:
        """The runs that a user compares, and the experiments that stopped outside any fit."""
        fits = [run for run in self.runs.values() if run.kind == "fit"]
        explained = {run.parent for run in fits if run.status in STOPPED}
        return [
            run
            for run in self.runs.values()
            if (run.kind == "fit" and not self.in_study(run))
            or (run.kind == "experiment" and run.status in STOPPED and run.id not in explained)
        ]

    def in_study(self, run: Run) -> bool:
        parent = self.runs.get(run.parent or "")
        return parent is not None and parent.kind == "calibration"

    def children(self, parent: str | None) -> list[Run]:
        """In the order in which they ran."""
        return [run for run in reversed(self.runs.values()) if parent and run.parent == parent]

    def newest_batch(self) -> list[Run]:
        """The fits of the newest command."""
        if not self.fits:
            return []
        return self.children(self.fits[0].parent)[-MOST_COMPARED:] or self.fits[:1]


class Catalogue:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock = threading.Lock()
        self._listing: Listing | None = None
        self._asked = 0.0  # when the store was last asked for changes
        self._reloaded = 0.0
        self._reloader: threading.Thread | None = None

    def listing(self, *, complete: bool = False) -> Listing:
        """Without `complete`, a large store's older runs may be missing for the first few seconds."""
        if complete and not self.listing().complete:
            if self._reloader:
                self._reloader.join()
            if not self.listing().complete:
                self._reload()
        with self._lock:
            now = time.time()
            if self._listing is None:
                first = self.store.runs(limit=FIRST_RUNS)
                self._listing = Listing({run.id: run for run in first}, len(first) < FIRST_RUNS)
                self._asked, self._reloaded = now, now if self._listing.complete else 0.0
            elif now - self._asked > FRESH_SECONDS:
                self._listing = self._updated(self._listing)
                self._asked = now
            return self._listing

    def reload_in_background(self) -> None:
        def reload() -> None:
            with suppress(PyrometerError):  # the next request for changes reports it
                self._reload()

        with self._lock:
            if time.time() - self._reloaded > RELOAD_SECONDS:
                self._reloaded = time.time()
                self._reloader = threading.Thread(target=reload, daemon=True)
                self._reloader.start()

    def find(self, run_id: str) -> Run | None:
        """Any run, also an old one that is not listed yet."""
        listing = self.listing()
        if run_id not in listing.runs and not listing.complete:
            listing = self.listing(complete=True)
        return listing.runs.get(run_id)

    def _reload(self) -> None:
        began = time.time()
        runs = self.store.runs()
        with self._lock:
            self._listing = Listing({run.id: run for run in runs}, True)
            self._asked = self._reloaded = began

    def _updated(self, listing: Listing) -> Listing:
        # A fit that has ended gets its last verdict only when its experiment does. The margin covers
        # a run that reaches the store a moment after the time that it bears.
        open_since = [run.started for run in listing.runs.values() if run.status == "running"]
        found = self.store.runs(changed_since=min([self._asked - 30, *open_since]))
        changed = {run.id: run for run in found if run != listing.runs.get(run.id)}
        if not changed:
            return listing
        runs = sorted((listing.runs | changed).values(), key=lambda run: -run.started)
        return Listing({run.id: run for run in runs}, listing.complete)


def current_catalogue() -> Catalogue:
    return _catalogue_of(resolve_uri())


@cache
def _catalogue_of(uri: str) -> Catalogue:
    return Catalogue(Store(uri))
