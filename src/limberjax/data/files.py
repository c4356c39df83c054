"""Opening users' files, with errors that name them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from limberjax.data.schema import ModelT, validate_document
from limberjax.data.yaml_text import parse_yaml
from limberjax.errors import InputError


@contextmanager
def wrap_read_errors(path: Path, description: str) -> Iterator[None]:
    """Convert any failure to read `path` into an `InputError` that names the file."""
    if not path.is_file():
        reason = "is a directory" if path.is_dir() else "does not exist"
        raise InputError(f"The {description} {path} {reason}.")
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # file libraries raise every type on a damaged file
        raise InputError(f"Cannot read the {description} {path}: {error}") from error


def read_yaml(path: Path, description: str, schema: type[ModelT]) -> ModelT:
    """Read a YAML file and validate it against `schema`. Paths in it are relative to the file."""
    with wrap_read_errors(path, description):
        document = parse_yaml(path.read_bytes())
    return validate_document(document, schema, f"the {description} {path}", path.parent)
