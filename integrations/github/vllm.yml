# For vLLM's repository. Copy this to .github/workflows/memory.yml, and name the repository and commit that
# you take memsheriff from. Each line of the list starts the pull request's own engine on a simulated card.
name: GPU memory
on:
  pull_request:
    paths: ["vllm/**"]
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
      - uses: OWNER/memsheriff@COMMIT
        with:
          set-up: memsheriff probe vllm-engine --set-up /tmp/vllm
          fail-over: 256MiB
          run: |
            start() { memsheriff probe vllm-engine --mode simulated --python /tmp/vllm/bin/python "$@"; }
            start --card L4   --model Qwen/Qwen2.5-7B-Instruct --set max_model_len=8192
            start --card H100 --model Qwen/Qwen1.5-MoE-A2.7B
            start --card H100 --model deepseek-ai/DeepSeek-V2-Lite-Chat --set tensor_parallel_size=2
