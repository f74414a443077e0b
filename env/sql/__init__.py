"""All the SQL. Outside this package a connection is only a handle to pass back in.

Four things belong to SQLite as a whole, and another database would replace them: the connection
and its transactions (`database`, `migrate`), the keyword index (`keywords`), the way to the vector
index (`outbox`), and `administration`. The other modules hold the queries, by subject.
"""
