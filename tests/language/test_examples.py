import pytest

from projector.cli.preview import preview
from tests.support.examples import EXAMPLES, FOLDER
from tests.support.folding import strict_json

each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)


@each_example
def test_preview_gives_the_expected_rows(example, capsys):
    assert preview(example.resource, example.path("events"), None) == 0
    out, err = capsys.readouterr()
    assert [strict_json(line) for line in out.splitlines()] == example.lines("expected")
    assert err == ("dropped by rule: 2 Duplicate\n" if example.name == "stocklevels" else "")


@each_example
def test_preview_gives_the_expected_published_records(example, capsys):
    assert preview(example.resource, example.path("events"), None, published=True) == 0
    assert [strict_json(line) for line in capsys.readouterr().out.splitlines()] == example.published


@each_example
def test_an_example_is_named_as_its_file_and_listed(example):
    assert example.resource.name == example.name
    assert f"[{example.name}](" in (FOLDER / "README.md").read_text()
