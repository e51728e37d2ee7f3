"""The user's own modules, found without importing them, and the packages that they stand on."""

import ast
import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import psutil

from rl_runner.storage.sources.bytecode import Uses
from rl_runner.storage.sources.source_record import DIGEST_LENGTH
from rl_runner.system.imports import current_folder_importable

TOOLS = {
    *("IPython", "matplotlib", "rich", "seaborn", "tqdm", "_pytest", "pytest", "threading"),
    *("logging", "mlflow", "tensorboard", "tensorboardX", "wandb"),
}
"""Packages that only show or record, so that no result rests on them."""
_LIBRARIES = {
    *("gymnasium", "numpy", "pandas", "PIL", "rl_runner", "scipy", "torch", "typing_extensions"),
    *("cloudpickle", "hydra", "joblib", "omegaconf", "optuna", "psutil", "yaml"),
}
"""Packages that hold no env, or give a changed env a new id, as Gymnasium does."""
_NOT_THE_USERS = (Path(__file__).parents[2], Path(sysconfig.get_path("stdlib")))
TEXTS_AT_IMPORT: dict[Path, bytes] = {}


class Outline(NamedTuple):
    """What a module's text says, leaving out what runs only when it is the program."""

    digest: str
    """A word for the text, and one that comments and layout leave alone."""
    uses: Uses


def digest_of(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:DIGEST_LENGTH]


@cache
def is_users(file: str | Path | None) -> bool:
    """An editable install counts, since its files lie outside site-packages."""
    path = Path(file or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or any(
        part.name in _installed_in(str(part.parent))
        for part in (path, *path.parents)
        if str(part.parent) in sys.path
    )
    return bool(file) and not is_installed and not any(map(path.is_relative_to, _NOT_THE_USERS))


@cache
def _installed_in(folder: str) -> set[str]:
    """As by `pip install --target`."""
    records = (each.read_text("RECORD") or "" for each in metadata.distributions(path=[folder]))
    return {name for record in records for name in re.findall(r"^[^/,\n]+", record, re.MULTILINE)}


def user_modules(names: Iterable[str]) -> tuple[dict[str, Path], set[str]]:
    """Those of `names` and all that they import, even in a function, by their path under code/.

    Also gives the installed packages that they import.
    """
    pending, seen, found, packages = list(names), set(), {}, set()
    while pending:
        if (name := pending.pop()) in seen or not name:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        pending.append(parent)
        if (file := module_file(name)) is None:
            continue
        if not is_users(file):
            packages.add(name.partition(".")[0])
            continue
        is_package = file.stem == "__init__"
        found[name.replace(".", "/") + "/__init__" * is_package + file.suffix] = file
        for imported in outline_in_use(name, file).uses.imports:
            with suppress(ImportError):
                package = name if is_package else parent
                pending.append(importlib.util.resolve_name(imported, package))
    return dict(sorted(found.items())), packages - TOOLS - _LIBRARIES - sys.stdlib_module_names


def module_name(place: str) -> str:
    return os.path.splitext(place)[0].removesuffix("/__init__").replace("/", ".")


def module_file(name: str) -> Path | None:
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
        return Path(file).absolute() if isinstance(file, str) and os.path.isfile(file) else None
    top, *rest = name.split(".")
    with suppress(ImportError, ValueError), current_folder_importable():
        if spec := importlib.util.find_spec(top):  # with a dot in it, it would import the parents
            stems = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
            files = [f for stem in stems for f in (stem / "__init__.py", Path(f"{stem}.py"))]
            candidates = files if rest else [Path(spec.origin or "")]
            return next((file.absolute() for file in candidates if file.is_file()), None)
    return None


def outline_in_use(name: str, file: Path) -> Outline:
    """An edit on disk does not reach a module that has been imported."""
    if name not in sys.modules:
        return outline_of(file.read_bytes())
    text = TEXTS_AT_IMPORT[file] if file in TEXTS_AT_IMPORT else _text_imported_early(name, file)
    return outline_of(text)


@cache
def _text_imported_early(name: str, file: Path) -> bytes:
    """Before rl_runner was. Importing an edited file would have written its bytecode again."""
    bytecode = getattr(sys.modules[name], "__cached__", None) or ""
    if not sys.dont_write_bytecode and os.access(bytecode, os.W_OK):
        compiled = max(os.path.getmtime(bytecode), psutil.Process().create_time())
        if file.stat().st_mtime > compiled:
            return b"'an older text, which is no longer on disk'"
    return file.read_bytes()


@lru_cache(maxsize=1024)
def outline_of(text: bytes) -> Outline:
    try:
        tree = ast.parse(text)
        tree.body = [node for node in tree.body if not _is_main_block(node)]
        uses = Uses(compile(tree, "", "exec"))
    except (SyntaxError, ValueError):  # an extension module, or an edit that is half done
        return Outline(digest_of(text), Uses(compile("", "", "exec")))
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    return Outline(f"{digest_of(text)} {digest_of(ast.unparse(tree).encode())}", uses)


def _is_main_block(node: ast.stmt) -> bool:
    is_if = isinstance(node, ast.If) and not node.orelse
    return is_if and ast.unparse(node.test) == "__name__ == '__main__'"  # type: ignore[attr-defined]


def package_version(name: str) -> str | None:
    """One that was installed from a folder or a repository may change and keep its number."""
    owner = name if any(metadata.distributions(name=name)) else _distributions().get(name, [""])[0]
    if not owner:
        return None
    found = metadata.distribution(owner)
    if not found.read_text("direct_url.json"):
        return found.version
    files = re.findall(r"^.*\.py,.*$", found.read_text("RECORD") or "", re.MULTILINE)
    return f"{found.version}+{digest_of(repr(sorted(files)).encode())}"


_distributions = cache(metadata.packages_distributions)
