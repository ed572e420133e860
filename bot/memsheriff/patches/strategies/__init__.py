"""The ways to fix a memory failure. A new one is a file here, and its function in `FORWARD_FIXES`."""

from memsheriff.patches.strategies import cap_default, fit_test, full_revert, partial_revert, shrink_buffer

# In the order in which they get their runs.
FORWARD_FIXES = (
    cap_default.cap_default,
    partial_revert.partial_revert,
    shrink_buffer.shrink_buffer,
    fit_test.fit_test,
)
STRATEGIES = (*FORWARD_FIXES, full_revert.full_revert)
