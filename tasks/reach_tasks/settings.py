"""Settings, from the environment, then `.env`, then what `reach up` left in `.reach/`."""

import getpass
import os
import socket
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

from dotenv import dotenv_values
from pydantic import BeforeValidator, Field, PositiveInt, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from reach_routing.common.errors import ReachError
from reach_routing.common.fields import Url, mistake_of
from reach_routing.common.limits import Limits

LOCAL_STATE = Path(".reach")
LOCAL_ENV = LOCAL_STATE / "env"
FLOWER_USER = "reach"
_DAY_S = 86_400
#: Redis refuses an expiry that is much further off, and a task could then never end.
Kept = Annotated[float, Field(gt=0, le=10**10)]

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="REACH_",
        env_file=(LOCAL_ENV, ".env"),
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
    )
    __hash__ = Limits.__hash__

    redis_url: SecretStr | None = None
    sentinel_master: str = "mymaster"
    sentinel_password: SecretStr | None = None
    #: Run on a Redis with no AOF, which forgets accepted tasks when it restarts.
    accept_data_loss: bool = False
    #: New tasks are refused above this share of `maxmemory`. The rest is for accepted tasks' results.
    memory_share: Annotated[float, Field(gt=0, le=1)] = 0.75

    #: A folder, or a bucket: `s3://`, `gs://` or `az://`.
    files_url: str | None = None

    #: `sqlite:///PATH` or `postgresql://…`. Finished tasks are copied there.
    archive_url: SecretStr | None = None

    admin_token: SecretStr | None = None
    #: What `reach serve` registers with; without it, the admin token.
    token: SecretStr | None = None
    flower_password: SecretStr | None = None
    #: The console links to it.
    flower_url: Url | None = None
    #: Where agents reach the gateway.
    public_url: Url = "http://127.0.0.1:8787"
    #: Private hosts and networks that a `callback_url` may name, with commas between.
    callback_allow: str = ""

    #: The ONNX encoder that matches free text, by hub name or folder.
    encoder: str = DEFAULT_ENCODER
    #: An OpenAI-compatible server, such as `https://HOST/v1`. With one, it reads every free-text request.
    llm_base_url: Url | None = None
    llm_model: str = ""
    llm_api_key: SecretStr | None = None
    llm_timeout_ms: PositiveInt = 60_000

    keep_succeeded_s: Kept = _DAY_S
    keep_finished_s: Kept = 7 * _DAY_S
    #: Unset: 30 days, or the setting above that was given for a task's kind.
    keep_archived_s: Kept | None = None
    keep_session_s: Kept = 7 * _DAY_S

    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)] = "INFO"

    def archived_s(self, setting: str) -> float:
        """How long the archive keeps the kind of task whose time in Redis is this `keep_…` setting."""
        return self.keep_archived_s or (getattr(self, setting) if setting in self.model_fields_set else 30 * _DAY_S)

    @model_validator(mode="after")
    def _ignore_local_archive_with_other_redis(self) -> Self:
        """The archive of `reach up` is for its own Redis, even where a process in its folder is given another."""
        if self.archive_url and (local := dotenv_values(LOCAL_ENV)):
            is_local = self.archive_url.get_secret_value() == local.get("REACH_ARCHIVE_URL")
            if is_local and self.redis_url != SecretStr(local.get("REACH_REDIS_URL") or ""):
                vars(self)["archive_url"] = None
        return self


@cache
def settings() -> Settings:
    try:
        return Settings()
    except ValidationError as invalid:
        mistake = mistake_of(invalid.errors()[0])
        raise ReachError("invalid_settings", f"REACH_{str(mistake.path[0]).upper()}: {mistake.cause}") from None
    except UnicodeDecodeError:
        raise ReachError("invalid_settings", ".env is not readable as text; save it as UTF-8") from None


@cache
def agent_secret(name: str) -> str | None:
    """A `REACH_AGENT_…` variable, which a card names for a header."""
    return os.environ.get(name) or dotenv_values(".env", encoding="utf-8-sig").get(name)


def local_author() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a container user with no name
        return socket.gethostname()
