"""What a forget or a purge covers: what was asked for, and all that holds the same words."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from rlm_memory.clock import TimeLike, span_of
from rlm_memory.env import actions
from rlm_memory.env.kinds import RECORDS, REPEATS
from rlm_memory.env.records import checked_text, is_turn
from rlm_memory.env.search.query import STOP_WORDS
from rlm_memory.env.sql import changes, erasure, memories, versions
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.erasure import Scope, StoredCall, Wording
from rlm_memory.env.terms import fold, spell
from rlm_memory.errors import ConflictError, InputError
from rlm_memory.memory import DERIVED_FROM, SUPERSEDED_BY
from rlm_memory.progress import progress

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

# A text this long is not part of another word by chance, as "Ann" is part of "planning".
_DISTINCTIVE = 8
_ESCAPE = re.compile(r"\\[nrt]")
_POSSESSIVE = re.compile(r"(?<=\w)['’]s\b")
_LEADING = ("a", "an", "the", "my", "our")


@dataclass(frozen=True)
class Selection:
    """Ids, each in one list only. All of them are covered, except those in `kept_sources`."""

    matches: list[str]
    sources: list[str]
    """The turns from which a match was taken, which may say the same in other words."""
    versions: list[str]
    """What a match superseded, and its merged duplicates."""
    derived: list[str]
    kept_sources: list[str]
    """What a match was derived from, and stays."""
    actions: list[str]
    """Tool calls."""
    titles: list[str]
    """The sessions that lose their titles."""

    @property
    def ids(self) -> list[str]:
        """The memories that are covered."""
        return [*self.matches, *self.sources, *self.versions, *self.derived]

    def __bool__(self) -> bool:
        return bool(self.ids or self.actions or self.titles)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def check_within(self, expected: Iterable[str] | None) -> None:
        """What someone agreed to from a dry run must not have grown since."""
        if expected is not None and (new := set(self.ids) - set(expected)):
            raise ConflictError(
                f"nothing was changed, because {len(new):,} more memories are covered than were "
                f"listed, such as {min(new)}; list them again"
            )


def checked_scope(
    session_id: str | None, project: str | None, before: TimeLike | None, now: datetime
) -> Scope:
    """Days, and times such as `last week`, are read in the zone of `now`."""

    def named(name: str, value: str | None) -> tuple[str, ...]:
        # An unset shell variable must not widen what is erased.
        if value is not None and not checked_text(name, value).strip():
            raise InputError(f"{name} is empty")
        return () if value is None else (checked_text(name, value),)

    until = None if before is None else span_of(before, now, "before")[0]
    return Scope(named("session_id", session_id), named("project", project), until)


class Subject:
    """A text is about it if it has all of its words, in any order, case, accent or inflection."""

    def __init__(self, about: str) -> None:
        words = _POSSESSIVE.sub("", checked_text("about", about)).split()
        if len(words) > 1 and words[0].lower() in _LEADING:
            del words[0]
        # "Will" and "IT" are names, so only a stop word in small letters is left out.
        telling = [word for word in words if word not in STOP_WORDS] or words
        self._terms = set(spell(" ".join(telling)).split())
        self._literal = fold(about.strip()) if len(about.strip()) >= _DISTINCTIVE else None
        if not self._terms:
            raise InputError(f"about needs a word to look for, not {about!r:.80}")

    def is_in(self, text: str) -> bool:
        if self._literal and self._literal in fold(text):
            return True
        return self._terms.issubset(spell(text).split())


class Finder:
    """Finds the memories about a subject. Each call reads only what was written since the last.

    So the long search holds no lock, and a transaction can still catch up with it.
    """

    def __init__(self, user: str, subject: Subject, scope: Scope, *, history: bool) -> None:
        self._user, self._subject, self._scope, self._history = user, subject, scope, history
        self._found: dict[str, None] = {}
        self._seen = self._purges = 0
        self.calls: list[StoredCall] = []
        """The tool calls about it, which are looked for along with the history."""

    def __call__(self, connection: Connection) -> list[str]:
        revision = changes.revision(connection, self._user)
        if revision.purges != self._purges:
            self._found, self.calls, self._seen = {}, [], 0
        for each in erasure.wordings(
            connection, self._user, self._scope, history=self._history, since=self._seen
        ):
            if each.id not in self._found and self._subject.is_in(_text_of(each)):
                self._found[each.id] = None
        if self._history:
            for call in erasure.calls(connection, self._user, self._scope, since=self._seen):
                # The arguments are JSON, where a line break would join the next word as an "n".
                if self._subject.is_in(f"{call.text} {_ESCAPE.sub(' ', call.text)}"):
                    self.calls.append(call)
        self._seen, self._purges = revision
        return list(self._found)


@progress("Looking through the memories")
def forget_about(
    store: "Store", about: str, scope: Scope, dry_run: bool, expected: Iterable[str] | None
) -> Selection:
    user = store.settings.user
    with store.db.reading() as connection:
        find = Finder(user, Subject(about), erasure.widened(connection, user, scope), history=False)
        matches = find(connection)
        if dry_run or not matches:
            return to_forget(connection, user, matches)
    with store.transaction("forget") as writer:
        selection = to_forget(writer.connection, user, find(writer.connection))
        selection.check_within(expected)
        # Sources go first: a summary that goes with one of them gives the others back.
        copies = set(erasure.derived(writer.connection, user, selection.ids, history=False))
        for id in sorted(selection.ids, key=copies.__contains__):
            writer.forget(id)
    return selection


def to_forget(
    connection: Connection, user: str, matches: list[str], *, by_subject: bool = True
) -> Selection:
    def in_use(ids: list[str]) -> list[str]:
        found = memories.by_ids(connection, user, ids)
        return [id for id in ids if found[id].status != "forgotten"]

    originals = _originals(connection, user, matches, history=False)
    sources = in_use(_source_turns(connection, user, originals)) if by_subject else []
    derived = in_use(erasure.derived(connection, user, [*matches, *sources], history=False))
    parts = _disjoint(matches, sources, [], derived, _sources(connection, user, originals))
    return Selection(*parts, actions=[], titles=[])


def to_purge(
    connection: Connection,
    user: str,
    matches: list[str],
    calls: list[StoredCall],
    subject: Subject | None,
    scope: Scope,
) -> Selection:
    originals = _originals(connection, user, matches, history=True)
    sources = _source_turns(connection, user, originals) if subject else []
    duplicates = _later_duplicates(connection, user, originals)
    past = duplicates + erasure.predecessors(connection, user, originals + duplicates)
    calls = calls + erasure.calls_among(connection, user, [*matches, *sources, *past])
    derived = list(memories.by_ids(connection, user, {each.result_id or "" for each in calls}))
    derived += actions.quoting(connection, user, {each.session_id for each in calls})
    derived += _unlinked_handoffs(connection, user, matches)
    derived += erasure.derived(connection, user, matches + sources + past + derived, history=True)
    parts = _disjoint(matches, sources, past, derived, _sources(connection, user, originals))
    erased = [id for part in parts[:4] for id in part]
    return Selection(
        *parts,
        actions=list(dict.fromkeys(each.id for each in calls)),
        titles=_titles(connection, user, erased, subject, scope),
    )


def _originals(connection: Connection, user: str, ids: list[str], *, history: bool) -> list[str]:
    """Those not derived from another of them.

    A summary that matches because one of its sources does must not take the others with it.
    """
    copies = set(erasure.derived(connection, user, ids, history=history))
    return [id for id in ids if id not in copies] or ids


def _sources(connection: Connection, user: str, ids: Iterable[str]) -> list[str]:
    return [source for _, source in erasure.linked(connection, user, ids, DERIVED_FROM)]


def _source_turns(connection: Connection, user: str, ids: list[str]) -> list[str]:
    """A handoff or a digest draws on many subjects, so its sources are not taken for this one."""
    links = erasure.linked(connection, user, ids, DERIVED_FROM)
    ends = memories.by_ids(connection, user, {id for link in links for id in link})
    return [to for id, to in links if ends[id].type not in RECORDS and is_turn(ends[to])]


def _later_duplicates(connection: Connection, user: str, ids: list[str]) -> list[str]:
    found: dict[str, None] = {}
    while successors := erasure.linked(connection, user, ids, SUPERSEDED_BY):
        repeats = set(erasure.linked(connection, user, (to for _, to in successors), REPEATS))
        ids = [to for id, to in successors if (to, id) in repeats and to not in found]
        found |= dict.fromkeys(ids)
    return list(found)


def _unlinked_handoffs(connection: Connection, user: str, ids: list[str]) -> list[str]:
    """The first release copied a checkpoint's lines into the handoff, and made no link."""

    def lines(id: str) -> set[str]:
        history = versions.history(connection, user, id)
        return {line for version, _ in history for line in _values(version.metadata)}

    pairs = erasure.checkpoints_with_handoffs(connection, user, ids)
    return [handoff for checkpoint, handoff in pairs if lines(checkpoint) & lines(handoff)]


def _titles(
    connection: Connection, user: str, erased: list[str], subject: Subject | None, scope: Scope
) -> list[str]:
    """Hosts make a title from the turns, and do not say from which. So words have to tell."""
    titles, losing = erasure.titles(connection, user), []
    for session, ids in erasure.sessions_of(connection, user, erased if titles else []).items():
        if session not in titles:
            continue
        words = set(spell(titles[session]).split()) - set(spell(" ".join(STOP_WORDS)).split())
        texts = (each.content for id in ids for each, _ in versions.history(connection, user, id))
        emptied = len(ids) == erasure.session_size(connection, user, session)
        if emptied or any(not words.isdisjoint(spell(text).split()) for text in texts):
            losing.append(session)
    if subject:
        inside = erasure.sessions_in(connection, user, scope)
        losing += [id for id in inside if subject.is_in(titles.get(id, ""))]
    return list(dict.fromkeys(losing))


def _disjoint(*parts: list[str]) -> tuple[list[str], list[str], list[str], list[str], list[str]]:
    """Each id stays only in the first part that has it."""
    seen: set[str] = set()
    kept = []
    for part in parts:
        kept.append([id for id in dict.fromkeys(part) if id not in seen])
        seen.update(part)
    return kept[0], kept[1], kept[2], kept[3], kept[4]


def _text_of(version: Wording) -> str:
    """Of a source only the file's name counts, as its folders often bear their owner's."""
    parts = [version.content, version.key, version.speaker]
    if version.source:
        parts.append(PurePath(version.source).name)
    for column in (version.tags, version.metadata):
        if len(column) > len("[]"):
            parts += _values(json.loads(column))
    return "\n".join(filter(None, parts))


def _values(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _values(each)
    elif data is not None and not isinstance(data, bool):
        yield str(data)
