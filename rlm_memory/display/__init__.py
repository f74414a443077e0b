"""HTML views for notebooks and for exported pages.

Every view is built with `markup.tag`, which escapes all text, and none holds a script or loads
anything from elsewhere. Views are drawn from data: markup made inside the jail is never shown.
"""
