"""Uploading an export to the Hugging Face Hub."""

from pathlib import Path

from rowcall.configs.errors import InputError, first_line

_BEGUN = ".pushing"
"""Names the repository that an unfinished upload was going to. A large one takes several commits."""


def push_export(folder: Path, repository: str) -> None:
    """The repository must be private, and new, empty, or left by an earlier try with this folder."""
    from huggingface_hub import HfApi
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # whichever httpx the Hub uses

    hub, begun = HfApi(), folder / _BEGUN
    try:
        name = hub.create_repo(repository, private=True, exist_ok=True).repo_id
        found = hub.model_info(name)
        ours = begun.exists() and begun.read_text(encoding="utf-8") == name
        if not found.private or (not ours and any(file.rfilename != ".gitattributes" for file in found.siblings or ())):
            raise InputError(f"{folder} is written, but {name} is public or holds other files. Choose another name.")
        begun.write_text(name, encoding="utf-8")
        hub.upload_folder(repo_id=name, folder_path=folder, ignore_patterns=_BEGUN)
    except (OSError, ValueError, RuntimeError, httpx.HTTPError) as error:
        raise InputError(
            f"{folder} is written, and the same command tries the upload again. "
            f"The Hub did not take it as {repository}: {first_line(error) if str(error) else type(error).__name__}"
        ) from None
    begun.unlink()
