"""Models of Hugging Face and other libraries, used as their documentation shows.

Language models are cut to two narrow layers, so that a peer that does the real arithmetic can run them too.
"""

import tempfile

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

NARROW = {
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 4000,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def causal(family, **changes):
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **NARROW | changes)).to("cuda")


def prompts(tokens=64):
    """The first of the two is padded."""
    mask = torch.ones(2, tokens, dtype=torch.long)
    mask[0, :5] = 0
    return {"input_ids": torch.randint(3, 4000, (2, tokens)).cuda(), "attention_mask": mask.cuda()}


def texts():
    batch = prompts()
    return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def rows():
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(3, 4000, (8, 64)).tolist()]


def train(model, batch, dtype=torch.bfloat16):
    optimizer = torch.optim.AdamW(model.train().parameters())
    scaler = torch.amp.GradScaler(enabled=dtype == torch.float16)
    while True:
        with torch.autocast("cuda", dtype):
            loss = model(**batch).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        print(loss.item())


def llama_with_grad_scaler():
    train(causal("llama"), texts(), torch.float16)


def qwen3_with_checkpoints():
    model = causal("qwen3")
    model.gradient_checkpointing_enable()
    train(model, texts())


def mixtral_training():
    train(causal("mixtral", output_router_logits=True), texts())


def deepseek_v3_generation():
    experts = {"n_routed_experts": 16, "moe_intermediate_size": 64, "first_k_dense_replace": 1}
    model = causal("deepseek_v3", num_key_value_heads=8, n_group=4, topk_group=2, **experts)
    model.bfloat16().eval().generate(**prompts(), max_new_tokens=4)


def mamba_training():
    train(causal("mamba"), texts())


def llama_beam_search():
    causal("llama").eval().generate(**prompts(), max_new_tokens=6, num_beams=3, no_repeat_ngram_size=2)


def gemma3_sampling_with_a_static_cache():
    model = causal("gemma3_text", sliding_window=32).eval()
    model.generate(**prompts(), max_new_tokens=6, do_sample=True, top_p=0.9, cache_implementation="static")


def t5_training():
    config = AutoConfig.for_model("t5", num_layers=2, vocab_size=4000, decoder_start_token_id=0)
    train(transformers.AutoModelForSeq2SeqLM.from_config(config).cuda(), texts())


def vit_training():
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_hidden_layers=2)).cuda()
    train(model, {"pixel_values": torch.randn(2, 3, 224, 224).cuda(), "labels": torch.tensor([0, 1]).cuda()})


def whisper_generation():
    config = transformers.WhisperConfig(encoder_layers=2, decoder_layers=2)
    model = transformers.WhisperForConditionalGeneration(config).cuda().eval()
    model.generate(torch.randn(1, 80, 3000, device="cuda"), max_new_tokens=6)


def bert_with_trainer():
    model = transformers.AutoModelForMaskedLM.from_config(AutoConfig.for_model("bert", **NARROW))
    arguments = transformers.TrainingArguments(
        tempfile.mkdtemp(), per_device_train_batch_size=2, bf16=True, logging_steps=1, report_to=[]
    )
    transformers.Trainer(model, arguments, train_dataset=rows()).train()


def lora_with_accelerate():
    from accelerate import Accelerator
    from peft import LoraConfig, get_peft_model

    accelerator = Accelerator(mixed_precision="fp16", gradient_accumulation_steps=2)
    model = get_peft_model(causal("mistral"), LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1))
    loader = torch.utils.data.DataLoader(rows(), 2, collate_fn=transformers.default_data_collator)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()


def gpt2_pipeline_from_the_hub():
    generator = transformers.pipeline("text-generation", "distilbert/distilgpt2", device_map="cuda")
    print(generator("Memory is", max_new_tokens=6))


def diffusers_sampling():
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    unet = UNet2DModel(sample_size=32, block_out_channels=(32, 32, 64, 64))
    DDPMPipeline(unet, DDPMScheduler()).to("cuda")(num_inference_steps=2)


def lightning_training():
    import lightning
    from lightning.pytorch.demos.boring_classes import BoringModel

    lightning.Trainer(accelerator="gpu", devices=1, precision="16-mixed", logger=False).fit(BoringModel())


def liger_triton_kernels():
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    apply_liger_kernel_to_llama()
    train(causal("llama"), texts())


# Those below were chosen after the simulated card was written.


def gpt_oss_training():
    train(causal("gpt_oss", num_local_experts=8, sliding_window=32), texts())


def qwen3_moe_generation():
    model = causal("qwen3_moe", num_experts=16, moe_intermediate_size=64).bfloat16().eval()
    model.generate(**prompts(), max_new_tokens=4, do_sample=True, repetition_penalty=1.2)


def modernbert_training():
    config = AutoConfig.for_model("modernbert", **NARROW, cls_token_id=1, sep_token_id=2)
    train(transformers.AutoModelForMaskedLM.from_config(config).cuda(), texts())


def clip_training():
    config = transformers.CLIPConfig(text_config=NARROW, vision_config={"num_hidden_layers": 2})
    images = {"pixel_values": torch.randn(2, 3, 224, 224).cuda(), "return_loss": True}
    train(transformers.CLIPModel(config).cuda(), prompts() | images)


def wav2vec2_with_ctc():
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(num_hidden_layers=2)).cuda()
    train(model, {"input_values": torch.randn(2, 8000).cuda(), "labels": torch.randint(1, 30, (2, 6)).cuda()})


def llava_generation():
    vision = {"model_type": "clip_vision_model", "num_hidden_layers": 2, "image_size": 64, "patch_size": 16}
    text = NARROW | {"model_type": "llama"}
    config = transformers.LlavaConfig(vision_config=vision, text_config=text, image_token_index=3999)
    ids = torch.tensor([[1, *[3999] * 16, 5, 6, 7]], device="cuda")
    model = transformers.LlavaForConditionalGeneration(config).cuda().eval()
    model.generate(input_ids=ids, pixel_values=torch.randn(1, 3, 64, 64).cuda(), max_new_tokens=4)


def trl_dpo():
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>")
    pairs = Dataset.from_list([{"prompt": "Memory is", "chosen": " scarce.", "rejected": " free."}] * 8)
    model, reference = (causal("llama", vocab_size=len(tokenizer)) for _ in range(2))
    arguments = DPOConfig(tempfile.mkdtemp(), per_device_train_batch_size=2, report_to=[])
    DPOTrainer(model, reference, arguments, train_dataset=pairs, processing_class=tokenizer).train()


def timm_swin_training():
    import timm.loss
    import timm.optim

    model = timm.create_model("swin_tiny_patch4_window7_224", depths=(2, 2, 2, 2)).cuda()
    optimizer = timm.optim.create_optimizer_v2(model, "lamb", lr=1e-3)
    while True:
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(torch.randn(1, 3, 224, 224, device="cuda"))
        timm.loss.LabelSmoothingCrossEntropy()(logits, torch.tensor([3], device="cuda")).backward()
        optimizer.step()
        optimizer.zero_grad()
