"""Downloads from the Hugging Face hub, with errors that say what to do."""

import re
from pathlib import Path

from extrabert.errors import NotFoundError

_SECONDS_IN_A_DAY = 86_400


def is_repository_name(name: str) -> bool:
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) is not None


def network_error() -> type[Exception]:
    """The base of failed requests and lost connections, from whichever HTTP library this hub client uses."""
    from huggingface_hub.errors import HfHubHTTPError

    return next(base for base in HfHubHTTPError.__mro__ if base.__name__ == "HTTPError")


def download(name: str, patterns: list[str], *, revision: str | None = None, kind: str = "model") -> Path:
    """Return a cached folder with the repository's files that match `patterns`. Offline, the cache alone serves."""
    from huggingface_hub import constants, errors, snapshot_download  # Slow to import, and local files do not need it.

    # People set a huge timeout to mean none, and the hub's HTTP library overflows on one of over 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _SECONDS_IN_A_DAY)
    try:
        return Path(snapshot_download(name, repo_type=kind, revision=revision, allow_patterns=patterns))
    except errors.RevisionNotFoundError as error:
        raise NotFoundError(f"{name} has no revision {revision!r}. Give a branch, tag or commit of it.") from error
    except errors.GatedRepoError as error:
        raise NotFoundError(f"{name} is gated. Ask for access on its hub page, then run `hf auth login`.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise NotFoundError(
            f"{name!r} is neither a folder nor a {kind} on the hub. Check the spelling. "
            "If it is private, run `hf auth login`."
        ) from error
    except (errors.LocalEntryNotFoundError, network_error()) as error:
        raise NotFoundError(
            f"{name!r} is not a folder, is not whole in the cache, and the hub did not serve it. Check the spelling, "
            f"the network and HF_HUB_OFFLINE, or give a folder that holds the {kind}."
        ) from error
