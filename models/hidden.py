"""A model's hidden state, as a feature."""

import torch
from peft import PeftModel

from rowcall.configs.model import ModelConfig
from rowcall.models.pretrained import load_model


class Encoder:
    def __init__(self, config: ModelConfig) -> None:
        model = load_model(config.name)
        if config.adapter:
            PeftModel.from_pretrained(model, config.adapter)  # adds its layers in place
        self._decoder = model.get_decoder().eval().to("cuda" if torch.cuda.is_available() else "cpu")

    @torch.inference_mode()
    def last_state(self, ids: list[int]) -> list[float]:
        output = self._decoder(input_ids=torch.tensor([ids], device=self._decoder.device), use_cache=False)
        return [round(value, 4) for value in output.last_hidden_state[0, -1].float().tolist()]
