"""Search by keyword and by meaning, and the signals that rank what they find.

`engine` runs a search: `query`, then `candidates` (from `bm25` and `semantic`), then `ranking` by
`signals`. `indexing` keeps the vectors up to date, through `embedders` and `flushing`.
"""
