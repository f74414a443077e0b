"""The plumbing checks, and the scripted model that they need in place of a key."""
