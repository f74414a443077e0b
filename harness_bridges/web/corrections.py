"""Corrections of one click: pin, forget, restore, settle a conflict, and undo from the log."""

from starlette.responses import Response

from rlm_memory.env import browsing
from rlm_memory.env.importing.run import undo_import
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.web.memories import as_seen, check_unchanged, find
from rlm_memory.harness_bridges.web.visit import Visit

_PAGE = 25
_CORRECTIONS = ("update", "pin", "forget", "restore", "resolve", "feedback", "undo", "purge")


def pin(visit: Visit) -> Response:
    pinned = bool(visit.text("pinned"))
    with visit.visitor.writer().transaction("pin", "pinned" if pinned else "unpinned") as writer:
        writer.update(visit.text("id"), pinned=pinned)
    return visit.go_back(writer.change_id)


def forget(visit: Visit) -> Response:
    with visit.visitor.writer().transaction("forget") as writer:
        memory = find(visit.store, visit.text("id"))
        check_unchanged(as_seen(visit, memory), memory)
        writer.forget(memory.id)
    return visit.go_back(writer.change_id)


def restore(visit: Visit) -> Response:
    with visit.visitor.writer().transaction("restore") as writer:
        writer.restore(visit.text("id"))
    return visit.go_back(writer.change_id)


def conflicts(visit: Visit) -> Response:
    found, end = visit.store.conflicts(), visit.page * _PAGE
    return visit.render("conflicts.html", conflicts=found[end - _PAGE : end], more=len(found) > end)


def resolve(visit: Visit) -> Response:
    store, id = visit.visitor.writer(), visit.text("id")
    store.resolve(id, visit.text("keep"))
    return visit.go_back(browsing.log(store, 1, actions=["resolve"])[0].change.id)


def log(visit: Visit) -> Response:
    actions = _CORRECTIONS if visit.text("show") == "corrections" else ()
    entries = browsing.log(visit.store, _PAGE + 1, visit.number("before"), actions)
    return visit.render("log.html", entries=entries[:_PAGE], more=len(entries) > _PAGE)


def undo(visit: Visit) -> Response:
    """An import is taken back whole."""
    store = visit.visitor.writer()
    if batch := visit.text("import"):
        undo_import(store, batch)
    elif change := visit.number("change"):
        store.undo(change)
    else:
        raise InputError("the form names no change to undo")
    return visit.go_back(browsing.log(store, 1, actions=["undo"])[0].change.id)
