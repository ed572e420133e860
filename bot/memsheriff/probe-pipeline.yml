# The steps of the Buildkite pipeline in which memsheriff runs probes. Give the pipeline the watched
# repository, turn its GitHub triggers off, and name it in [[project.probe]]. Set the queue below, and add
# whatever gives the job the project's Python: docs/setup.md has the lines for Kubernetes and for Docker.
steps:
  - label: "memsheriff probe"
    key: probe
    agents:
      queue: default
    timeout_in_minutes: 60
    soft_fail: true # running out of memory is a result
    # The probes' code and arguments come with the build, so the job needs no way to the service. They are
    # in its variables and in its meta-data, since a container may get only one of the two.
    command: |
      set -ef
      get() {
        eval 'value=$$'"MEMSHERIFF_PROBE_$$1"
        if [ -n "$$value" ]; then
          printf %s "$$value"
        elif ! buildkite-agent meta-data get "memsheriff-$$2"; then
          echo "memsheriff: the job got the probe neither in its variables nor from buildkite-agent" >&2
          exit 2
        fi
      }
      arguments=$$(get ARGUMENTS arguments)
      parts=$$(get PARTS parts)
      part=0
      while [ "$$part" -lt "$$parts" ]; do
        get "PART_$$part" "part-$$part"
        part=$$((part + 1))
      done > .memsheriff-probe.txt
      base64 -d < .memsheriff-probe.txt > .memsheriff-probe.pyz
      # An agent cannot clean away the folders that a container's root leaves in its checkout.
      export PYTHONDONTWRITEBYTECODE=1
      # One argument to a line.
      IFS='
      '
      exec $$arguments
