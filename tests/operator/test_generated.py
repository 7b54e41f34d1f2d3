import pytest

from projector.spec import generate
from tests.cluster.tools import ROOT


@pytest.mark.parametrize("path", generate.files(), ids=str)
def test_a_generated_file_matches_the_models(path):
    assert (ROOT / path).read_text() == generate.files()[path], "run `make generate`"
