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
    """A project's rules and preferences include the general ones, as they do for its agents."""
    general = project and [project, None]

    def newest(type: str, limit: int = _SHOWN) -> list[Memory]:
        scope = general if type == "preference" else project
        return store.recall(limit, type=type, project=scope, trusted=True)

    def shelf(title: str, found: list[Memory], empty: str, **query: str) -> Shelf:
        return Shelf(title, found[:_SHOWN], link("/memories", project=project, **query), empty)

    rules = store.recall(_SHOWN, type="preference", tags=RULE, project=general, trusted=True)
    likes = [each for each in newest("preference", _READ) if RULE not in each.tags]
    owed = list(filter(is_open, newest("commitment", _READ)))
    pinned = store.recall(_SHOWN, pinned=True, project=project)
    return [
        shelf(
            "Rules", rules, "Tell an agent “always …” or “never …”.", type="preference", tag=RULE
        ),
        shelf("Preferences", likes, "What you like and dislike shows here.", type="preference"),
        shelf("Decisions", newest("decision"), "No decisions are noted yet.", type="decision"),
        shelf("Open commitments", owed, "Nothing is owed.", type="commitment"),
        shelf("Facts", newest("fact"), "No facts are noted yet.", type="fact"),
        shelf("Pinned", pinned, "Pin a memory, and every session starts with it.", show="pinned"),
    ]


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
    if waiting := browsing.count_unembedded(store):
        left = counted(waiting, "memory", "memories")
        return Health("warn", "Catching up", f"{left} to go. Keywords find them meanwhile.")
    return Health("good", "Up to date", "Search goes by meaning and by keyword.")
