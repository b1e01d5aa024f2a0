"""The benchmark workloads: random-weight models of real shapes, known lengths and random rewards."""

import random
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from string import ascii_letters, ascii_uppercase
from typing import ClassVar

from sparring import Game, Outcome, Seat, Splits

RANK, ALPHA, LEARNING_RATE = 16, 32, 1e-5
END = "<|endoftext|>"


@dataclass(frozen=True)
class Shape:
    model_type: str
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    intermediate_size: int
    tie_word_embeddings: bool = True

    def save(self, folder: Path) -> str:
        """A prompt has one token per letter, so its length is exact. A sampled token reads back as one token."""
        import torch
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers
        from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

        pieces = [END, *sorted(pre_tokenizers.ByteLevel.alphabet())]
        words = ("Ġ" + "".join(word) for size in range(1, 5) for word in product(ascii_uppercase, repeat=size))
        pieces += (merged := list(islice(words, self.vocab_size - len(pieces))))  # each begins with a space
        merges = [(word[:-1], word[-1]) for word in merged]
        letters = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
        letters.pre_tokenizer, letters.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        template = "{% for message in messages %}{{ message.content }}{% endfor %}"
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=letters, eos_token=END, pad_token=END, chat_template=template
        )
        tokenizer.save_pretrained(folder)
        ids = {"bos_token_id": None, "eos_token_id": 0, "pad_token_id": 0}
        config = AutoConfig.for_model(**vars(self), **ids, max_position_embeddings=8192)
        torch.manual_seed(0)
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        return str(folder)


SMOLLM2_135M = Shape("llama", 49152, 576, 30, 9, 3, 1536)
SMOLLM2_360M = Shape("llama", 49152, 960, 32, 15, 5, 2560)
QWEN_05B = Shape("qwen2", 151936, 896, 24, 14, 2, 4864)
QWEN_15B = Shape("qwen2", 151936, 1536, 28, 12, 2, 8960)
QWEN_3B = Shape("qwen2", 151936, 2048, 36, 16, 2, 11008)
QWEN_7B = Shape("qwen2", 152064, 3584, 28, 28, 4, 18944, tie_word_embeddings=False)


@dataclass(frozen=True)
class Workload:
    shape: Shape
    device: str
    prompts: int
    samples: int
    prompt_tokens: int
    completion_tokens: int
    target: int | None
    """Times faster than TRL."""
    ragged: bool = False
    """If so, prompts have from an eighth of their tokens to all, and completions end at random, after about a third."""
    stem: int = 0
    """All prompts begin with the same so many tokens, as with a fixed instruction."""

    def texts(self, count: int) -> list[str]:
        chance = random.Random(0)
        texts = ["".join(chance.choices(ascii_letters, k=self.prompt_tokens)) for _ in range(count)]
        texts = [texts[0][: self.stem] + text[self.stem :] for text in texts]
        return [text[: chance.randint(len(text) // 8, len(text))] for text in texts] if self.ragged else texts

    def on_cpu(self) -> "Workload":
        """The same rows, lengths and heads, on a model thin enough for a CPU."""
        thin = replace(self.shape, num_hidden_layers=2, vocab_size=8192, intermediate_size=256)
        return replace(self, shape=thin, device="cpu")


WORKLOADS = {
    "cpu": Workload(SMOLLM2_135M, "cpu", 4, 8, 128, 64, target=6),
    "cpu-ragged": Workload(SMOLLM2_135M, "cpu", 6, 8, 384, 96, target=None, ragged=True),
    "cpu-long": Workload(SMOLLM2_135M, "cpu", 1, 8, 2048, 32, target=None),
    "cpu-instructed": Workload(SMOLLM2_135M, "cpu", 8, 4, 1024, 16, target=None, stem=992),
    "short": Workload(QWEN_05B, "cuda", 8, 8, 192, 128, target=30),
    "long": Workload(QWEN_05B, "cuda", 8, 8, 2048, 256, target=25),
    "medium": Workload(QWEN_15B, "cuda", 8, 8, 512, 256, target=20),
    "ragged": Workload(QWEN_05B, "cuda", 16, 8, 1024, 384, target=None, ragged=True),
}
COMPRESS = {  # the device, the encoder and the decoder, and the settings that differ from the game's defaults
    "cpu-compress": (
        "cpu",
        (SMOLLM2_135M, SMOLLM2_360M),
        ["--rollout.tasks=4", "--seats.encoder.max_tokens=24", "--seats.decoder.max_tokens=48"],
    ),
    "compress": ("cuda", (QWEN_05B, QWEN_15B), []),
}


@dataclass(frozen=True)
class Text:
    id: str
    text: str


@dataclass(frozen=True)
class Lottery(Game):
    """One completion, and a random reward."""

    seats: ClassVar = {"player": Seat()}

    def load_tasks(self, source, seed):
        return Splits(tuple(Text(str(n), text) for n, text in enumerate(source.splitlines())), (), (), "")

    async def play(self, task, table):
        tokens = (await table.ask("player", task.text)).tokens
        lengths = {"prompt_tokens": len(tokens.prompt), "completion_tokens": len(tokens.completion)}
        return Outcome({"player": table.random.random()}, True, lengths)


def make_trainer(workload: Workload, model: str, quantize=None, method="lora", algorithm="grpo", **hardware):
    """The product's own trainer, on the workload."""
    from sparring.learn.settings import LearnSettings
    from sparring.model.settings import HardwareSettings, PolicySettings
    from sparring.workflows.settings import Experiment, RolloutSettings, Settings
    from sparring.workflows.trainer import Trainer

    settings = Settings(
        model,
        algorithm=algorithm,
        policy=PolicySettings(method, rank=RANK, alpha=ALPHA, quantize=quantize),
        rollout=RolloutSettings(workload.prompts, workload.samples),
        learn=LearnSettings(LEARNING_RATE),
        hardware=HardwareSettings(workload.device, **hardware),
    )
    experiment = Experiment("lottery", Lottery(), {"player": Seat(max_tokens=workload.completion_tokens)}, settings)
    tasks = experiment.game.load_tasks("\n".join(workload.texts(8 * workload.prompts)), 0).train
    trainer = Trainer(experiment, tasks, judge=None)
    if workload.ragged:
        trainer.policy.sampler.stop_ids = frozenset(
            range(0, workload.shape.vocab_size, workload.completion_tokens // 3)
        )
    return trainer


def compress_trainer(encoder: str, decoder: str, judge, *flags: str):
    """`compress` on the built-in tasks. Random models write to their token limits, and all fail.

    GRPO would skip such tied groups, so SPIRAL gives the advantages. The learner's work is the same.
    """
    from sparring.config import Configuration
    from sparring.workflows.trainer import Trainer

    configuration = Configuration("compress")
    configuration.add_flags([f"--model={encoder}", f"--seats.decoder.model={decoder}", "--tasks=starter"])
    configuration.add_flags(["--algorithm=spiral", "--spiral.baseline=false", *flags])
    experiment = configuration.experiment()
    return Trainer(experiment, experiment.splits().train, judge)
