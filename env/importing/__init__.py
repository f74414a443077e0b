"""Brings histories into a store. docs/import.md describes the formats and the rules.

`run` takes each file through `sources` (finding and opening), `detection` (which format), a reader
in `formats` (records) and `storing` (checking and writing).
"""
