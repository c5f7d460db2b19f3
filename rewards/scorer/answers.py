"""Short answers, for deep tasks."""

import re
from collections import Counter
from collections.abc import Sequence

from rowcall.rewards.scorer.cells import Rule
from rowcall.rewards.scorer.values.text import fold, name_of
from rowcall.rewards.scorer.verdicts import Question, Verdicts

_ARTICLE = re.compile(r"^\s*(?:an?|the)\s+(?=\w\w)", re.IGNORECASE)
_BETWEEN_ITEMS = re.compile(r"[;；、，]|,(?!\d{3}(?!\d))")
_LABELLED = re.compile(r"(?:\b(?:final|exact) answer|^[*# ]{0,8}answer|最终答案)[* ]{0,8}[:：][*\s]*+(.+)", re.I | re.M)
_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+")


def answer_in(response: str) -> str:
    """What a response labels as its answer, last. Without a label, all of it."""
    _, tag, rest = response.rpartition("<answer>")
    return (rest.partition("</answer>")[0] if tag else [response, *_LABELLED.findall(response)][-1]).strip()


def is_right_answer(answer: str, accepted: Sequence[str], question: str, verdicts: Verdicts) -> bool:
    decisions = [_decide(answer.strip().removesuffix(".").removesuffix("。"), gold) for gold in accepted]
    if True in decisions or None not in decisions:
        return True in decisions
    return verdicts.choose(Question("answer", f"The question was: {question}", answer, frozenset(accepted))) is not None


def word_f1(answer: str, accepted: Sequence[str]) -> float:
    """The usual F1 over words. It pays for hedging, so it is reported and never a reward."""
    own = _words(answer)
    return max(2 * (own & gold).total() / (own.total() + gold.total() or 1) for gold in map(_words, accepted))


def _decide(answer: str, gold: str) -> bool | None:
    """A list is compared item by item, in order."""
    whole = Rule().decide(_ARTICLE.sub("", answer), _ARTICLE.sub("", gold))
    if whole is not None:
        return whole
    own, wanted = _BETWEEN_ITEMS.split(answer), _BETWEEN_ITEMS.split(gold)
    same_items = len(own) == len(wanted) and all(map(Rule().decide, own, wanted))
    return same_items or name_of(answer) == name_of(gold) or None


def _words(text: str) -> Counter[str]:
    return Counter(word for word in _WORD.findall(fold(text)) if word not in ("a", "an", "the"))
