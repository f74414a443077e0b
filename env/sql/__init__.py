"""All the SQL. Outside this package a connection is only a handle to pass back in.

`database` says what an engine must offer, and `sqlite` and `postgres` are the two. Most modules
hold queries by subject, written once for both: `dialect` says how. What differs is the keyword
index (`keywords`, `postings`), the vectors (`outbox`, `vectors`) and `administration`.
"""
