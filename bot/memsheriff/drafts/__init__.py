"""From a culprit to its draft pull request: policy, validation, opening it and following it."""
