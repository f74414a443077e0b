"""Files as people have them, read on the host into text and tables for `context`."""
