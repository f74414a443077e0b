"""A server in place of a local store: its client, and a bridge and a toolbox over that."""
