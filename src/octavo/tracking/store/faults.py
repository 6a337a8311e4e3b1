"""Turning what MLflow, its database and its artifact store raise into one message with a remedy."""

import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException

from octavo.core.errors import OctavoError
from octavo.sources.urls import scrub
from octavo.tracking.store.location import Location

_LIBRARIES = ("alembic", "boto", "mlflow", "psycopg", "requests", "sqlalchemy", "sqlite3", "urllib3")
_EXTRAS = {"boto3": "s3", "botocore": "s3", "psycopg": "postgres"}

# MLflow wraps most faults in one exception with one code, so only their words tell them apart.
_SCHEMA = r"out-of-date database schema|Can't locate revision"
_DAMAGED = r"file is not a database|disk image is malformed"
_REFUSED = (
    r"error code 40[13]|40[13] Client Error|UNAUTHENTICATED|PERMISSION_DENIED|authentication failed"
    r"|no password supplied|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|Unable to locate credentials"
)
_UNREACHABLE = (
    r"Max retries exceeded|error code 50[234]|timeout exception|timed out|Connection (aborted|broken|refused|reset)"
    r"|connection failed|connection to server|closed the connection|failed to resolve host|Could not connect"
)
_STRANGER = r"not in a valid JSON format|error code 40[45] "


@contextmanager
def explained(location: Location) -> Iterator[None]:
    """Also keeps MLflow's own logging quiet, which has tracebacks and addresses with their passwords."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("mlflow", "alembic", "urllib3"))}
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "")
        remedy = f'Octavo\'s "{extra}" extra' if extra else f'it: "pip install {error.name}"'
        raise OctavoError(f"the MLflow store at {location} needs the package {error.name}. Install {remedy}.") from None
    except Exception as error:
        if not (isinstance(error, OSError) or type(error).__module__.startswith(_LIBRARIES)):
            raise
        raise OctavoError(_explain(error, location)) from None
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def is_absent(error: MlflowException) -> bool:
    """Whether the error only says that there is no such thing. A missing alias counts as an invalid value."""
    return bool(error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"))


def is_worth_retrying(error: MlflowException) -> bool:
    """True of a clash with another publisher, and of a write whose answer was lost, which MLflow won't send again."""
    if _mentions(error, "Connection aborted") and not _mentions(error, "Max retries exceeded"):
        return True
    return not _mentions(error, "|".join((_SCHEMA, _DAMAGED, _REFUSED, _UNREACHABLE, _STRANGER)))


def _headline(error: Exception) -> str:
    """Later lines quote SQL with its values, which are the user's words and not the fault's."""
    return scrub(str(error)).strip().partition("\n")[0]


def _mentions(error: Exception, pattern: str) -> bool:
    return re.search(pattern, f"{getattr(error, 'error_code', '')} {_headline(error)}") is not None


def _explain(error: Exception, location: Location) -> str:
    store = f"the MLflow store at {location}"
    detail = _headline(error)[:300].rstrip(".")
    if _mentions(error, _SCHEMA):
        return (
            f"{store} was made by another MLflow release. If that was an older one, back the store up and run "
            f"`mlflow db upgrade {shlex.quote(scrub(location.uri))}`; if it was a newer one, upgrade MLflow."
        )
    if _mentions(error, _DAMAGED):
        return f"{store} is damaged ({detail}). Restore a backup, or move it away and run `dvc repro` to start anew."
    if _mentions(error, _REFUSED):
        return (
            f"{store} refused the credentials ({detail}). Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD "
            "or MLFLOW_TRACKING_TOKEN, and the AWS_* variables where artifacts go straight to S3."
        )
    if not location.file and _mentions(error, _UNREACHABLE):
        return (
            f"could not reach {store}, or the place where it keeps files. Start it or correct MLFLOW_TRACKING_URI, "
            "then run the command again: it carries on where it stopped."
        )
    if _mentions(error, _STRANGER):
        return f"what answers at {location} is not an MLflow server, or not of release 3 or later. Correct the URI."
    return f"{store} failed: {detail}. Mend that and run the command again: it carries on where it stopped."
