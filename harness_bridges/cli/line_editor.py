"""The shell's line editor."""

from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import completion_is_selected, has_focus
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.styles import Style
from pygments.lexers.python import PythonLexer

from rlm_memory import home
from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.cli.output import printable
from rlm_memory.repl.kernel import editing
from rlm_memory.repl.kernel.editing import ReplLike
from rlm_memory.settings import Settings

# The terminal's own palette, which suits a dark background as well as a light one.
_STYLE = {
    "prompt": "ansigreen bold",
    "pygments.keyword": "ansigreen bold",
    "pygments.name.builtin": "ansigreen",
    "pygments.literal.string": "ansiyellow",
    "pygments.literal.number": "ansicyan",
    "pygments.comment": "italic",
}


def typed_cells(repl: ReplLike, settings: Settings, name: str) -> Iterator[str]:
    """Ends at Ctrl-D."""
    session: PromptSession[str] = PromptSession(
        [("class:prompt", f"{name}>>> ")],
        multiline=True,
        prompt_continuation=lambda width, *_: "... ".rjust(width),
        history=_History(home.user_folder(settings, "shell") / "history"),
        enable_history_search=True,
        completer=_Names(repl),
        key_bindings=_keys(),
        lexer=PygmentsLexer(PythonLexer),
        style=Style.from_dict(_STYLE),
        include_default_pygments_style=False,
    )
    while True:
        try:
            code = session.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        yield code


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        # A purge takes the folder away, and it must not come back.
        with suppress(FileNotFoundError):
            super().store_string(string)


class _Names(Completer):
    def __init__(self, repl: ReplLike) -> None:
        self._repl = repl

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        cursor = document.cursor_position
        with suppress(RLMMemoryError):
            found = self._repl.complete(document.text, cursor)
            yield from (Completion(printable(each), found.start - cursor) for each in found.matches)


def _keys() -> KeyBindings:
    keys = KeyBindings()
    editing_code = has_focus("DEFAULT_BUFFER")

    @keys.add("enter", filter=editing_code & ~completion_is_selected)
    def run_or_go_on(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if "\n" in buffer.document.text_after_cursor.rstrip():
            return buffer.newline()
        status, indent = editing.completeness(buffer.text)
        if status == "incomplete":
            return buffer.insert_text("\n" + indent)
        return buffer.validate_and_handle()

    @keys.add("enter", filter=completion_is_selected)
    def take_completion(event: KeyPressEvent) -> None:
        event.current_buffer.complete_state = None

    @keys.add("escape", "enter", filter=editing_code)
    def add_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline()

    @keys.add("tab", filter=editing_code)
    def indent_or_complete(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if not buffer.document.current_line_before_cursor.strip():
            buffer.insert_text("    ")
        elif buffer.complete_state:
            buffer.complete_next()
        else:
            buffer.start_completion(insert_common_part=True)

    return keys
