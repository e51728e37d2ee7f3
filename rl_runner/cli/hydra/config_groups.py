"""Where the packaged config groups are, and what they hold."""

from pathlib import Path

GROUPS = ("algo", "env", "mode", "protocol", "preset")

# A wheel has conf/ inside the package, and a checkout has it alongside.
_PACKAGE = Path(__file__).resolve().parents[2]
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def group_options(group: str, config_dir: str | None = None) -> list[str]:
    folders = [CONF_DIR, *([Path(config_dir)] if config_dir else [])]
    return sorted({file.stem for folder in folders for file in (folder / group).glob("*.yaml")})
