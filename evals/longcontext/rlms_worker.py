"""Puts one question to the `rlms` package: reads job.json, and writes outcome.json.

It runs as a script, perhaps under another environment's Python, so it imports nothing of ours.
"""

import json
import os
import signal
import threading
import time
from importlib import import_module
from pathlib import Path


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    folder = Path.cwd()
    job = json.loads((folder / "job.json").read_bytes())
    import_module("rlm.clients.openai")  # Otherwise its first call would be timed with this import.
    # The servers retry and keep the clock, so the client does neither.
    root, sub = (
        {"model_name": name, "base_url": url, "api_key": "none", "max_retries": 0, "timeout": None}
        for name, url in zip(("root", "sub"), job["servers"], strict=True)
    )
    engine = import_module("rlm").RLM(
        backend="openai",
        backend_kwargs=root,
        other_backends=["openai"],
        other_backend_kwargs=[sub],
        max_depth=job["max_depth"],
        max_iterations=job["max_iterations"],
    )
    started = time.monotonic()
    reply = engine.completion(job["context"], root_prompt=job["question"]).response
    outcome = {"reply": reply, "seconds": time.monotonic() - started}
    (folder / "outcome.json").write_text(json.dumps(outcome), "utf-8")
    os._exit(0)  # The model's code may have left threads running.


def _end_with_parent() -> None:
    """The parent holds standard input open, so its end means that the parent has died."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
