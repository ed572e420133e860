# Copy this to .github/workflows/memory.yml, and name the repository and commit that you take memsheriff from.
name: GPU memory
on: pull_request
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: memory-${{ github.ref }}
  cancel-in-progress: true

jobs:
  memory:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit and its base
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install -r requirements.txt
      - uses: OWNER/memsheriff@COMMIT
        with:
          run: python train.py
          card: L4
          fail-over: 5%
