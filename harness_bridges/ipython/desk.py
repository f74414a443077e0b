"""The REPL and the model that a notebook's magics are using."""

from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.assembly.recipe import opened
from rlm_memory.harness_bridges.cli.repl_options import recipe_from
from rlm_memory.harness_bridges.cli.scope import settings_from
from rlm_memory.harness_bridges.ipython.options import parse, scope
from rlm_memory.memory_repl import Repl
from rlm_memory.memory_store import MemoryStore
from rlm_memory.rlm import RLM


class Desk:
    """`variables` is the notebook's namespace. What the notebook made, it closes itself."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.rlm = RLM()
        self._variables = variables
        self._owned = ExitStack()
        self._repl: Repl | None = None
        self._args = parse("")
        self._made_from: object = None

    def repl(self, args: Namespace | None = None, *, fresh: bool = False) -> Repl:
        """The REPL in use. It is replaced when the options, or the objects they name, change."""
        wanted = args if args and (fresh or args.objects or scope(args)) else self._args
        objects = self._objects(wanted)
        made_from = (scope(wanted), objects)
        if fresh or self._repl is None or made_from != self._made_from:
            with ExitStack() as stack:
                repl = self._open(wanted, objects, stack)
                self.close()
                self._owned = stack.pop_all()
            self._repl, self._args, self._made_from = repl, wanted, made_from
            self.rlm = objects.get(RLM) or RLM(wanted.model)
        return self._repl

    def close(self) -> None:
        self._repl = None
        self._owned.close()

    def _objects(self, args: Namespace) -> dict[type, Any]:
        found: dict[type, Any] = {}
        for name in args.objects:
            value = self._variables.get(name)
            kind = next(
                (each for each in (MemoryStore, Repl, RLM) if isinstance(value, each)), None
            )
            if kind is None:
                raise InputError(f"no variable {name!r} holds a MemoryStore, a Repl or an RLM")
            found[kind] = value
        chosen = scope(args).keys() - {"context", "read_only", "model"}
        if (Repl in found and scope(args).keys() - {"model"}) or (MemoryStore in found and chosen):
            raise InputError("give those options to the store or the Repl where you make it")
        usual = self._variables.get("store")
        if not (chosen or Repl in found) and isinstance(usual, MemoryStore):
            found.setdefault(MemoryStore, usual)
        return found

    def _open(self, args: Namespace, objects: dict[type, Any], stack: ExitStack) -> Repl:
        repl: Repl | None = objects.get(Repl)
        if repl is not None:
            return repl
        if MemoryStore in objects:
            context = args.context and Path(args.context)
            made = Repl(objects[MemoryStore], context, args.model, read_only=args.read_only)
            return stack.enter_context(made)
        settings = settings_from(args, model=args.model)
        return stack.enter_context(opened(settings, recipe_from(args)))[1]
