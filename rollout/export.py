"""Exporting a checkpoint together with the prompts and tools of the roles it was trained for."""

from pathlib import Path

from rowcall.configs.errors import InputError
from rowcall.models.checkpoint import MANIFEST, find_checkpoint, read_manifest
from rowcall.models.export import Brief, export_adapter
from rowcall.rollout.agents.subagent import subagent_prompt
from rowcall.rollout.agents.tools import KITS
from rowcall.rollout.episode import Assignment, Role

# Made up for the purpose, so that no training data leaves with the export.
_QUESTION = 'Make a table of "Airports in Lisbon, PT" with the columns Airport | City | IATA.'
_EXAMPLES = {
    Role.PLANNER: _QUESTION,
    Role.SOLVER: "What is the IATA code of the airport in Cascais?",
    Role.FINDER: subagent_prompt(_QUESTION, ("Airport",), Assignment(task="Airports in Lisbon, PT")),
    Role.FILLER: subagent_prompt(
        _QUESTION, ("Airport",), Assignment(row=("Cascais Airport",), columns=("City", "IATA"))
    ),
}


def export(source: Path, out: Path) -> Path:
    checkpoint = find_checkpoint(source)
    if checkpoint is None:
        raise InputError(f"{source} is not a checkpoint or a finished run: there is no {MANIFEST}")
    manifest = read_manifest(checkpoint)
    briefs = {
        str(role): Brief(kit.instructions, kit.schemas, _EXAMPLES[role])
        for role, kit in KITS.items()
        if role in manifest.played and role.among(manifest.config.roles)
    }
    export_adapter(checkpoint, out, briefs)
    return out.resolve()
