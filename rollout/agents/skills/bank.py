"""The planner's and the workers' skills, as `NAME/SKILL.md` files, and finding the one that is asked for."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from rowcall.configs.agents import SkillsConfig
from rowcall.configs.errors import InputError, first_line
from rowcall.models.durable import write_text
from rowcall.rollout.agents.skills.retrieval import best_match
from rowcall.rollout.episode import Role
from rowcall.rollout.store.files import open_text

SHIPPED = Path(__file__).parent / "shipped"
ROUTED, MAX_CHARS = 24, 20_000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)(.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    """When to use it."""
    body: str


@dataclass(frozen=True, slots=True)
class Bank:
    skills: tuple[Skill, ...]
    config: SkillsConfig

    def router(self) -> str:
        """What an agent reads to choose a skill. It is made from the bank, so the two never disagree."""
        lines = [f"- {skill.name}: {skill.description}" for skill in self.skills[-ROUTED:]]
        more = ["There are more. Ask for one by what you need."] if len(self.skills) > ROUTED else []
        return "\n".join(["Skills, and when to read each:", *lines, *more]) if lines else ""

    async def resolve(self, need: str, new: Sequence[Skill] = ()) -> Skill | None:
        """By name, else by the only name that starts with or holds what was asked, else by meaning."""
        skills, wanted = [*new, *self.skills], slug(need)
        named = [skill for skill in skills if slug(skill.name) == wanted][:1]
        starting = [skill for skill in skills if wanted and slug(skill.name).startswith(wanted)]
        holding = [skill for skill in skills if len(wanted) >= 3 and wanted in slug(skill.name)]
        if only := next((found for found in (named, starting, holding) if len(found) == 1), None):
            return only[0]
        texts = tuple(f"{skill.name.replace('-', ' ')}: {skill.description}" for skill in skills)
        at = await asyncio.to_thread(best_match, need, texts, self.config) if skills else None
        return None if at is None else skills[at]


@dataclass(frozen=True, slots=True)
class Banks:
    planner: Bank
    worker: Bank

    def for_role(self, role: Role) -> Bank:
        return self.planner if role.leads else self.worker


def slug(name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", name.lower()))


def load_banks(config: SkillsConfig) -> Banks:
    folder = config.bank or SHIPPED
    if not any((folder / side).is_dir() for side in ("planner", "worker")):
        raise InputError(f"{folder} is not a skill bank: it has neither a planner nor a worker folder")
    sides = (map(_read, folder.glob(f"{side}/*/SKILL.md")) for side in ("planner", "worker"))
    return Banks(*(Bank(tuple(sorted(skills, key=lambda skill: skill.name)), config) for skills in sides))


def write_banks(folder: Path, banks: Banks) -> None:
    for side, bank in (("planner", banks.planner), ("worker", banks.worker)):
        (folder / side).mkdir(parents=True, exist_ok=True)
        for skill in bank.skills:
            front = {"name": skill.name, "description": skill.description}
            (own := folder / side / slug(skill.name)).mkdir(exist_ok=True)
            write_text(
                own / "SKILL.md",
                f"---\n{yaml.safe_dump(front, allow_unicode=True, sort_keys=False)}---\n{skill.body}\n",
            )


def _read(path: Path) -> Skill:
    with open_text(path) as file:
        text = file.read(MAX_CHARS + 1)
    if len(text) > MAX_CHARS:
        raise InputError(f"{path} is longer than the limit of {MAX_CHARS:,} characters")
    parts = _FRONT_MATTER.match(text)
    try:
        front = parts and yaml.load(parts[1], yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: {first_line(error)}") from None
    if not (parts and isinstance(front, dict) and front.get("description")):
        raise InputError(f"{path} must start with a name and a description between two --- lines")
    return Skill(
        str(front.get("name") or path.parent.name), " ".join(str(front["description"]).split()), parts[2].strip()
    )
