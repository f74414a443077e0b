"""Sends batches through the `rlms` package: a JSON line of prompts in, and one of replies out.

It runs as a script, perhaps under another environment's Python, so it imports nothing of ours.
"""

import json
import sys


def main(api_base: str, concurrency: str) -> None:
    from rlm.clients.openai import OpenAIClient
    from rlm.core.lm_handler import LMHandler
    from rlm.environments.local_repl import LocalREPL

    client = OpenAIClient(api_key="unused", model_name="scripted", base_url=api_base)
    with (
        LMHandler(client, batch_max_concurrent=int(concurrency)) as handler,
        LocalREPL(lm_handler_address=handler.address) as repl,
    ):
        for line in sys.stdin:
            result = repl.execute_code(f"replies = llm_query_batched({json.loads(line)})")
            print(json.dumps(result.locals["replies"]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
