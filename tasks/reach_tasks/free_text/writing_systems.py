"""Which writing systems an encoder can read, and the advice for a fleet that is written in another."""

import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from reach_routing.model.fleet import Fleet
from reach_tasks.settings import DEFAULT_ENCODER, settings

if TYPE_CHECKING:
    from tokenizers import Tokenizer

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
#: With fewer tokens than this in a script, an encoder only spells it out.
_TOKENS_OF_A_KNOWN_SCRIPT = 600


def known_scripts(tokenizer: "Tokenizer") -> set[str]:
    ends = (tokenizer.decode([number])[-1:] for number in range(0, tokenizer.get_vocab_size(), 10))
    tokens = Counter(_script(end) for end in ends if end.isalpha())
    return {script for script, tenth in tokens.items() if tenth * 10 >= _TOKENS_OF_A_KNOWN_SCRIPT}


def legible(text: str, known: Collection[str]) -> float:
    """The share of its letters that are in those scripts."""
    scripts = [_script(each) for each in text if each.isalpha()]
    return sum(each in known for each in scripts) / len(scripts) if scripts else 1


def encoder_advice(fleet: Fleet) -> str | None:
    """It downloads nothing and loads no model."""
    examples = {text for card in fleet.agents for each in card.capabilities for text in each.examples}
    if all(map(str.isascii, examples)) or not (known := _scripts_of(settings().encoder)):
        return None
    if 2 * (unread := sum(legible(text, known) <= 0.5 for text in examples)) <= len(examples):
        return None
    return (
        f"the encoder {settings().encoder} cannot read the script of {unread} of the fleet's {len(examples)} examples,"
        f" so free text is matched by its characters alone; give the control pool REACH_ENCODER={MULTILINGUAL}"
    )


def _scripts_of(name: str) -> set[str] | None:
    """None where that is not known here, or there is no better encoder to name."""
    if name in (DEFAULT_ENCODER, MULTILINGUAL):
        return {"LATIN"} if name == DEFAULT_ENCODER else None
    try:
        from huggingface_hub import hf_hub_download

        if not (file := Path(name).expanduser() / "tokenizer.json").is_file():
            file = Path(hf_hub_download(name, "tokenizer.json", local_files_only=True))
        return _scripts_in(file)
    except Exception:  # the extra or the encoder may be on the control pool's machine alone
        return None


@cache
def _scripts_in(file: Path) -> set[str]:
    from tokenizers import Tokenizer

    return known_scripts(Tokenizer.from_file(str(file)))


@cache
def _script(letter: str) -> str:
    return unicodedata.name(letter, "").replace("-", " ").partition(" ")[0]
