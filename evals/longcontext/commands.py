"""The long-context evals on the command line: one function each, then what they share."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path

from rlm_memory import Budget
from rlm_memory.errors import InputError
from rlm_memory.evals.commands import EvalParser
from rlm_memory.evals.longcontext.report import tables
from rlm_memory.evals.longcontext.run import EvalRun, RunOptions, method_names
from rlm_memory.evals.longcontext.runner import INTERRUPTED
from rlm_memory.evals.tasks import counting, documents, own
from rlm_memory.evals.tasks import oolong as oolong_files
from rlm_memory.evals.tasks.conversations import (
    beam_item,
    conversation_cases,
    load_locomo,
    locomo_item,
    longmemeval_cases,
    read_beam,
)
from rlm_memory.evals.tasks.needles import needle_task
from rlm_memory.evals.tasks.rows import UNTRIED, fingerprint
from rlm_memory.evals.tasks.task import Case, Task, parse_lengths
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from
from rlm_memory.progress import progress

# The share of a list that a sub-model must read. Its texts are about half of it, beside the users
# and dates, and the average counting question is about half of the rows.
_TO_PAIR, _TO_COUNT = 0.5, 0.25
_CONTAINS = "the reply contains the answer"
# These may hold a key, so run.json has them only among the settings, where keys are removed.
_UNRECORDED = ("set", "model", "sub_model", "api_base", "judge", "judge_api_base", "home", "user")


def needle(parser: EvalParser) -> int:
    """Find one access code in a generated haystack of any length, such as 10M tokens."""
    _add_length_options(parser, "8K,32K,128K")
    args = _parse(parser)
    task = needle_task(args.lengths or args.default_lengths, args.samples, 1, args.seed)
    return _run_task("needle", task, args)


def needles(parser: EvalParser) -> int:
    """Find several access codes in a generated haystack of any length, such as 10M tokens."""
    parser.add_argument("--needles", type=_count, default=8, metavar="N", help="(default: 8)")
    _add_length_options(parser, "8K,32K,128K")
    args = _parse(parser)
    task = needle_task(args.lengths or args.default_lengths, args.samples, args.needles, args.seed)
    return _run_task("needles", task, args)


def oolong(parser: EvalParser) -> int:
    """Count and compare hidden labels over a long list, as in OOLONG.

    PATH is any labelled file, from which questions are generated, or the published oolong-synth or
    oolong-real. The reader of the published files has never been run on them.
    """
    parser.add_argument("--dataset", metavar="NAME", help="in oolong-synth, such as trec_coarse")
    _add_length_options(parser, "8K,32K,128K")
    _add_label_options(parser)
    args = _parse(parser, "a file, or a folder of them")
    if oolong_files.is_published(args.path):
        cases = partial(oolong_files.cases, args.path, args.dataset, args.lengths)
        task = Task(
            cases,
            counting.AGGREGATION_SCORING,
            _source(args),
            notes=(UNTRIED,),
            share_to_read=_TO_COUNT,
        )
    else:
        task = _generated(args, counting.aggregation_cases, counting.AGGREGATION_SCORING, _TO_COUNT)
    return _run_task("oolong", task, args)


def oolong_pairs(parser: EvalParser) -> int:
    """List every pair of users whose hidden labels meet a condition, as in OOLONG-Pairs.

    PATH is any labelled file, from which questions are generated. With --contexts it is a published
    file, such as oolong-pairs-32768.json, whose reader has never been run on one.
    """
    add = parser.add_argument
    add("--contexts", type=Path, metavar="PATH", help="oolong-synth's validation split")
    _add_length_options(parser, "8K,32K")
    _add_label_options(parser)
    args = _parse(parser, "a labelled file, or the published questions")
    if args.contexts:
        length, *more = args.lengths or [None]
        if more:
            raise InputError("a published file has one length, so --lengths takes only one")
        source = _source(args) | {"contexts": fingerprint(args.contexts)}
        cases = partial(oolong_files.pair_cases, args.path, args.contexts, length)
        task = Task(cases, counting.PAIR_SCORING, source, notes=(UNTRIED,), share_to_read=_TO_PAIR)
    elif args.path.name.startswith("oolong-pairs-"):
        raise InputError(f"{args.path} holds no contexts: name oolong-synth with --contexts")
    else:
        task = _generated(args, counting.pair_cases, counting.PAIR_SCORING, _TO_PAIR)
    return _run_task("oolong-pairs", task, args)


def locomo_qa(parser: EvalParser) -> int:
    """Answer LoCoMo's questions about long conversations. (`eval locomo` scores search alone.)"""
    args = _parse(parser, "locomo10.json", judge=True)
    source, notes = _source(args), ("The adversarial fifth category is left out.",)
    cases = partial(conversation_cases, load_locomo(args.path), locomo_item)
    task = Task(cases, "LoCoMo's F1 over stemmed words", source, notes=notes)
    return _run_task("locomo-qa", task, args)


def beam_qa(parser: EvalParser) -> int:
    """Answer BEAM's questions about long conversations. (`eval beam` scores search alone.)"""
    args = _parse(parser, "a folder such as chats/100K", judge=True)
    notes = (
        "A criterion that a judge finds half met earns 0.5. BEAM's earlier scorer cut that to 0, "
        "so scores published with it are lower for the same replies.",
    )
    scoring = "the share of the rubric's words in the reply"
    task = Task(
        lambda: conversation_cases(read_beam(args.path), beam_item),
        scoring,
        _source(args),
        needs_judge=True,
        notes=notes if args.judge else (),
    )
    return _run_task("beam-qa", task, args)


def longmemeval(parser: EvalParser) -> int:
    """Answer LongMemEval's questions about a user's chat history.

    The reader follows the published description, and has never been run on the official files.
    """
    args = _parse(parser, "such as longmemeval_s.json", judge=True)
    cases = partial(longmemeval_cases, args.path)
    task = Task(cases, _CONTAINS, _source(args), needs_judge=True, notes=(UNTRIED,))
    return _run_task("longmemeval", task, args)


def longbench(parser: EvalParser) -> int:
    """Multiple choice over long texts, in the format of LongBench v2. A category is a domain.

    The reader follows the published description, and has never been run on the official file.
    """
    args = _parse(parser, "data.json")
    cases = partial(documents.longbench_cases, args.path)
    task = Task(cases, "the right letter", _source(args), notes=(UNTRIED,))
    return _run_task("longbench", task, args)


def browsecomp(parser: EvalParser) -> int:
    """Answer questions from a corpus of documents, as in BrowseComp-Plus.

    The reader follows the published description, and has never been run on the official files.
    """
    add = parser.add_argument
    add("--corpus", type=Path, metavar="PATH", help="rows of docid and text, or a folder of texts")
    add("--documents", type=_count, default=1000, metavar="N", help="a question (default: 1000)")
    args = _parse(parser, "the decrypted questions", judge=True)
    corpus = args.corpus and fingerprint(args.corpus)
    source = _source(args) | {"corpus": corpus, "documents": args.documents}
    cases = partial(documents.browsecomp_cases, args.path, args.corpus, args.documents, args.seed)
    task = Task(cases, _CONTAINS, source, needs_judge=True, notes=(UNTRIED,))
    return _run_task("browsecomp", task, args)


def jsonl(parser: EvalParser) -> int:
    """Your own questions, one JSON object a line.

        {"question": "Who signed the lease?", "answer": "Ada", "context_file": "lease.txt"}

    `context` is text, a list of texts or a list of chat messages, and `context_file` a file or
    folder. `answer` may be a list of right answers. `id`, `category` and `metric` are optional.
    """
    add = parser.add_argument
    add("--context", type=Path, metavar="PATH", help="for the questions that have none")
    add("--metric", choices=own.METRICS, default="contains", help="(default: contains)")
    args = _parse(parser, "JSON Lines, or JSON, CSV or Parquet", judge=True)
    source = {"sha256": own.fingerprints(args.path, args.context), "metric": args.metric}
    cases = partial(own.cases, args.path, args.context, args.metric)
    scoring = f"{args.metric}, or the metric that a question names"
    return _run_task("jsonl", Task(cases, scoring, source), args)


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 1_000_000):
        raise ArgumentTypeError(f"{text!r:.40} is not a whole number from 1 to 1,000,000")
    return int(text)


def _parse(parser: EvalParser, path_help: str | None = None, *, judge: bool = False) -> Namespace:
    """Adds the options that every run has."""
    if path_help:
        parser.add_argument("path", type=Path, metavar="PATH", help=path_help)
    add = parser.add_argument_group("what to run").add_argument
    add("--model", help="a litellm name or cmd:COMMAND (default: the configured one)")
    add("--sub-model", metavar="MODEL", help="for sub-calls and summaries")
    add("--api-base", metavar="URL", help="the models' server")
    add(
        "--methods",
        metavar="A,B",
        help="direct, retrieval, compaction, repl, rlm-N (default: all of these); rlms, which has "
        "no sandbox; or your own MODULE:FUNCTION",
    )
    add("--rlms-python", type=Path, metavar="PATH", help="a Python that has rlms, if not this one")
    add("--top-k", type=_count, default=20, metavar="N", help="passages to retrieve (default: 20)")
    add("--limit", type=_count, metavar="N", help="ask a seeded sample of N questions")
    add("--category", action="append", default=[], metavar="NAME", help="only these questions")
    add("--seed", type=int, default=0, help="(default: 0)")
    parser.set_defaults(judge=None, judge_api_base=None)
    if judge:
        add("--judge", metavar="MODEL", help="have this model mark the replies")
        add("--judge-api-base", metavar="URL", help="its server, or `none`, if not the models'")
    add = parser.add_argument_group("the run, which the same command resumes").add_argument
    add("--max-cost", type=float, metavar="DOLLARS", help="for the whole run")
    add("--max-tokens", type=int, metavar="N", help="(default: three times the high estimate)")
    add("--max-calls", type=int, metavar="N", help="for the whole run")
    add("--max-seconds", type=float, metavar="N", help="for this invocation")
    add("--jobs", type=_count, default=4, metavar="N", help="answers at once (default: 4)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: in the home)")
    add("--estimate", action="store_true", help="print the estimate, and call no model")
    add("-y", "--yes", action="store_true", help="do not ask before spending")
    return parser.parse()


def _add_length_options(parser: ArgumentParser, default: str) -> None:
    """`lengths` is None if it was not given, and `default_lengths` then applies."""
    add = parser.add_argument
    add("--lengths", type=parse_lengths, metavar="A,B", help=f"in tokens (default: {default})")
    add("--samples", type=_count, default=10, metavar="N", help="at each length (default: 10)")
    parser.set_defaults(default_lengths=parse_lengths(default))


def _add_label_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--label-names", metavar="A,B", help="the names of the labels 0, 1 and so on")
    add("--text-column", metavar="NAME", help="in a table, if it is not `text`")
    add("--label-column", metavar="NAME", help="in a table, if it is not `label`")


def _generated(
    args: Namespace, make: Callable[..., Iterator[Case]], scoring: str, share: float
) -> Task:
    """A task that `make` generates from a labelled file."""
    names = [name.strip() for name in args.label_names.split(",")] if args.label_names else []
    columns = (args.text_column, args.label_column)
    source = {"generator": 1, "sha256": fingerprint(args.path), "names": names, "columns": columns}
    texts = counting.LabelledTexts(oolong_files.load_labelled(args.path, names, *columns))
    lengths = args.lengths or args.default_lengths
    notes = ["Generated by OOLONG's recipe, so these are not the published questions."]
    if texts.is_numbered:
        notes.append("The labels are numbers, so models see examples. --label-names is better.")
    if texts.tokens < max(lengths):
        notes.append(
            f"The file fills only {texts.tokens:,} tokens, so texts repeat, and `llm_map` pays for "
            "each only once."
        )
    cases = partial(make, texts, lengths, args.samples, args.seed)
    return Task(cases, scoring, source, notes=tuple(notes), share_to_read=share)


def _source(args: Namespace) -> dict[str, str]:
    return {"sha256": fingerprint(args.path)}


def _run_task(name: str, task: Task, args: Namespace) -> int:
    settings = settings_from(
        args, model=args.model, sub_model=args.sub_model, api_base=args.api_base
    )
    options = RunOptions(
        name,
        method_names(args.methods, settings.budget.max_depth),
        args.seed,
        args.limit,
        tuple(args.category),
        args.top_k,
        args.judge,
        args.judge_api_base,
        args.jobs,
        Budget(args.max_calls, args.max_tokens, args.max_cost, args.max_seconds),
        args.out,
        args.rlms_python,
        arguments={key: value for key, value in vars(args).items() if key not in _UNRECORDED},
    )
    # A user's own method may print, and standard output is the report's.
    with redirect_stdout(sys.stderr), progress("reading the questions"):
        run = EvalRun(task, options, settings)
    if args.estimate:
        emit(args, {"questions": len(run.questions), **run.estimate.to_dict()}, _preview(run))
        return 0
    if run.estimate.answers:
        print(_preview(run) + "\n", file=sys.stderr)
        if not (args.yes or _agreed()):
            return 1
    with redirect_stdout(sys.stderr), progress(name) as bar:
        report = run.execute(bar)
    where = f"The report is {run.folder.path / 'report.html'}"
    emit(args, asdict(report) | {"ok": report.complete}, f"{tables(report)}\n\n{where}")
    if not report.complete:
        causes = "".join(f"\n  {error}" for error in report.errors)
        why = f": {report.halted}" if report.halted else ""
        print(f"rlm-memory: the run is unfinished{why}. Rerun to resume.{causes}", file=sys.stderr)
    return 130 if report.halted == INTERRUPTED else int(not report.complete)


def _preview(run: EvalRun) -> str:
    room = run.allowance
    forms = {
        "{:,} calls": room.max_calls,
        "{:,} tokens": room.max_tokens,
        "${:,.2f}": room.max_cost,
        "{:,g} seconds": room.max_seconds,
    }
    limits = " or ".join(form.format(value) for form, value in forms.items() if value is not None)
    stops = f"The run stops at {limits}. Its folder is {run.folder.path}"
    return "\n\n".join([run.estimate.text(), *run.notes, stops])


def _agreed() -> bool:
    """A script cannot be asked, and has the budget to protect it."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return True
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
