"""Reaching S3, Google Cloud Storage and web servers, through tensorstore."""

from __future__ import annotations

import base64
import functools
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ooc.errors import Error, require, without_secrets
from ooc.storage.temporary import TemporaryFolder

Settings = tuple[tuple[str, Any], ...]  # all that a connection depends on, secrets included
_OPTIONS = {
    "s3": ("endpoint_url", "region", "key", "secret", "token", "profile", "anon", "timeout"),
    "gs": ("endpoint_url", "key", "secret", "anon", "timeout"),
    "http": ("headers", "timeout"),
    "https": ("headers", "timeout"),
}
_GOOGLE = "https://storage.googleapis.com"
_REFUSED = ("PERMISSION_DENIED", "UNAUTHENTICATED")
_UNREACHABLE = ("UNAVAILABLE", "ABORTED", "NOT_FOUND", "DEADLINE_EXCEEDED", "FAILED_PRECONDITION")
_RETRIES = {"max_retries": 5, "initial_delay": "0.2s"}
_IN_FLIGHT = {"limit": 128}  # callers keep within the budget


@functools.cache
def _load() -> tuple[Any, int]:
    return require("tensorstore", "zarr"), os.getpid()


def tensorstore() -> Any:
    module, owner = _load()
    if owner != os.getpid():  # it would abort the process
        raise Error(
            "Zarr cannot be used in a process forked from one that has used it, as tensorstore "
            "does not allow that: use threads, or the 'spawn' or 'forkserver' start method"
        )
    return module


@contextmanager
def translated(name: str, otherwise: type[Exception] = OSError) -> Iterator[None]:
    """Sort tensorstore's failures by their cause. Its details can repeat a request's secrets."""
    try:
        yield
    except TimeoutError:
        raise TimeoutError(f"{name}: the server does not answer") from None
    except ValueError as error:
        text = without_secrets(re.sub(r"(?s) \[\w[\w ]*='.*", "", str(error)))
        if code := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(code[1]), text, name) from None
        if status := re.search(r"http_response_code='(\d+)'", str(error)):
            text += f" (HTTP {status[1]})"
        if text.startswith(_REFUSED):
            raise PermissionError(f"{name}: {text}") from None
        is_remote = status or text.startswith(_UNREACHABLE)
        raise (OSError if is_remote else otherwise)(f"{name}: {text}") from None


def settle(url: str, storage_options: Mapping[str, Any] | None) -> tuple[str, Settings]:
    """The address without its secrets, and the settings."""
    scheme = url.partition("://")[0]
    given = {key: value for key, value in (storage_options or {}).items() if value is not None}
    if scheme == "gs" and given.get("token") == "anon":  # as gcsfs spells it
        given["anon"] = bool(given.pop("token"))
    if unknown := set(given) - set(known := _OPTIONS[scheme]):
        raise ValueError(f"unknown storage_options {sorted(unknown)} for {scheme}://: use {known}")
    if ("key" in given) != ("secret" in given):
        raise ValueError("storage_options needs both of key and secret, or neither")
    env = os.environ.get
    if scheme == "s3":
        given.setdefault("endpoint_url", env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL"))
        given.setdefault("region", env("AWS_REGION") or env("AWS_DEFAULT_REGION"))
    elif scheme == "gs":
        if given.get("anon") or given.keys() & {"key", "endpoint_url"}:  # it also speaks as S3 does
            given = {"endpoint_url": _GOOGLE, "region": "auto", "anon": "key" not in given} | given
    else:
        url, given = _settle_web(url, given)
    return url.rstrip("/"), tuple(sorted(pair for pair in given.items() if pair[1]))


def _settle_web(url: str, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    parts, headers = urlsplit(url), dict(given.get("headers", {}))
    user, at, host = parts.netloc.rpartition("@")
    if at:
        headers["Authorization"] = "Basic " + base64.b64encode(unquote(user).encode()).decode()
    lines = tuple(f"{name}: {value}" for name, value in headers.items())
    if not all(re.fullmatch(r"[\w-]+: [ -~]*", line, re.ASCII) for line in lines):
        raise ValueError("headers must have names of letters, digits and '-', and values of ASCII")
    settings = given | {"headers": lines, "query": parts.query}
    return f"{parts.scheme}://{host}{unquote(parts.path)}", settings


@functools.cache
def _key_folder(key: str, secret: str, token: str | None) -> TemporaryFolder:
    """tensorstore takes keys only from files. This folder is private, and goes with the process."""
    text = f"[default]\naws_access_key_id={key}\naws_secret_access_key={secret}\n"
    folder = TemporaryFolder()
    Path(folder.path, "keys").write_text(text + (f"aws_session_token={token}\n" if token else ""))
    return folder


def _credentials(options: dict[str, Any]) -> dict[str, str]:
    if options.get("anon"):
        return {"type": "anonymous"}
    if "key" in options:
        file = _key_folder(options["key"], options["secret"], options.get("token")).path + "/keys"
        files = {"credentials_file": file, "config_file": os.devnull}
        return {"type": "profile", "profile": "default", **files}
    if "profile" in options:
        return {"type": "profile", "profile": options["profile"]}
    if "AWS_ACCESS_KEY_ID" in os.environ:
        return {"type": "environment"}
    # Amazon's chain ends at the instance metadata service, which other providers have no use for.
    return {"type": "profile" if "endpoint_url" in options else "default"}


@functools.lru_cache(maxsize=32)
def connect(scheme: str, host: str, settings: Settings) -> Any:
    """The key-value store of a whole bucket or server."""
    options = dict(settings)
    spec: dict[str, Any]
    if scheme.startswith("http"):
        query = "?" + options["query"] if "query" in options else ""
        spec = {"driver": "http", "base_url": f"{scheme}://{host}{query}", "path": "/"}
        spec["headers"] = list(options.get("headers", ()))
    elif scheme == "gs" and "endpoint_url" not in options:
        spec = {"driver": "gcs", "bucket": host}
    else:
        spec = {"driver": "s3", "bucket": host, "aws_credentials": _credentials(options)}
        spec |= {"endpoint": options.get("endpoint_url"), "aws_region": options.get("region")}
    spec[f"{spec['driver']}_request_retries"] = _RETRIES
    spec[f"{spec['driver']}_request_concurrency"] = _IN_FLIGHT
    return tensorstore().KvStore.open({k: v for k, v in spec.items() if v}).result()
