"""What a reader is shown of the memory, within a budget. None of it needs a model.

`results` turns a search's hits into a page, and `outline` a subject's history. Both cut long texts
with `excerpts`, fold repeats with `duplicates`, and print with `listing`, which the REPL's worker
also uses for `grep`.
"""
