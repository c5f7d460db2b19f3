"""Configs as runs and checkpoints store them."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from rowcall.configs.schema import Config

# A stored config has every setting of its day. These are what one from before a setting existed meant.
_BEFORE_THEY_EXISTED: dict[str, Any] = {"average": "tokens", "grounded": False, "skip_ties": False}


def _as_meant(settings: Any) -> Any:
    return (
        settings | {"grpo": _BEFORE_THEY_EXISTED | settings.get("grpo", {})} if isinstance(settings, dict) else settings
    )


SavedConfig = Annotated[Config, BeforeValidator(_as_meant)]
