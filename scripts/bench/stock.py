"""TRL's own trainers on Rowcall's episodes, as the peers in benchmarks."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import count
from typing import Any, ClassVar

import datasets
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.async_grpo_config import AsyncGRPOConfig
from trl.trainer.async_grpo_trainer import AsyncGRPOTrainer, AsyncRolloutLoop, Rollout, TurnRecord, _by_token_id

from rowcall.configs.schema import Config
from rowcall.models.client import EngineClient
from rowcall.models.pretrained import load_tokenizer
from rowcall.rewards.returns import net_return
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Agent, Turn
from rowcall.rollout.play import play
from rowcall.rollout.policies.connect import connect_for_training, policies_of
from rowcall.rollout.trials import open_environment
from rowcall.train.packing import collate, fill_rows
from rowcall.train.rl.schedule import task_at
from rowcall.train.rl.trainer import without_gpu_lookup
from rowcall.train.samples import Sample, Step, trained_agents
from rowcall.train.tree import use_tree_attention


class TopLogprobsClient(EngineClient):
    """Also keeps each reply's likeliest tokens, which TRL's score centering needs."""

    count = 0
    top: ClassVar[dict[tuple[float, ...], list[dict[str, float]]]] = {}
    """By the log-probs of the reply."""

    async def _generate(self, path: str, body: dict[str, Any], *rest: Any) -> Any:
        reply = await super()._generate(
            path, body | {"logprobs": self.count, "return_tokens_as_token_ids": True}, *rest
        )
        logprobs = reply["choices"][0]["logprobs"]
        self.top[tuple(logprobs["token_logprobs"])] = logprobs["top_logprobs"]
        return reply


class EpisodeLoop(AsyncRolloutLoop):
    """The same agents and tools, through TRL's public hook: one reward and one advantage for each episode."""

    def __init__(self, *, run: Config, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._config, self._stack, self._trials = run, AsyncExitStack(), count()

    async def setup(self) -> None:
        await super().setup()
        config, self._tasks = self._config, Dataset(self._config.data)
        self._environment = await self._stack.enter_async_context(open_environment(self._tasks, config))
        self._own, self._partner = await connect_for_training(config, self._stack)
        if self.num_sampler_logprobs:
            client = await self._stack.enter_async_context(TopLogprobsClient.for_model(config.model))
            client.count, self._own = self.num_sampler_logprobs, replace(self._own, client=client)

    async def close(self) -> None:
        await self._stack.aclose()
        await super().close()

    async def _check_sampling_replay(self) -> None:
        """It would ask vLLM whether its log-probs follow the temperature. The embedded engine's always do."""

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        """As in TRL's own loop, each turn is sampled from the newest adapter."""
        return await replace(self._own, served_name=self._request_model).act(agent, seed, tool)

    async def generate_one(self, prompt: Any, tools: Any, group_id: int = 0) -> Any:
        config = self._config
        policies = policies_of(config.roles, self, self._partner or self)
        episode = await play(
            self._tasks.tasks[prompt[0]["content"]], next(self._trials), policies, self._environment, config.seed
        )
        turns = []
        for agent in trained_agents(episode, config.roles):
            for _, conversation in agent.conversations():
                ids: list[int] = []
                for turn in conversation.turns:
                    top = _by_token_id(TopLogprobsClient.top[tuple(turn.logprobs)]) if self.num_sampler_logprobs else ()
                    turns.append(
                        TurnRecord([*ids, *turn.prompt_ids], turn.sampled_ids, turn.logprobs, None, None, *top)
                    )
                    ids += turn.prompt_ids + turn.sampled_ids
        reward = episode.score and net_return(episode.score.item_f1, episode.tokens, config.grpo.token_price)
        return Rollout([], [token for turn in turns for token in turn.output_ids], turns, reward=reward)


class StockAsyncTrainer(AsyncGRPOTrainer):
    loop_cls = EpisodeLoop

    def __init__(self, model: Any, config: Config, arguments: dict[str, Any], score_centering: bool = True) -> None:
        """TRL counts a step in tokens, so here it is `grpo.groups_per_step` rows of `grpo.pack_tokens`."""
        grpo, tasks = config.grpo, Dataset(config.data).split("train")
        args = AsyncGRPOConfig(
            **arguments,
            max_steps=grpo.steps,
            num_generations=grpo.group_size,
            token_budget=grpo.pack_tokens,
            gradient_accumulation_steps=grpo.groups_per_step,
            max_staleness=grpo.max_staleness,
            max_concurrent_rollouts=config.concurrency,
            temperature=grpo.temperature,
            epsilon=grpo.clip_low,
            epsilon_high=grpo.clip_high,
            score_centering=score_centering,
            vllm_server_base_url=config.model.url or "",
        )
        order = [tasks[task_at(position, len(tasks), config.seed)].id for position in range(len(tasks))]
        prompts = datasets.Dataset.from_dict({"prompt": [[{"role": "user", "content": id}] for id in order]})
        self._rollout_loop_kwargs = {"run": config}
        with without_gpu_lookup():
            super().__init__(
                model, args=args, train_dataset=prompts, processing_class=load_tokenizer(config.model.name)
            )
        use_tree_attention(model)
        self.vllm_client.pause = self.vllm_client.resume = lambda: None  # the engine needs no pause to take an adapter

    def _init_lora_sync(self, model: Any) -> bool:
        return True

    def update(self, step: Step) -> None:
        """Its own gradient computation, on rows packed in the order that they arrive."""
        for row in fill_rows(step.samples, self.args.token_budget):
            self.training_step(self.model, collate(row), torch.tensor(float(step.tokens), device=self.args.device))


class StockPaddedTrainer(GRPOTrainer):
    """`GRPOTrainer`'s own loss, on one padded row for each agent."""

    def __init__(self, model: Any, config: Config, arguments: dict[str, Any]) -> None:
        own = {"per_device_train_batch_size": 2, "num_generations": 2, "loss_type": "dapo"}
        own |= {"temperature": config.grpo.temperature, "epsilon_high": config.grpo.clip_high}
        unused = datasets.Dataset.from_dict({"prompt": [""]})
        super().__init__(
            model, [list], GRPOConfig(**arguments | own), unused, processing_class=load_tokenizer(config.model.name)
        )
        self.current_gradient_accumulation_steps = 1

    def update(self, step: Step, rows_per_batch: int) -> None:
        rows = sorted(step.samples, key=lambda sample: len(sample.ids))  # as it does, to pad less
        self.model.train()
        for start in range(0, len(rows), rows_per_batch):
            batch = _padded(rows[start : start + rows_per_batch]) | {"num_items_in_batch": torch.tensor(step.tokens)}
            self.accelerator.backward(
                self.compute_loss(self.model, {k: v.to(self.args.device) for k, v in batch.items()})
            )


def _padded(rows: Sequence[Sample]) -> dict[str, Tensor]:
    ids, trained = ([torch.from_numpy(getattr(row, name)).long() for row in rows] for name in ("ids", "trained"))
    starts = [int(row.trained.argmax()) for row in rows]

    def prompts(whole: Sequence[Tensor]) -> Tensor:
        return pad_sequence([own[:at] for own, at in zip(whole, starts, strict=True)], True, padding_side="left")

    def completions(whole: Sequence[Tensor]) -> Tensor:
        return pad_sequence([own[at:] for own, at in zip(whole, starts, strict=True)], True)

    present = [torch.ones_like(own) for own in ids]
    return {
        "prompt_ids": prompts(ids),
        "prompt_mask": prompts(present),
        "completion_ids": completions(ids),
        "completion_mask": completions(present),
        "tool_mask": completions(trained),
        "advantages": torch.tensor([row.advantage for row in rows]),
    }
