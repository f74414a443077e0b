"""A case's material while its questions are being asked, with a store if a method wants one."""

import hashlib
import shutil
import threading
from base64 import b32encode
from dataclasses import replace
from pathlib import Path

from rlm_memory import MemoryStore
from rlm_memory.errors import EmbedderError
from rlm_memory.evals.longcontext.material import Material, Record
from rlm_memory.settings import Settings
from rlm_memory.subcalls.concurrency import Stop


class Subject:
    def __init__(
        self, material: Material, name: str, settings: Settings, folder: Path, stop: Stop
    ) -> None:
        self.material = material
        self._stop = stop
        # The store gets no model, because it would call it outside the run's budget.
        self._settings = replace(settings, home=folder, agent=_id(name), model=None, sub_model=None)
        self._store: MemoryStore | None = None
        self._records: dict[str, tuple[int, Record]] = {}
        self._lock = threading.Lock()

    def store(self) -> MemoryStore:
        """Built at its first use. Its ids are the same each time, so that cached calls apply."""
        with self._lock:
            if self._store is None:
                self._delete_files()
                numbered = enumerate(self.material.records())
                self._records = {_id(str(at)): (at, record) for at, record in numbered}
                store = MemoryStore(settings=self._settings)
                try:
                    self._fill(store)
                except BaseException:
                    store.close()
                    raise
                self._store = store
            return self._store

    def search(self, query: str, top_k: int) -> list[tuple[int, Record]]:
        """The best records, each with its place in the material."""
        return [self._records[hit.id] for hit in self.store().search(query, top_k, touch=False)]

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
            self._delete_files()

    def _fill(self, store: MemoryStore) -> None:
        self._stop.check()
        store.add_many(each | {"id": id} for id, (_, each) in self._records.items())
        problem = store.sync(lambda done, total: self._stop.check()).problem
        self._stop.check()
        if problem:
            # The store would serve by keyword alone, under a record that says otherwise.
            raise EmbedderError(f"{problem}. To do without, add --set search.semantic=false")

    def _delete_files(self) -> None:
        """All but the cache of replies, which a resumed run wants."""
        home, agent = self._settings.home, self._settings.agent
        for path in home.glob(f"{agent}.*"):
            if not path.is_dir():
                path.unlink()
            elif path.suffix != ".users":
                shutil.rmtree(path)


def _id(text: str) -> str:
    return "m" + b32encode(hashlib.sha256(text.encode()).digest())[:9].decode().lower()
