"""A sentence encoder in ONNX form, from the Hugging Face hub or a folder."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from reach_routing.common.errors import ReachError
from reach_routing.free_text.likeness import Reading
from reach_routing.free_text.ngrams import Floats
from reach_tasks.free_text.writing_systems import known_scripts, legible

_MOST_TOKENS = 128
_MODELS = ("onnx/model.onnx", "model.onnx")
_POOLING = "1_Pooling/config.json"
_FILES = ["tokenizer.json", _POOLING, *_MODELS, *(f"{model}_data" for model in _MODELS)]
_POOLS: dict[str, Callable[[Floats], Floats]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
}
#: These have nothing in common, so their mean is what an encoder adds to every text.
_UNRELATED = (
    "please send the invoice to our accountant",
    "what is the boiling point of ethanol",
    "my dog keeps barking at night",
    "translate this paragraph into French",
    "who won the match yesterday",
    "restart the database server",
    "I would like to return these shoes",
    "how do volcanoes form",
    "write a poem about autumn",
    "the train was twenty minutes late",
    "is it safe to take aspirin with coffee",
    "turn the kitchen lights off",
    "when did the Roman empire fall",
    "find a cheap hotel near the beach",
    "my password no longer works",
    "can you recommend a good novel",
)


class Encoder:
    """Threads may share it. It runs on the calling thread, and without the GIL."""

    def __init__(self, name: str) -> None:
        folder = Path(name).expanduser() if Path(name).expanduser().is_dir() else _download(name)
        if not (model := _model_in(folder)):
            needed = f"tokenizer.json, and {' or '.join(_MODELS)}"
            raise _unusable(name, f"it should have {needed}; docs/guides/free-text.md shows how to export a model")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._pool = _POOLS[_pooling(folder / _POOLING)]
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(_MOST_TOKENS)
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            self._inputs = [each.name for each in self._session.get_inputs()]
            self._output = self._session.get_outputs()[0].name
            self._offset = np.mean([self.embed(text) for text in _UNRELATED], axis=0)
        except Exception as error:  # these libraries' errors have no other base
            raise _unusable(name, str(error)) from None
        self._folder, self._scripts = folder, known_scripts(self._tokenizer)

    def read(self, text: str) -> Reading:
        return Reading(text, _unit(self.embed(text) - self._offset), legible(text, self._scripts))

    def save(self, folder: Path) -> None:
        """As plain files, which load with no hub."""
        for name in (each for each in _FILES if (self._folder / each).is_file()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._folder / name, folder / name)

    def embed(self, text: str) -> Floats:
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        [[tokens]] = self._session.run([self._output], {name: feed[name] for name in self._inputs})
        return _unit(self._pool(np.atleast_2d(tokens)))


def _unit(vector: Floats) -> Floats:
    return np.divide(vector, np.linalg.norm(vector), dtype=np.float32)


def _model_in(folder: Path) -> Path | None:
    models = [folder / each for each in _MODELS if (folder / each).is_file()]
    return models[0] if models and (folder / "tokenizer.json").is_file() else None


def _pooling(path: Path) -> str:
    """How the tokens' vectors become one. sentence-transformers has written it in two ways."""
    config = json.loads(path.read_bytes()) if path.is_file() else {"pooling_mode": "mean"}
    flagged = [key.split("_")[2] for key, on in config.items() if key.startswith("pooling_mode_") and on]
    mode = str(config.get("pooling_mode", "+".join(flagged)))
    if mode not in _POOLS:
        raise ValueError(f"its pooling is {mode}, not one of {', '.join(_POOLS)}")
    return mode


def _download(name: str) -> Path:
    """A cached encoder is used as it is: no network is needed, and a restart never changes the routing."""
    from huggingface_hub import errors, snapshot_download

    try:
        with suppress(errors.LocalEntryNotFoundError):
            if _model_in(cached := Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=True))):
                return cached
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except errors.HFValidationError:
        raise _unusable(name, "there is no such folder, and it is not a hub name") from None
    except Exception as error:  # the hub's client lets through those of its transports
        cause = error.__cause__ or error
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (401, 403, 404):
            status = cause.response.status_code
            raise _unusable(name, f"there is no such folder, and the hub answers {status}") from None
        raise ReachError(
            "encoder_unavailable",
            f"cannot download the encoder {name} ({cause}); with no network, set REACH_ENCODER to a folder",
        ) from None


def _unusable(name: str, cause: str) -> ReachError:
    return ReachError("invalid_settings", f"REACH_ENCODER: cannot load {name}: {cause}")
