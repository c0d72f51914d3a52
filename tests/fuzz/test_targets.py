"""Each fuzz target, briefly: on its seeds, and on seeds with pieces spliced in."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz import targets
from tests.fuzz.seeds import SEEDS

pytestmark = pytest.mark.filterwarnings("ignore:Possible:FutureWarning")  # from `re`, on `[[`
START_PROGRAMS = ("shell_exclusions", "path_patterns", "git_config", "git_index")


@pytest.fixture(params=SEEDS)
def name(request):
    if request.param == "javascript_regex" and not shutil.which("node"):
        pytest.skip("needs node")
    return request.param


@st.composite
def mutations(draw, seeds):
    data = draw(st.sampled_from(seeds.inputs))
    pieces = st.binary(max_size=3) | st.sampled_from([b"", *seeds.words])
    for _ in range(draw(st.integers(1, 3))):
        at, piece = draw(st.integers(0, len(data))), draw(pieces)
        data = data[:at] + piece + data[at + draw(st.sampled_from([0, 1, len(piece)])) :]
    return data


def test_the_seeds_get_as_far_as_the_comparison(name):
    compared = [data for data in SEEDS[name].inputs if getattr(targets, name)(data)]
    assert compared


def test_no_input_near_a_seed_shows_a_fault(name):
    @settings(max_examples=25 if name in START_PROGRAMS else 60)
    @given(mutations(SEEDS[name]))
    def check(data):
        getattr(targets, name)(data)

    check()
