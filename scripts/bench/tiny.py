"""A Qwen3 of about a million parameters, trained from scratch, for experiments that need many runs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM, set_seed

from rowcall.configs.training import SftConfig
from rowcall.models.calls import TAGS, render_reply
from rowcall.models.chat import load_chat_format
from rowcall.models.pretrained import load_model
from rowcall.rollout.agents.roles import spec_for
from rowcall.rollout.episode import Episode
from rowcall.train.samples import sft_samples
from rowcall.train.sft.demonstrations import plan_steps
from rowcall.train.sft.trainer import PackedSftTrainer
from rowcall.train.stage import trainer_arguments


@dataclass(frozen=True, slots=True)
class Shape:
    layers: int = 4
    width: int = 128


def create_tiny_qwen(folder: Path, episodes: Sequence[Episode], shape: Shape) -> None:
    """Random weights, Qwen3's own chat template and control tokens, and a vocabulary fitted to the episodes."""
    template = (files("trl") / "chat_templates" / "qwen3.jinja").read_text(encoding="utf-8")
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2048,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        show_progress=False,
    )
    bpe.train_from_iterator([template, *_texts(episodes)], trainer)
    bpe.add_tokens(list(TAGS))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=template
    )
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=shape.width,
        intermediate_size=3 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=shape.width // 4,
        max_position_embeddings=2048,
        tie_word_embeddings=True,
        initializer_range=0.06,  # the usual 0.02 suits models ten times as wide
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    set_seed(0)
    Qwen3ForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def train_all_weights(source: Path, target: Path, episodes: Sequence[Episode], settings: SftConfig) -> None:
    """SFT without an adapter: random weights hold nothing for LoRA to build on."""
    chat, model = load_chat_format(str(source), False), load_model(str(source)).float()
    demonstrations = [sft_samples(episode, "both", chat) for episode in episodes]
    steps = plan_steps(demonstrations, settings.episodes_per_step, settings.epochs, seed=0)
    with TemporaryDirectory() as scratch:
        from_scratch = {"adam_beta2": 0.98, "weight_decay": 0.05, "save_strategy": "no", "logging_steps": 200}
        arguments = trainer_arguments(Path(scratch), settings, seed=0) | from_scratch
        PackedSftTrainer(lambda: model, chat.tokenizer, steps, settings.pack_tokens, arguments).train()
    model.save_pretrained(target)
    chat.tokenizer.save_pretrained(target)


def _texts(episodes: Sequence[Episode]) -> Iterator[str]:
    for role, traits in dict.fromkeys((agent.role, agent.traits) for episode in episodes for agent in episode.agents):
        spec = spec_for(role, traits)
        yield spec.instructions + json.dumps(spec.schemas)
    for episode in episodes:
        for agent in episode.agents:
            yield agent.opening
            for turn in agent.turns:
                yield render_reply(turn.reply.content, turn.reply.calls)
                yield from (result.text for result in turn.results)
