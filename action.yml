name: memsheriff check
description: Measures GPU memory on a pull request and on its base, without a GPU, and names the lines that grew.
branding:
  icon: cpu
  color: orange

inputs:
  run:
    description: What to measure. A command such as `python train.py` if `card` is given, and else a bash script.
    required: true
  card:
    description: The card to simulate for `run`, such as L4 or 4090:24GiB.
    default: ""
  set-up:
    description: A bash script to run once beforehand, in your checkout and with `memsheriff` at hand.
    default: ""
  fail-over:
    description: The job fails if memory got worse by more than this size or percentage, or was not measured.
    default: 5%
  base:
    description: The commit to compare with. In a pull request's merge commit, the first parent is its base.
    default: HEAD^1
  options:
    description: Further options of `memsheriff check`, such as `--removed test_old`.
    default: ""
  comment:
    description: Whether to keep a comment on the pull request, which needs `pull-requests` to be `write`.
    default: "true"
  name:
    description: Tells this check's comment and cache from those of others on the same pull request.
    default: memory
  token:
    description: The token that comments, which is the job's or an App's. The measured code does not get it.
    default: ${{ github.token }}

outputs:
  report:
    description: The path of the report, in Markdown.
    value: ${{ runner.temp }}/memsheriff-report.md

runs:
  using: composite
  steps:
    - name: Find a Python for memsheriff
      id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        update-environment: false

    - name: Install memsheriff beside the project's environment
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/memsheriff"
        "$RUNNER_TEMP/memsheriff/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Restore the base's result
      uses: actions/cache/restore@v4
      with:
        path: ~/.cache/memsheriff
        key: memsheriff-${{ inputs.name }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: memsheriff-${{ inputs.name }}-

    - name: Check
      id: check
      shell: bash
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_SET_UP: ${{ inputs.set-up }}
        INPUT_CARD: ${{ inputs.card }}
        INPUT_FAIL_OVER: ${{ inputs.fail-over }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_OPTIONS: ${{ inputs.options }}
      run: '"$RUNNER_TEMP/memsheriff/bin/python" -I "$GITHUB_ACTION_PATH/integrations/github/check.py"'

    - name: Save the base's result
      if: ${{ !cancelled() && steps.check.outcome != 'skipped' }}
      uses: actions/cache/save@v4
      with:
        path: ~/.cache/memsheriff
        key: memsheriff-${{ inputs.name }}-${{ github.run_id }}-${{ github.run_attempt }}

    # A fork's code has run by now, so no token is handed to this job. Its report is in the job's summary.
    - name: Comment
      if: >-
        ${{ !cancelled() && steps.check.outcome != 'skipped' && inputs.comment == 'true'
        && github.event_name == 'pull_request'
        && github.event.pull_request.head.repo.full_name == github.repository }}
      shell: bash
      env:
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_NAME: ${{ inputs.name }}
      run: '"$RUNNER_TEMP/memsheriff/bin/python" -I "$GITHUB_ACTION_PATH/integrations/github/comment.py"'
