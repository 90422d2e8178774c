"""Settings name their secrets as ${VARIABLE}, so that no secret is saved or shown."""

import os
import re
from collections.abc import Mapping
from typing import Any

from driftgrid.errors import ConfigurationError

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = (
    r"password|passwd|passphrase|secret|token"
    r"|(api|access|account|secret|private|shared|service|license)[._-]?key"
)
# Azure's keys end in the account's host name.
_SECRET_KEY = re.compile(
    rf"({_SECRET_NAME}|[._-](key|pwd)|key\.pem|user\.info|auth-params|basic-auth|authorization"
    r"|credentials?(\.json)?)$|azure\.(account\.key|sas|account\.oauth2\.client\.secret)"
    r"\.(?!token\.provider)",
    re.IGNORECASE,
)
# As in a JAAS configuration, a connection string or a URL, which hold a secret among other things.
_EMBEDDED_SECRET = re.compile(
    rf"""({_SECRET_NAME}|\bsig)\s*=\s*(?!["']?\$\{{)["']?[^\s"']"""
    r"|://[^/\s:@]*:(?!\$\{)[^/\s@]+@|\b(Bearer|Basic) (?!\$\{)\S|PRIVATE KEY-----",
    re.IGNORECASE,
)


def validate_secret_references(table: str, properties: Mapping[str, Any]) -> None:
    for key, value in properties.items():
        is_literal_secret = _SECRET_KEY.search(key) and not _REFERENCE.search(str(value))
        if is_literal_secret or _EMBEDDED_SECRET.search(str(value)):
            raise ConfigurationError(
                f"{table}.{key} holds a secret, and settings are saved. Put the secret in an "
                "environment variable, and write '${ITS_NAME}' here, in single quotes."
            )


def validate_no_credentials(address: str) -> None:
    if re.match(r"\w+://[^/]*@", address):
        raise ConfigurationError(
            "An address cannot hold a user name or password, since addresses are saved. "
            "Take credentials from the environment instead."
        )


def list_secret_keys(properties: Mapping[str, Any]) -> list[str]:
    """The keys whose values come from the environment."""
    return [key for key, value in properties.items() if _REFERENCE.search(str(value))]


def resolve_secrets(properties: Mapping[str, Any]) -> dict[str, str]:
    """The properties as text, with each reference replaced by its variable."""

    def get_variable(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise ConfigurationError(f"The environment variable {reference[1]} is not set.")
        return os.environ[reference[1]]

    return {
        key: str(value).lower()
        if isinstance(value, bool)
        else _REFERENCE.sub(get_variable, str(value))
        for key, value in properties.items()
    }
