"""Import of the classes that a config names as `module:Class`.

A module beside a config is executed in isolation: neither it nor the modules that it imports from
its directory stay in `sys.modules`, so two configs may each have their own `my_models.py`.
"""

import importlib
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from limberjax.errors import InputError, make_unknown_name_error

# Executing these again would create a second copy of the running program.
_NEVER_LOCAL = ("limberjax", "__main__")


class ClassReference:
    """A class that a config names as `module:Class`.

    It is not a dataclass, so that a dump of the config keeps it whole. `str` gives a name that
    resolves from any directory.

    Attributes:
        model_class: The class.
        module: The dotted name of its module.
        class_name: Its name in that module.
        directory: The absolute directory that holds the module; None if it is installed.
        source_files: By module name, the module's file and those that it imported from `directory`.
    """

    def __init__(self, text: str, base_directory: Path) -> None:
        """Import `[directory/]module:Class` from `base_directory`, or else as installed."""
        location, _, self.class_name = text.rpartition(":")
        parent, self.module = os.path.split(location.removesuffix(".py"))
        if not all(name.isidentifier() for name in [*self.module.split("."), self.class_name]):
            raise InputError(f"{text!r} must have the form module:Class, such as my_models:Model.")
        # Path.expanduser raises for an unknown user.
        directory = (base_directory / os.path.expanduser(parent)).resolve()  # noqa: PTH111
        self.directory = directory if _has_module(directory, self.module) else None
        if self.directory is None and parent:
            raise InputError(f"There is no module {self.module} in {directory}.")
        with _wrap_import_errors(self.module, directory):
            if self.directory is None:
                module = importlib.import_module(self.module)
                self.source_files = _get_source_files({self.module: module})
            else:
                module, self.source_files, _ = _import_local_module(directory, self.module)
        self.model_class = _get_class(module, self.class_name)

    @property
    def name(self) -> str:
        """`module:Class`, without the directory."""
        return f"{self.module}:{self.class_name}"

    @property
    def path(self) -> Path | None:
        """The module's file; None if it has none, as for `__main__` in a notebook."""
        return self.source_files.get(self.module)

    def __str__(self) -> str:
        return self.name if self.directory is None else str(self.directory / self.name)

    def __repr__(self) -> str:
        return f"ClassReference({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassReference) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[type, tuple[str, Path]]:
        # Pickle cannot find a class whose module is not in sys.modules.
        return ClassReference, (str(self), Path(os.devnull))


class _LocalModule(NamedTuple):
    module: ModuleType
    source_files: dict[str, Path]
    sources: list[bytes | None]


_local_modules: dict[tuple[Path, str], _LocalModule] = {}
_import_lock = threading.RLock()


def _import_local_module(directory: Path, name: str) -> _LocalModule:
    """Execute a module, unless it was executed before and none of its sources has changed."""
    with _import_lock:
        cached = _local_modules.get((directory, name))
        if cached and cached.sources == _read_sources(cached.source_files):
            return cached
        with _isolate_imports(directory, name):
            module = importlib.import_module(name)
            files = _get_source_files(_find_local_modules(directory))
        if name not in files:
            raise InputError(f"Python's own module {name} hides the one in {directory}. Rename it.")
        _local_modules[directory, name] = _LocalModule(module, files, _read_sources(files))
        return _local_modules[directory, name]


@contextmanager
def _isolate_imports(directory: Path, name: str) -> Iterator[None]:
    """Put `directory` first on the import path, and restore the interpreter's state afterwards."""
    package = name.partition(".")[0]
    hidden = _find_local_modules(directory) | {
        key: module for key, module in sys.modules.copy().items() if key.split(".")[0] == package
    }
    for key in hidden:
        del sys.modules[key]
    # Cached bytecode is matched by size and whole seconds, so it can outlive an edit.
    dont_write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for key in _find_local_modules(directory).keys() | {package}:
            sys.modules.pop(key, None)
        sys.modules.update(hidden)
        sys.path.remove(str(directory))
        sys.dont_write_bytecode = dont_write_bytecode


def _find_local_modules(directory: Path) -> dict[str, ModuleType]:
    """Find the entries of `sys.modules` that were imported with `directory` as their root."""
    local = {}
    for name, module in sys.modules.copy().items():
        package = name.partition(".")[0]
        # Attribute access would trigger the import of a lazy module.
        namespace = object.__getattribute__(module, "__dict__") if _is_module(module) else {}
        location = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), "")
        root = f"{directory / package}"
        is_local = location in (root, f"{root}.py") or f"{location}".startswith(root + os.sep)
        if is_local and package not in _NEVER_LOCAL:
            local[name] = module
    return local


def _is_module(entry: object) -> bool:
    return issubclass(type(entry), ModuleType)


def _has_module(directory: Path, name: str) -> bool:
    path = directory.joinpath(*name.split("."))
    has_file = path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()
    return has_file and name.partition(".")[0] not in _NEVER_LOCAL


def _get_source_files(modules: dict[str, ModuleType]) -> dict[str, Path]:
    files = {name: getattr(module, "__file__", None) for name, module in sorted(modules.items())}
    return {name: Path(file).resolve() for name, file in files.items() if file}


def _read_sources(files: dict[str, Path]) -> list[bytes | None]:
    return [path.read_bytes() if path.is_file() else None for path in files.values()]


def _get_class(module: ModuleType, class_name: str) -> type:
    if not hasattr(module, class_name):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        error = make_unknown_name_error("class", class_name, classes)
        raise InputError(f"The module {module.__name__} has no {class_name}. {error}")
    if not isinstance(found := getattr(module, class_name), type):
        raise InputError(
            f"{module.__name__}:{class_name} must be a class, but has type {type(found).__name__}."
        )
    return found


@contextmanager
def _wrap_import_errors(name: str, directory: Path) -> Iterator[None]:
    """Convert any failure of a user's module to an `InputError` that gives its location."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module {name} in {directory}, and none is installed."
            ) from None
        frames = traceback.extract_tb(error.__traceback__)
        locations = [
            f" ({Path(frame.filename).name}, line {frame.lineno})"
            for frame in frames
            if frame.name == "<module>"
        ]
        raise InputError(
            f"Importing {name} raised {type(error).__name__}: {error}{''.join(locations[:1])}"
        ) from error
