"""Runs the search: asks `memsheriff_bisect` which commit to try, and has a runner try it."""
