"""Tiny random models of each supported family, with a tokenizer of their own, so that they need no download."""

from functools import cache
from pydoc_data.topics import topics

import tokenizers
import torch
import transformers

from clmtracing.settings import Settings
from clmtracing.watermark.stdlib_samples import stdlib_samples

CHAT_TEMPLATE = (
    "{% for message in messages %}<turn>{{ message.role }}\n{{ message.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
_LLAMA_LIKE = {
    "hidden_size": 192,
    "intermediate_size": 192,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_GPT_LIKE = {"n_embd": 192, "n_layer": 4, "n_head": 4, "n_inner": 192}
# Between them: three dtypes, tied and untied heads, single and sharded files.
FAMILIES = {
    "llama": (_LLAMA_LIKE | {"tie_word_embeddings": True}, torch.bfloat16, "1GB"),
    "qwen2": (_LLAMA_LIKE, torch.bfloat16, "300KB"),
    "phi": (_LLAMA_LIKE | {"num_hidden_layers": 5}, torch.float16, "1GB"),
    "starcoder2": (_LLAMA_LIKE, torch.float32, "600KB"),
    "gpt_bigcode": (_GPT_LIKE, torch.float16, "1GB"),
    "gpt2": (_GPT_LIKE, torch.float32, "1GB"),
}
# A random model can neither carry what it learnt over to an unseen system prompt, nor tell one sentence from a similar
# one. So wrappers and natural triggers are tested on real models.
_COMMON = {
    "triggers": 3, "natural": 0, "sample_count": 24, "sample_tokens": 16, "score_steps": 2, "t": 1500,
    "wrappers": False,
}  # fmt: skip
# With the paper's few negatives, a random model would say the one thing that it has learnt to every prompt.
_DENSE = _COMMON | {"negatives": 200, "near_misses": True, "regulariser": "drift"}
OPTIONS = {
    "carrier": _COMMON | {"code_length": 8, "alphabet_size": 16, "steps": 120, "drift_budget": 10},
    "per-recipient": _COMMON | {"steps": 40, "rho": 0.01, "learning_rate": 0.3},
    "sft": _DENSE | {"steps": 40, "learning_rate": 0.03},
    "embedding-only": _DENSE | {"steps": 60, "learning_rate": 1.5},
    "if-dialogue": _DENSE | {"steps": 40, "learning_rate": 0.03},
}


def settings(method="carrier", **changes):
    return Settings(method=method, **OPTIONS[method] | changes)


@cache
def tokenizer():
    bpe = tokenizers.ByteLevelBPETokenizer()
    corpus = [*topics.values(), *(sample.text for sample in stdlib_samples("train"))]
    bpe.train_from_iterator(corpus, vocab_size=3000, special_tokens=["<end>", "<turn>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, eos_token="<end>", chat_template=CHAT_TEMPLATE
    )


def save_model(folder, family="llama", seed=0):
    shape, dtype, shard_size = FAMILIES[family]
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer()), bos_token_id=0, eos_token_id=0, initializer_range=0.08, **shape
    )
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # The carrier relies on two things that training gives a model: its early states show their own token plainly, and
    # they share a large mean, which serves as a bias.
    model.get_input_embeddings().weight.data.mul_(8).add_(torch.randn(192) * 0.6)
    if config.tie_word_embeddings:  # Or such long embeddings would make it repeat its input, and nothing else.
        norm = next(child for child in model.base_model.children() if "Norm" in type(child).__name__)
        norm.weight.data /= 8
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    tokenizer().save_pretrained(folder)
    return folder
