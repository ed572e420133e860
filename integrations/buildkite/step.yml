# For a pipeline whose agents have memsheriff and the project's Python environment. It needs no GPU.
steps:
  - label: GPU memory
    key: memory-check
    if: build.pull_request.id != null
    command: |
      git fetch --quiet origin "refs/heads/$$BUILDKITE_PULL_REQUEST_BASE_BRANCH"
      base=$$(git merge-base FETCH_HEAD HEAD)
      report=$$(memsheriff check --base "$$base" --fail-over 5% --markdown --card L4 -- python train.py) && status=0 || status=$$?
      [ "$$status" = 0 ] && style=success || style=error
      printf '%s\n' "$${report:-The memory check could not run. Its log has the reason.}" | buildkite-agent annotate --context memory-check --style "$$style"
      exit "$$status"
