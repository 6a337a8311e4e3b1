import pytest

from octavo.sources import cache


def test_a_key_covers_the_code_that_it_names_and_refuses_a_glob_that_matches_nothing():
    assert cache.made_by((), "core/*.py") != cache.made_by((), "core/*.py", "config/*.py")
    with pytest.raises(FileNotFoundError, match=r"moved/\*\.py"):
        cache.made_by((), "core/*.py", "moved/*.py")
