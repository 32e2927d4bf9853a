"""Tenants: whom a task is for."""

import re
from typing import Annotated

from pydantic import AfterValidator

from reach_routing.common.fields import Text

DEFAULT_TENANT = "default"
#: Reach's own tenants start with this, and take nothing from the fleet's `default`.
RESERVED_PREFIX = "reach."
#: For webhooks, summaries and envelope responses.
SYSTEM_TENANT = f"{RESERVED_PREFIX}system"


def own_tenant(owner: str) -> str:
    """That of a task which names none: its token's name, or `agent:ID`."""
    return owner or DEFAULT_TENANT


def _tenant_name(text: str) -> str:
    if not (text.isprintable() and re.fullmatch(r"\w[^\s|*?\[\]]{0,159}", text)):
        raise ValueError(
            f"{text[:170]!r} is not a tenant's name: start with a letter or a digit, "
            "and use up to 160 characters, with no space and none of | * ? [ ]"
        )
    return text


TenantName = Annotated[Text, AfterValidator(_tenant_name)]
