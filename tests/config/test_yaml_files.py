"""What config.yaml holds reads back as it was, in a report and under `--config`."""

import pytest

from rl_runner.config.yaml_files import (
    config_to_yaml,
    read_config_file,
    read_stored_config,
    require_recordable,
    resolve_interpolations,
)
from rl_runner.errors import InputError

NUMBERS = ["1e3", "-1.5E3", "1_0e+2", ".5e3", "007", "09", "1:30", "0x1f", ".inf", "nan", "1."]
WORDS = ["y", "no", "null", "~", "", "2024-01-02", "é 実験", "a\nb", "${x}", "\\${x}", "a: b"]


def test_text_that_looks_like_something_else_stays_text(tmp_path):
    texts = {text: text for text in NUMBERS + WORDS if "$" not in text}
    keys = {"algo": {"list": NUMBERS + WORDS, "numbers": [1e3, 1e-5, 1e22, 7]}, "env": texts}
    require_recordable(keys)
    (file := tmp_path / "config.yaml").write_text(config_to_yaml(keys), encoding="utf-8")
    assert read_stored_config(file) == keys
    assert resolve_interpolations(read_config_file(file)) == keys


def test_omegaconfs_mark_of_a_missing_value_is_refused():
    with pytest.raises(InputError, match=r"env\.name"):
        require_recordable({"env": {"name": "???"}})
