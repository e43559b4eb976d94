"""`RigidTransform`, as a rotation and a translation."""

from typing import Any

import numpy as np
from scipy.spatial import transform

from tape.backends import Array
from tape.ops.dispatch import call_for_errors
from tape.ops.manipulation.indexing import read
from tape.scipy._twins import Twin, builds, doubles
from tape.scipy.spatial._rotations import Rotation

_Plain = transform.RigidTransform


class RigidTransform(Twin):
    original = _Plain

    def __init__(self, translation: Any, rotation: Any) -> None:
        shift, turn = doubles(translation), Rotation.of(rotation)
        if shift.shape[-1:] != (3,):
            raise ValueError(f"Expected `translation` to have shape (..., 3), got {shift.shape}.")
        self.shape = np.broadcast_shapes(shift.shape[:-1], turn.shape)
        self.translation = np.broadcast_to(shift, (*self.shape, 3)).copy()
        self.rotation = Rotation(np.broadcast_to(turn.as_quat(), (*self.shape, 4)))
        self.single = not self.shape

    @classmethod
    def of(cls, plain: Any) -> "RigidTransform":
        return plain if isinstance(plain, RigidTransform) else cls(*plain.as_components())

    @staticmethod
    def from_components(translation: Any, rotation: Any) -> "RigidTransform":
        return RigidTransform(translation, rotation)

    @staticmethod
    def from_rotation(rotation: Any) -> "RigidTransform":
        return RigidTransform(np.zeros(3), rotation)

    @staticmethod
    def from_translation(translation: Any) -> "RigidTransform":
        return RigidTransform(translation, transform.Rotation.identity())

    @staticmethod
    def from_matrix(matrix: Any) -> "RigidTransform":
        call_for_errors(lambda m: _Plain.from_matrix(m.copy()), matrix := doubles(matrix))
        return RigidTransform(matrix[..., :3, 3], Rotation.from_matrix(matrix[..., :3, :3]))

    def as_components(self) -> tuple[Array, Rotation]:
        return self.translation.copy(), self.rotation

    def as_matrix(self) -> Array:
        top = np.concatenate([self.rotation.as_matrix(), self.translation[..., None]], -1)
        return np.concatenate([top, np.broadcast_to(np.eye(4)[3], (*self.shape, 1, 4))], -2)

    def apply(self, vector: Any, inverse: bool = False) -> Array:
        if inverse:
            return self.rotation.apply(doubles(vector) - self.translation, inverse=True)
        return self.rotation.apply(vector) + self.translation

    def inv(self) -> "RigidTransform":
        return RigidTransform(self.apply(np.zeros(3), inverse=True), self.rotation.inv())

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, RigidTransform | _Plain):
            return NotImplemented
        first = RigidTransform.of(other)
        return RigidTransform(self.apply(first.translation), self.rotation * first.rotation)

    def __rmul__(self, other: Any) -> Any:
        return RigidTransform.of(other) * self if isinstance(other, _Plain) else NotImplemented

    def __len__(self) -> int:
        return len(self.rotation)

    def __getitem__(self, indexer: Any) -> "RigidTransform":
        rotation = self.rotation[indexer]
        return RigidTransform(read(self.translation, indexer), rotation)


@builds(_Plain, RigidTransform, check=False)
def rigid_transform(matrix: Any, normalize: bool = True, copy: bool = True) -> RigidTransform:
    return RigidTransform.from_matrix(matrix)
