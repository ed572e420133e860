"""Checks the set-up, for `memsheriff doctor` and the set-up page. No check changes anything outside."""
