"""What a researcher might write for GRPO."""


def cells_written(task, episode):
    return len(episode.writes)


def broken(task, episode):
    return 1 / 0


def reinforce(tokens, settings):
    return -tokens.advantages * tokens.logprobs


def centred(returns):
    return [own - sum(returns) / len(returns) for own in returns]
