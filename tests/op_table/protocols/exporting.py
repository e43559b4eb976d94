import io

import numpy as np

import tape
from tests.op_table.rows import Row, one_array


def saved(function):
    def save_and_load(x):
        function(file := io.BytesIO(), tape.stop_gradient(x))
        file.seek(0)
        loaded = np.loadtxt(file) if function is np.savetxt else np.load(file)
        return (loaded["arr_0"] if hasattr(loaded, "files") else loaded).tolist()

    return Row(lambda x: str(save_and_load(x)), one_array(1, 2, min_side=1), covers=(function,))


ROWS = [
    *(Row(f, one_array()) for f in (np.array2string, np.array_repr, np.array_str)),
    *map(saved, (np.save, np.savez, np.savez_compressed, np.savetxt)),
]
