"""Whose run it is. The application says so, and nothing that the model writes is ever read."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import ensure_config
from langgraph.runtime import Runtime, get_runtime

from rlm_memory.errors import InputError, PermissionDeniedError
from rlm_memory.harness_bridges.tools.toolbox import store_for

if TYPE_CHECKING:
    from rlm_memory import MemoryStore

UserOfRun = Callable[[Runtime[Any]], Any]
"""Gives a user's name or id, or what `MemoryStore.for_user` returns."""

_EXAMPLE = "user=lambda runtime: runtime.context.user_id"
# By store, since an application may build a new agent over the same one for each request.
_first_seen: "WeakKeyDictionary[MemoryStore, str]" = WeakKeyDictionary()


class RunUsers:
    def __init__(
        self,
        store: "MemoryStore",
        user: UserOfRun | None,
        shared: Iterable[str] = (),
        writable: Iterable[str] = (),
    ) -> None:
        if not (user is None or callable(user)):
            raise InputError(f"user must be a function of the run, as in {_EXAMPLE}")
        self.per_run, self._user = user is not None, user
        self.store = store
        """With no run in view. It decides which tools are offered."""
        if shared or writable:
            name, zone = store.settings.user, str(store.settings.zone)
            self.store = store.for_user(name, shared=shared, writable=writable, timezone=zone)
        self._given = store

    def current(self, state: Mapping[str, Any] | None = None) -> "MemoryStore":
        """The memories of the run that is in progress."""
        runtime = _runtime()
        if self._user is None:
            self._refuse_second(_carried_id(runtime, state or {}))
            return self.store
        try:
            user = self._user(runtime)
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(
                f"`user=` found no user in this run ({error!r}). Pass one, as in `invoke(..., "
                "context=...)`; outside a run, use `store.for_user(name)`"
            ) from error
        return store_for(self.store, user)

    def _refuse_second(self, id: str | None) -> None:
        if id is not None and _first_seen.setdefault(self._given, id) != id:
            raise PermissionDeniedError(
                f"this run is for the user_id {id!r:.80}, but another user has used the same "
                f"memories. To give each their own, pass `{_EXAMPLE}` to MemoryMiddleware, "
                "memory_tools and LangGraphStore"
            )


def thread_id() -> str | None:
    """Of the graph that is running."""
    id = ensure_config().get("configurable", {}).get("thread_id")
    return None if id is None else str(id)


def _runtime() -> Runtime[Any]:
    try:
        return get_runtime() or Runtime()
    except (RuntimeError, KeyError):  # No graph is running.
        return Runtime()


def _carried_id(runtime: Runtime[Any], state: Mapping[str, Any]) -> str | None:
    """From the places where applications and LangGraph's own server put it."""
    config, context = ensure_config(), runtime.context
    found = (
        context.get("user_id") if isinstance(context, Mapping) else getattr(context, "user_id", ""),
        config.get("configurable", {}).get("user_id"),
        config.get("metadata", {}).get("user_id"),
        state.get("user_id"),
        config.get("configurable", {}).get("langgraph_auth_user_id"),
    )
    return next((str(each) for each in found if each not in (None, "")), None)
