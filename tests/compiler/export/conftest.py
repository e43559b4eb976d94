import pytest

import tape


@pytest.fixture
def exported(tmp_path):
    """Exports a function to `tmp_path / "model"`, and loads it."""

    def round_trip(f, *args, **kwargs):
        tape.function(f).export(tmp_path / "model", *args, **kwargs)
        return tape.load_function(tmp_path / "model")

    return round_trip
