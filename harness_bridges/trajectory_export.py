"""A trajectory as a notebook that reruns, or as one page that needs nothing else."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory.display.answer import AnswerView, as_text
from rlm_memory.display.markup import Html, styles, tag
from rlm_memory.errors import InputError
from rlm_memory.repl.kernel.outputs import inert
from rlm_memory.repl.wire.values import well_formed
from rlm_memory.settings import Settings
from rlm_memory.subcalls.trace import Step
from rlm_memory.subcalls.trajectory import Trajectory, read_trajectory
from rlm_memory.text import shorten

if TYPE_CHECKING:
    from nbformat import NotebookNode

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PAGE_STYLE = Html(
    ":root{color-scheme:light dark}body{font-family:system-ui,sans-serif;margin:2em auto;"
    "padding:0 1em;max-width:980px}"
)
_WRITES = re.compile(r"\bmemory_(?:store|update|forget)\b")
_FENCED = re.compile(r"^(`{3,}).*?^\1", re.MULTILINE | re.DOTALL)
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def save(path: Path, target: Path, settings: Settings, context: Path | None = None) -> None:
    """Export to the kind of file that `target`'s suffix names."""
    if target.suffix.lower() == ".ipynb":
        import nbformat

        text = nbformat.writes(to_notebook(path, settings, context))
    elif target.suffix.lower() in (".html", ".htm"):
        text = to_html(path)
    else:
        raise InputError(f"cannot export to {target}: its name must end in .ipynb or .html")
    target.write_text(text, "utf-8")


def to_html(path: str | os.PathLike[str]) -> str:
    """Every cell, prompt and reply. The page's policy forbids scripts and requests."""
    root = read_trajectory(path).root
    head = tag(
        "head",
        Html(
            f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        ),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", shorten(str(root.data.get("question", "")), 90)),
        tag("style", _PAGE_STYLE, styles()),
    )
    everything = AnswerView(calls=100_000, characters=200_000, unfolded=True)
    foot = tag("p.dim", f"rlm-memory {root.data.get('version')}, {root.data.get('time')}")
    body = tag("body", tag("div.rlm", everything.parts(root, {}), foot))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def to_notebook(
    path: str | os.PathLike[str], settings: Settings | None = None, context: Path | None = None
) -> "NotebookNode":
    """The model's code runs only in `%%memory` cells. `settings` names the store to rerun on."""
    from nbformat import v4

    trajectory = read_trajectory(path)
    data = trajectory.root.data
    if context is not None:
        data["context_path"] = context.absolute()
    facts = [data.get("model"), data.get("time"), data.get("stop_reason"), trajectory.root.usage]
    cells = [
        v4.new_markdown_cell(
            f"# A recorded question\n\n{_quoted(data.get('question'))}\n\n"
            "The model's cells run again in the sandbox, on the memory as it is now. Their "
            "sub-calls get the recorded replies, so no model is needed and nothing is spent."
        ),
        v4.new_code_cell("\n".join(_set_up(trajectory, settings))),
        *_cells(trajectory.root),
        v4.new_markdown_cell(
            f"## The recorded answer\n\n{_quoted(data.get('value') or '(none)')}\n\n"
            + _quoted(", ".join(str(fact) for fact in facts if fact))
        ),
    ]
    notebook: NotebookNode = v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})
    return notebook


def _set_up(trajectory: Trajectory, settings: Settings | None) -> Iterator[str]:
    """This cell is not sandboxed, so whatever comes from the trajectory goes in as a literal."""
    data = trajectory.root.data
    cells = (str(step.data.get("code")) for step in trajectory.root.children if step.kind == "cell")
    writes = data.get("has_store") and any(map(_WRITES.search, cells))
    yield "from pathlib import Path" + "\nfrom tempfile import TemporaryDirectory" * bool(writes)
    yield "\nfrom rlm_memory import MemoryStore, Repl\n\n%load_ext rlm_memory"
    scope = settings and f"{str(settings.home)!r}, {settings.agent!r}, {settings.user!r}"
    yield f"store = MemoryStore({scope or ''})" if data.get("has_store") else "store = None"
    if writes:
        yield "scratch = TemporaryDirectory()  # This run wrote to memory, so it reruns on a copy."
        yield 'store.backup(Path(scratch.name, "default.sqlite"))'
        yield 'user, local = store.settings.user, {"database": None}'
        yield 'store = MemoryStore(scratch.name, "default", user, settings=local)'
    if data.get("context_path"):
        yield f"context = Path({str(data['context_path'])!r})"
    elif data.get("has_context"):
        yield "context = None  # Put the run's context here: it was a value, and is not recorded."
    else:
        yield "context = None"
    yield f"recording = Path({str(trajectory.path.absolute())!r})"
    yield f"repl = Repl(store, context, read_only={not writes}, recording=recording)\n%memory repl"


def _cells(root: Step) -> Iterator["NotebookNode"]:
    from nbformat import v4

    for step in root.children:
        said = _FENCED.sub("", str(step.data.get("reply") or "")).strip()
        if step.kind == "turn" and said:
            yield v4.new_markdown_cell(_quoted(said))
        elif step.kind == "cell" and (code := as_text(step.data.get("code"))).strip():
            output = inert(well_formed(as_text(step.data.get("output"))))
            yield v4.new_code_cell(
                f"%%memory\n{well_formed(code)}",
                outputs=[v4.new_output("stream", name="stdout", text=output)] if output else [],
                metadata={} if step.data.get("status") == "ok" else {"tags": ["raises-exception"]},
            )


def _quoted(value: Any) -> str:
    """Markdown that shows a text as it is: no links, images, tags or formulas of its own."""
    text = well_formed(as_text(value))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
