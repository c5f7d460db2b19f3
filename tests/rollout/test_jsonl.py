"""JSONL files as people save them."""

import json

import pytest

from rowcall.configs.errors import InputError
from rowcall.rollout.store.jsonl import read_jsonl

RECORDS = [{"a": 1}, {"a": 2}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        f"```jsonl\n{LINES}```\n",
        f"# mine\n\n// two\n{LINES}",
        LINES.replace("\n", ",\r\n"),
    ],
)
def test_every_way_to_save_the_records_gives_the_same_ones(tmp_path, saved):
    (path := tmp_path / "own.jsonl").write_text(saved)
    assert list(read_jsonl(path, dict[str, int])) == RECORDS


def test_a_wrong_item_of_an_array_is_named(tmp_path):
    (path := tmp_path / "own.jsonl").write_text('[{"a": 1}, {"a": "x"}]')
    with pytest.raises(InputError, match="item 2: a"):
        list(read_jsonl(path, dict[str, int]))
