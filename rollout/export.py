"""Exporting a checkpoint together with the prompts and tools of the roles it was trained for."""

from pathlib import Path
from typing import Any

from rowcall.configs.errors import InputError, first_line
from rowcall.configs.load import load_config
from rowcall.models.checkpoint import MANIFEST, adapter_files, find_checkpoint, fingerprint, read_manifest
from rowcall.models.export.package import SKILLS, Brief, Form, write_export
from rowcall.rewards.write_log import TableLog
from rowcall.rollout.agents.roles import spec_for, traits_of
from rowcall.rollout.agents.skills.bank import Banks, load_banks, write_banks
from rowcall.rollout.agents.subagent import subagent_prompt
from rowcall.rollout.episode import Agent, Assignment, Role, Trait
from rowcall.rollout.evaluation.evaluate import Report, candidate_folder
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import read_json

# Made up for the purpose, so that no training data leaves with the export.
_QUESTION = 'Make a table of "Airports in Lisbon, PT" with the columns Airport | City | IATA.'
_TABLE = TableLog(["Airport"], ["Airport", "City", "IATA"])
_ASSIGNMENTS = {
    Role.FINDER: Assignment(task="Airports in Lisbon, PT"),
    Role.FILLER: Assignment(row=("Cascais Airport",), columns=("City", "IATA")),
    Role.HELPER: Assignment(task="Find the IATA code of Cascais Airport."),
}


def export(
    source: Path, out: Path, form: Form = "adapter", report: Path | None = None, push: str | None = None
) -> Path:
    checkpoint = find_checkpoint(source)
    if checkpoint is None:
        raise InputError(f"{source} is not a checkpoint or a finished run: there is no {MANIFEST}")
    manifest = read_manifest(checkpoint)
    if push and Path(manifest.config.model.name).is_absolute():
        raise InputError(f"the base model is the folder {manifest.config.model.name}, which the Hub cannot refer to")
    config = manifest.config
    banks = load_banks(config.skills) if config.agents.has("skills") else None
    roles = [role for role in Role if role in manifest.played and role.among(config.roles)]
    briefs = {str(role): _brief(role, traits_of(config.agents), banks) for role in roles}
    scores = _scores(checkpoint, report or checkpoint.parents[1] / "eval")
    if report and not scores:
        raise InputError(f"{report} holds no finished evaluation of {checkpoint}")
    write_export(checkpoint, out, briefs, form, scores or "It had not been evaluated when it was exported.")
    if banks:
        write_banks(out / SKILLS, banks)
    if push:
        _upload(out, push)
    return out.resolve()


def _brief(role: Role, traits: tuple[Trait, ...], banks: Banks | None) -> Brief:
    question = "What is the IATA code of the airport in Cascais?" if role is Role.SOLVER else _QUESTION
    prompt = subagent_prompt(question, _TABLE, _ASSIGNMENTS[role]) if role in _ASSIGNMENTS else question
    example, spec = (
        Agent(0, role, prompt, briefing=banks.for_role(role).router() if banks else ""),
        spec_for(role, traits),
    )
    return Brief(spec.instructions, spec.schemas, example.opening)


def _scores(checkpoint: Path, folder: Path) -> str | None:
    """Only an evaluation of these very weights is quoted."""
    if not (folder / run_folder.REPORT).is_file():
        return None
    report, weights = read_json(folder / run_folder.REPORT, Report), fingerprint(adapter_files(checkpoint)[1:])
    for label, summary in report.models.items():
        own = candidate_folder(folder, label)
        config = load_config(own / run_folder.CONFIG)
        contents = read_json(own / run_folder.VERSIONS, dict[str, Any]).get("contents", {})
        if config.model.adapter and contents.get(str(config.model.adapter / "adapter_model.safetensors")) == weights:
            scores = {"Item-F1": summary.item_f1, "Row-F1": summary.row_f1, "Success": summary.success}
            rows = "\n".join(f"| {name} | {estimate:.3f} |" for name, estimate in scores.items())
            beside = f", beside {config.partner.name}" if config.partner else ""
            setting = f"On {report.tasks} {report.split} tasks of {config.data.name}{beside}:"
            return f"{setting}\n\n| | Mean [95%] |\n|---|---|\n{rows}"
    return None


def _upload(folder: Path, repository: str) -> None:
    from huggingface_hub import HfApi

    try:
        HfApi().create_repo(repository, private=True)
        HfApi().upload_folder(repo_id=repository, folder_path=folder)
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"{folder} is written, but the Hub did not take it as {repository}: {cause}") from None
