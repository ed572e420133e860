"""The input buffers of vLLM's TPU runner, put on the simulated card. Run it in a checkout of March 2025."""

import json
import tempfile
from pathlib import Path

import torch
from vllm import config
from vllm.v1.worker.tpu_model_runner import TPUModelRunner

with tempfile.TemporaryDirectory() as folder:
    llama = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "torch_dtype": "bfloat16"}
    Path(folder, "config.json").write_text(json.dumps(llama))
    MODEL = config.ModelConfig(
        folder, "generate", folder, "auto", False, "bfloat16", 0, skip_tokenizer_init=True
    )


def input_buffers(max_num_seqs=50):
    whole = config.VllmConfig(device_config=config.DeviceConfig("cuda"), cache_config=None)
    whole.model_config = MODEL
    whole.cache_config = config.CacheConfig(16, 0.9, 0, "auto")
    whole.scheduler_config = config.SchedulerConfig("generate", 8192, max_num_seqs, MODEL.max_model_len)
    TPUModelRunner(whole, torch.device("cuda"))
