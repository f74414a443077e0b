"""The console, where a person runs cells and asks questions, and the runs of the past."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from starlette.responses import HTMLResponse, RedirectResponse, Response

from rlm_memory import Repl
from rlm_memory.display.answer import AnswerView, as_text
from rlm_memory.display.cell import value_table
from rlm_memory.display.markup import Html, Part, tag
from rlm_memory.errors import InputError, NotFoundError, RLMMemoryError
from rlm_memory.harness_bridges.server.telemetry import traced_steps
from rlm_memory.harness_bridges.tools.live import interrupting
from rlm_memory.harness_bridges.web.jobs import Job
from rlm_memory.harness_bridges.web.rendering import ID, link
from rlm_memory.harness_bridges.web.visit import Visit
from rlm_memory.memory import STATUSES
from rlm_memory.repl.kernel.outputs import figures_left, remarks
from rlm_memory.repl.result import Display
from rlm_memory.subcalls.trace import Step, Tree
from rlm_memory.subcalls.trajectory import read_trajectory, trajectory_paths
from rlm_memory.text import clip

_REPL = "web-console"
_RUNS, _CITED, _PIECES = 15, 50, 100
_LONGEST = 20_000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A report has its styles inline. It may run nothing and load nothing, and is no part of our origin.
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'"


def console(visit: Visit) -> Response:
    settings = visit.store.settings
    asking = visit.text("mode") == "ask"
    return visit.render(
        "console.html", jobs=_entries(visit), asking=asking, settings=settings, **_views(visit)
    )


def submit(visit: Visit) -> Response:
    """Cells and questions share one REPL, so either can use the variables that the other left."""
    visitor, text, asking = visit.visitor, visit.text("text"), visit.text("mode") == "ask"
    service, tree = visitor.service, Tree()
    if not visit.local:
        service.check_jail()
    if not text.strip():
        raise InputError("write a question first" if asking else "write some code first")

    def ask(job: Job, repl: Repl) -> None:
        service.rlm.ask(text, repl=repl, on_event=traced_steps(tree), cancel=job.cancel)

    def run(job: Job, repl: Repl) -> None:
        collect = partial(_collect, job.state["pieces"])
        with interrupting(partial(repl.interrupt, keep_variables=True), job.cancel):
            result = repl.run(text, on_output=collect, on_event=traced_steps(tree), rich="table")
        job.state["result"] = result

    def work(job: Job) -> None:
        use = partial(ask if asking else run, job)
        service.repls.use(
            visitor.store, visitor.rights, _REPL, None, job.cancel, use, may_evict=True
        )

    kind = "ask" if asking else "cell"
    job = visit.jobs.start(visitor, kind, work, text=text, tree=tree, pieces=[])
    if visit.request.query_params.get("part"):
        return visit.render("job_part.html", job=job, **_views(visit))
    return RedirectResponse(f"{link('/console', mode='ask' * asking)}#job-{job.id}", 303)


def restart(visit: Visit) -> Response:
    visit.jobs.drop(_entries(visit))
    visit.visitor.service.repls.stop(visit.visitor.rights, _REPL)
    return visit.go_back()


def show_job(visit: Visit) -> Response:
    """With `part`, only the job itself, for the script that keeps its page up to date."""
    job = visit.jobs.find(visit.visitor, visit.text("id"))
    return visit.render(
        "job_part.html" if visit.text("part") else "job.html", job=job, **_views(visit)
    )


def stop(visit: Visit) -> Response:
    visit.jobs.find(visit.visitor, visit.text("id")).cancel.set()
    return visit.go_back()


def runs(visit: Visit) -> Response:
    paths, end, found = trajectory_paths(visit.store.settings), visit.page * _RUNS, []
    for path in paths[end - _RUNS : end]:
        with suppress(RLMMemoryError):  # One that has only just begun is still empty.
            found.append((read_trajectory(path), _written_at(path)))
    reports = [(name, _written_at(path)) for name, path in _reports(visit).items()]
    reports.sort(key=lambda each: each[1], reverse=True)
    return visit.render("runs.html", runs=found, reports=reports, more=len(paths) > end)


def trajectory(visit: Visit) -> Response:
    """Chosen from the user's own by name, so that no address can lead to another file."""
    own = {path.stem: path for path in trajectory_paths(visit.store.settings)}
    if not (path := own.get(visit.text("id"))):
        raise NotFoundError("there is no such run")
    root = read_trajectory(path).root
    return visit.render("run.html", root=root, at=_written_at(path), **_views(visit))


def report(visit: Visit) -> Response:
    if not (path := _reports(visit).get(visit.text("id"))):
        raise NotFoundError("there is no such report")
    if not visit.text("part"):
        return visit.render("report.html", name=visit.text("id"))
    return HTMLResponse(path.read_bytes(), headers={"Content-Security-Policy": _REPORT_POLICY})


def _reports(visit: Visit) -> dict[str, Path]:
    """They belong to the machine and to no one user, so only `ui` shows them."""
    found = visit.store.settings.home.glob("evals/*/report.html") if visit.local else ()
    return {path.parent.name: path for path in found}


def _written_at(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def _entries(visit: Visit) -> list[Job]:
    return [job for job in visit.jobs.of(visit.visitor) if job.kind in ("cell", "ask")]


def _collect(pieces: list[str], piece: str) -> None:
    """Printed text is joined and cut to size. Tables and figures stay pieces of their own."""
    if pieces and not isinstance(pieces[-1], Display) and not isinstance(piece, Display):
        pieces[-1] = clip(pieces[-1] + piece, _LONGEST)
    elif len(pieces) < _PIECES:
        pieces.append(piece)


def _views(visit: Visit) -> dict[str, Any]:
    """What the templates of cells and answers call."""

    def steps(roots: list[Step], running: bool) -> Html:
        view = AnswerView(
            calls=20, characters=4000, unfinished="running" if running else "unfinished"
        )
        return tag("div.rlm.tree", view.steps(Step("cell", 0, 0, 0, {}, children=roots)))

    def cited(root: Step) -> list[Any]:
        ids = [str(id) for id in root.data.get("citations") or ()][:_CITED]
        return visit.visitor.store.recall(id=ids, status=STATUSES, order="oldest")

    return {"steps": steps, "cited": cited, "answer": _answer, "outputs": _outputs}


def _answer(root: Step) -> Html:
    """With each citation that it names as a link."""
    known = root.data.get("citations") or ()
    pieces = ID.split(clip(as_text(root.data.get("value")), _LONGEST))
    linked = (tag("a.cite", x, href=link("/memories", x)) if x in known else x for x in pieces)
    return tag("p.answer-text", linked, dir="auto")


def _outputs(job: Job) -> Iterator[Part]:
    """Tables are drawn here from their data, and no markup is taken from the sandbox."""
    pieces, result = list(job.state["pieces"]), job.state.get("result")
    for piece in pieces:
        if isinstance(piece, Display):
            yield _figure(piece.image) if piece.image else _value(piece.table, piece)
        else:
            yield _printed(piece)
    if result:
        yield _value(result.value, result.echo)
        yield from map(_figure, figures_left(result, pieces))
        yield _printed(result.error, "pre.printed.failed")
        yield _printed(remarks(result), "pre.printed.remark")


def _value(value: Any, text: str) -> Html:
    table = value_table(value)
    return tag("div.rlm", table) if table else _printed(text)


def _printed(text: str, element: str = "pre.printed") -> Html:
    return tag(element, _COLOUR.sub("", text).rstrip(), tabindex=0) if text.strip() else Html()


def _figure(png: bytes) -> Html:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return tag("img.figure", src=source, alt="A figure that the cell drew")
