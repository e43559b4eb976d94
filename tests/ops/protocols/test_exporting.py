import numpy as np
import pytest

import tape

SAVES = {
    "save": np.save,
    "savez": lambda path, x: np.savez(path, a=np.ones(2), b=x),
    "savetxt": np.savetxt,
    "tofile": lambda path, x: x.tofile(path),
    "dump": lambda path, x: x.dump(path),
}


@pytest.mark.parametrize("name", SAVES)
def test_saving_a_tracked_tensor_is_refused_before_the_file_is_touched(name, tmp_path):
    path = tmp_path / ("kept.npz" if name == "savez" else "kept.npy")
    path.write_text("before")
    with tape.Tape() as t:
        x = t.watch(np.ones(2))
        with pytest.raises(tape.GradientLostError, match="saved to a file"):
            SAVES[name](path, x)
    assert path.read_text() == "before"
    SAVES[name](path, x)
    assert path.read_bytes() != b"before"


def test_a_scalar_has_floats_methods():
    x = tape.tensor([1.5, 2.0])
    assert (x[0].is_integer(), x[1].is_integer()) == (False, True)
    assert (x[0].as_integer_ratio(), x[0].hex()) == ((3, 2), (1.5).hex())
