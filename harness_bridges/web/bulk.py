"""Many memories at once: importing a file, and forgetting or purging a subject."""

import re
from typing import Any

from starlette.datastructures import UploadFile
from starlette.responses import RedirectResponse, Response

from rlm_memory.env import browsing, requests
from rlm_memory.env.selection import Selection
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.server.importer import import_upload
from rlm_memory.harness_bridges.web.jobs import Job
from rlm_memory.harness_bridges.web.rendering import link
from rlm_memory.harness_bridges.web.visit import Visit
from rlm_memory.memory import STATUSES

_LISTED = 50
_PARTS = {
    "matches": "Matches",
    "sources": "The turns that they came from",
    "versions": "What they superseded or repeat",
    "derived": "Derived from these",
    "kept_sources": "Their sources, which stay and may say the same",
}


def import_form(visit: Visit) -> Response:
    return visit.render("import.html")


def import_file(visit: Visit) -> Response:
    store, file = visit.visitor.writer(), visit.form.get("file")
    if not isinstance(file, UploadFile) or not file.filename:
        raise InputError("choose a file to import")
    service, name = visit.visitor.service, re.split(r"[/\\]", file.filename)[-1][-200:]
    options: dict[str, Any] = {key: visit.text(key) or None for key in ("date_order", "encoding")}
    options["skip_bad"] = bool(visit.text("skip_bad"))

    def work(job: Job) -> None:
        def progress(done: int, total: int) -> None:
            job.state["percent"] = 100 * done // max(total, 1)

        with file.file as stream, service.transferring(store.settings.user), service.import_places:
            stream.fileno()  # A small upload is only in memory until it is asked for this.
            job.state["summary"] = import_upload(store.settings, name, stream, options, progress)
        requests.wake_embedder(store)

    return _show(visit.jobs.start(visit.visitor, "import", work, name=name, percent=0))


def erase_form(visit: Visit) -> Response:
    return visit.render("erase.html", projects=browsing.project_names(visit.store))


def preview(visit: Visit) -> Response:
    """A subject is sent as a form, which keeps it out of the browser's history."""
    store, purging = visit.visitor.writer(), visit.text("how") == "purge"
    named = ("id", "about", "project", "session_id", "before")
    what: dict[str, Any] = {name: text for name in named if (text := visit.text(name).strip())}
    if not what or not (purging or "about" in what):
        raise InputError("name a subject to forget, or a subject, project or date to purge")
    if not purging and "id" in what:
        raise InputError("one memory is forgotten from its own page")

    def work(job: Job) -> None:
        if purging:
            selection = store.purge(**what, dry_run=True).selection
        else:
            selection = store.forget_about(**what, dry_run=True)
        job.state["parts"] = [
            (title, len(ids), store.recall(id=ids[:_LISTED], status=STATUSES, order="oldest"))
            for name, title in _PARTS.items()
            if (ids := getattr(selection, name))
        ]
        job.state["selection"] = selection

    return _show(visit.jobs.start(visit.visitor, "preview", work, what=what, purging=purging))


def erase(visit: Visit) -> Response:
    """Do what a preview listed. If more has come to fit since, nothing is done."""
    store, listed = visit.visitor.writer(), visit.jobs.find(visit.visitor, visit.text("id"))
    if "selection" not in listed.state:
        raise InputError("this is no finished preview")
    selection: Selection = listed.state["selection"]
    what = listed.state["what"] | {"expected": selection.ids}

    def purge(job: Job) -> None:
        purged = store.purge(**what)
        visit.visitor.service.repls.stop_user(store.settings.user)
        visit.jobs.of(visit.visitor)  # Drops the results that may hold what was erased.
        job.state |= {"erased": purged.memories, "backups": purged.backups}

    def forget(job: Job) -> None:
        ids = store.forget_about(**what).ids
        change = browsing.log(store, 1, actions=["forget"])[0].change.id if ids else None
        job.state |= {"forgotten": len(ids), "change": change}

    kind, work = ("purge", purge) if listed.state["purging"] else ("forget", forget)
    return _show(visit.jobs.start(visit.visitor, kind, work))


def _show(job: Job) -> Response:
    return RedirectResponse(link("/jobs", job.id), 303)
