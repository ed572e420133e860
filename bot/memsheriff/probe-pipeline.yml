# The steps of the Buildkite pipeline in which memsheriff runs probes. Give the pipeline the watched
# repository, turn its GitHub triggers off, and name it in [[project.probe]]. Set the queue below, and add
# whatever gives the job the project's Python, such as the docker plugin.
steps:
  - label: "memsheriff probe"
    key: probe
    agents:
      queue: default
    timeout_in_minutes: 60
    soft_fail: true # running out of memory is a result
    # The probes' code and arguments come in the build's meta-data, so the agent needs no way to the service.
    command: |
      parts=$$(buildkite-agent meta-data get memsheriff-parts)
      for ((part = 0; part < parts; part++)); do
        buildkite-agent meta-data get "memsheriff-part-$$part"
      done | base64 --decode > .memsheriff-probe.pyz
      mapfile -t arguments < <(buildkite-agent meta-data get memsheriff-arguments)
      "$${arguments[@]}"
