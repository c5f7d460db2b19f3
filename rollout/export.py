"""Exporting a checkpoint together with the prompts and tools of the roles it was trained for."""

from pathlib import Path
from typing import get_args

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import InputError, suggest
from rowcall.configs.load import load_config
from rowcall.models.checkpoint import MANIFEST, Manifest, adapter_files, find_checkpoint, fingerprint, read_manifest
from rowcall.models.export.hub import push_export
from rowcall.models.export.package import AGENTS, SKILLS, Agents, Brief, Form, made_from, writing_export
from rowcall.rewards.write_log import TableLog
from rowcall.rollout.agents.batches import batch_job
from rowcall.rollout.agents.briefs import subagent_prompt
from rowcall.rollout.agents.roles import instructed, spec_of, traits_of
from rowcall.rollout.agents.skills.bank import Banks, load_banks, write_banks
from rowcall.rollout.episode import Agent, Assignment, Role
from rowcall.rollout.evaluation.evaluate import Report, candidate_folder
from rowcall.rollout.evaluation.recorded import trained_agents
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
    source: str | Path,
    out: str | Path,
    form: Form = "adapter",
    report: str | Path | None = None,
    push: str | None = None,
) -> Path:
    """Package a checkpoint, or a run's last adapter, in the new folder `out`, and verify it.

    `report` is the evaluation to quote in the card, and `push` a private Hub repository to upload to.
    """
    checkpoint, out = find_checkpoint(Path(source)), Path(out)
    if checkpoint is None:
        raise InputError(f"{source} is not a checkpoint or a finished run: there is no {MANIFEST}")
    if form not in get_args(Form):
        raise InputError(f"there is no form {form}. {suggest(form, get_args(Form))}")
    manifest = read_manifest(checkpoint, checked=())
    if push and Path(manifest.config.model.name).is_absolute():
        raise InputError(f"the base model is the folder {manifest.config.model.name}, which the Hub cannot refer to")
    written = (out / AGENTS).is_file() and read_json(out / AGENTS, Agents).made_from == made_from(checkpoint, form)
    if not (push and written):
        scores = _scores(checkpoint, Path(report or checkpoint.parents[1] / "eval"))
        if report and not scores:
            raise InputError(f"{report} holds no finished evaluation of {checkpoint}")
        _write(checkpoint, manifest, out, form, scores or "It had not been evaluated when it was exported.")
    if push:
        push_export(out, push)
    return out.resolve()


def _write(checkpoint: Path, manifest: Manifest, out: Path, form: Form, scores: str) -> None:
    roles = [role for role in Role if role in manifest.played and role.among(manifest.config.roles)]
    agents = trained_agents(manifest)
    schemas = {role: own for role, own in (agents.tool_schemas or {}).items() if role in roles}
    config = manifest.config.model_copy(update={"agents": agents.model_copy(update={"tool_schemas": schemas or None})})
    banks = load_banks(config.skills) if agents.has("skills") else None
    briefs = {str(role): _brief(role, agents, banks) for role in roles}
    exported = manifest.model_copy(update={"config": config})
    with writing_export(checkpoint, exported, out, briefs, form, scores) as folder:
        if banks:
            write_banks(folder / SKILLS, banks)


def _brief(role: Role, agents: AgentsConfig, banks: Banks | None) -> Brief:
    question = "What is the IATA code of the airport in Cascais?" if role is Role.SOLVER else _QUESTION
    batched, job = agents.batched, _ASSIGNMENTS.get(role)
    job = batch_job(job.gaps, _TABLE) if job and job.gaps and batched else job
    prompt = subagent_prompt(question, _TABLE, job, batched=batched) if job else question
    example = Agent(0, role, prompt, traits=traits_of(agents), briefing=banks.for_role(role).router() if banks else "")
    spec = spec_of(instructed(example, agents))
    return Brief(spec.instructions, spec.schemas, example.opening)


def _scores(checkpoint: Path, folder: Path) -> str | None:
    """Only an evaluation of these very weights is quoted."""
    if not (folder / run_folder.REPORT).is_file():
        return None
    report, weights = read_json(folder / run_folder.REPORT, Report), fingerprint(adapter_files(checkpoint)[1:])
    for label, summary in report.models.items():
        own = candidate_folder(folder, label)
        config = load_config(own / run_folder.CONFIG)
        contents = run_folder.contents_of(own)
        if config.model.adapter and contents.get(str(config.model.adapter / "adapter_model.safetensors")) == weights:
            scores = {"Item-F1": summary.item_f1, "Row-F1": summary.row_f1, "Success": summary.success}
            rows = "\n".join(f"| {name} | {estimate:.3f} |" for name, estimate in scores.items())
            beside = f", beside {config.partner.name}" if config.partner else ""
            setting = f"On {report.tasks} {report.split} tasks of {config.data.name}{beside}:"
            return f"{setting}\n\n| | Mean [95%] |\n|---|---|\n{rows}"
    return None
