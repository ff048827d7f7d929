"""Text encoders, and the rule that text must not give the answer away."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from trapwatch_core.data.examples import Example
from trapwatch_core.errors import TrapwatchError
from trapwatch_train.loop import is_leader

_CONFIG_FOLDER = "text-model"


class TextEncoder(nn.Module):
    """The mean of a BERT-like model's outputs over the text's tokens. Zero for no text."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.width: int = model.config.hidden_size

    def forward(self, tokens: Tensor, token_mask: Tensor) -> Tensor:
        mask = token_mask.float()
        # A ready bias, and a finite one: a row with no tokens must not become NaN, even in float16.
        outputs: Tensor = self.model(input_ids=tokens, attention_mask=(mask[:, None, None] - 1) * 1e4)[0]
        return (outputs * (mask / mask.sum(1, keepdim=True).clamp(min=1))[..., None]).sum(1)


def pretrained_text_encoder(name: str) -> tuple[TextEncoder, str]:
    """The encoder, and its tokenizer as JSON."""
    import transformers

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer.to_str()
    except (OSError, ValueError) as error:
        raise TrapwatchError(
            f"cannot download or read the text model '{name}': give --text-model a folder that holds it, "
            "or another model, such as sentence-transformers/all-MiniLM-L6-v2"
        ) from error
    return TextEncoder(model), tokenizer


def save_text_config(encoder: TextEncoder, run: Path) -> None:
    if is_leader():
        encoder.model.config.save_pretrained(run / _CONFIG_FOLDER)


def text_encoder_of(run: Path) -> TextEncoder:
    """The run's architecture, without its weights."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(run / _CONFIG_FOLDER)
    return TextEncoder(transformers.AutoModel.from_config(config, attn_implementation="eager"))  # type: ignore[no-untyped-call]


def refuse_leaking_text(examples: list[Example]) -> None:
    """One text for each class is the label in other words: a model would read it, and fail on a trap."""
    texts = defaultdict(list)
    for example in examples:
        if example.text:
            texts[example.label].append(example.text)
    repeated = [own[0] for own in texts.values() if len(own) >= 3 and len(set(own)) == 1]
    if len(set(repeated)) > len(texts) / 2:
        raise TrapwatchError(
            "the text column has one text for each class, which gives the label away: "
            "put class descriptions in classes.csv, and text about one photo in the column"
        )
