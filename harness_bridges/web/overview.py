"""The first page: what is known, how it grew, and whether capture and embedding work."""

from typing import NamedTuple

from starlette.responses import Response

from rlm_memory import Memory, MemoryStore
from rlm_memory.env import browsing
from rlm_memory.env.kinds import RULE, is_open
from rlm_memory.harness_bridges import failures
from rlm_memory.harness_bridges.adapter.consent import Consent
from rlm_memory.harness_bridges.web.rendering import link
from rlm_memory.harness_bridges.web.visit import Visit
from rlm_memory.text import counted

_SHOWN, _READ = 5, 200


class Shelf(NamedTuple):
    title: str
    memories: list[Memory]
    more: str
    """Where all of them are listed."""
    empty: str


class Health(NamedTuple):
    state: str
    """`good`, `idle`, `warn` or `bad`."""
    headline: str
    detail: str = ""


def overview(visit: Visit) -> Response:
    store, project = visit.store, visit.text("project") or None
    if not store.recall(1):
        return visit.render("welcome.html", forgotten=store.recall(1, status="forgotten"))
    return visit.render(
        "overview.html",
        project=project,
        projects=browsing.project_names(store),
        activity=browsing.activity(store, project),
        shelves=_shelves(store, project),
        capture=_capture(visit),
        captured_at=browsing.last_captured(store),
        embedding=_embedding(visit),
        conflicts=len(store.conflicts()),
    )


def _shelves(store: MemoryStore, project: str | None) -> list[Shelf]:
    """Those that are empty come last."""

    def newest(type: str, limit: int = _SHOWN, tag: str = "") -> list[Memory]:
        return browsing.newest_notes(store, type, project, limit, tag)

    def shelf(title: str, found: list[Memory], empty: str, **query: str) -> Shelf:
        # The list of one project would leave out the general ones that are shown here.
        within = project if all(each.project for each in found[:_SHOWN]) else None
        return Shelf(title, found[:_SHOWN], link("/memories", project=within, **query), empty)

    rules = newest("preference", tag=RULE)
    likes = [each for each in newest("preference", _READ) if RULE not in each.tags]
    owed = list(filter(is_open, newest("commitment", _READ)))
    pinned = browsing.pinned(store, project, _READ)
    shelves = [
        shelf(
            "Rules", rules, "Tell an agent “always …” or “never …”.", type="preference", tag=RULE
        ),
        shelf("Preferences", likes, "What you like and dislike shows here.", type="preference"),
        shelf("Decisions", newest("decision"), "No decisions are noted yet.", type="decision"),
        shelf("Open commitments", owed, "Nothing is owed.", type="commitment"),
        shelf("Facts", newest("fact"), "No facts are noted yet.", type="fact"),
        shelf("Pinned", pinned, "Pin a memory, and every session starts with it.", show="pinned"),
    ]
    return sorted(shelves, key=lambda each: not each.memories)


def _capture(visit: Visit) -> Health:
    settings = visit.store.settings
    if not settings.bridges.capture:
        return Health("idle", "Off", "bridges.capture is false.")
    if not Consent.load(settings).capturing:
        return Health("warn", "Paused", "New turns are not saved until you resume it.")
    if failure := failures.last(settings):
        return Health("warn", "A hook has failed", visit.discreet(failure))
    return Health("good", "On")


def _embedding(visit: Visit) -> Health:
    store = visit.store
    if not store.settings.search.semantic:
        return Health("idle", "Off", "Search goes by keyword alone.")
    if problem := store.searcher.problem:
        return Health("bad", "Failing", f"Search goes by keyword. {visit.discreet(problem)}")
    if not visit.visitor.service.warm.is_set():
        return Health("idle", "Loading", "Search goes by keyword until the embedder has loaded.")
    if waiting := browsing.count_unembedded(store):
        left = counted(waiting, "memory", "memories")
        return Health("warn", "Catching up", f"{left} to go. Keywords find them meanwhile.")
    return Health("good", "Up to date", "Search goes by meaning and by keyword.")
