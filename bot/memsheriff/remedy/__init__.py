"""From a confirmed culprit to a draft pull request."""
