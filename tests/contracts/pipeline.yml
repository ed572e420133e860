# The scratch pipeline of the contract tests. Paste this into its steps, and give it one agent with a shell.
# Turn off its builds of pushes and of pull requests, so that the tests' builds are its only ones.
steps:
  - key: passes
    label: ":test_tube: Passes"
    command: echo "The word is $${CONTRACT_WORD:-unset}"; sleep $${CONTRACT_SECONDS:-0}

  - key: fails
    label: Fails
    command: exit 3

  - key: exits-125
    label: Exits with 125
    command: echo "Last words"; exit 125

  - key: tolerated
    label: Fails softly
    command: exit 1
    soft_fail: true

  - key: shards
    label: Shard %N
    command: exit 0
    parallelism: 3

  - key: repeatable
    label: May be retried after a pass
    command: exit 0
    retry: { manual: { permit_on_passed: true } }

  - key: block-held
    block: Run held
    depends_on: []

  - key: held
    label: Held by a block step
    command: exit 0
    depends_on: block-held

  - key: run-more-jobs
    input: Run more jobs
    depends_on: []
    fields:
      - { key: more-jobs, text: Step keys }

  - key: upload-more-jobs
    label: Held by an input step
    command: exit 0
    depends_on: run-more-jobs
