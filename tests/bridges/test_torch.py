import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tape
from tests.bridges.models import BATCH, FORMS, W, X, loss, nested, noisy, simulate

each_form = pytest.mark.parametrize("form", FORMS)
pytestmark = pytest.mark.filterwarnings("ignore:.torch.jit.script. is deprecated")


def leaf(x):
    return torch.tensor(x, requires_grad=True)


@each_form
def test_pytorchs_own_checks_pass(form):
    f, inputs = tape.to_torch(FORMS[form]), (leaf(X), leaf(W))
    assert_allclose(f(*inputs).detach(), simulate(X.copy(), W))
    assert_allclose(inputs[0].detach(), X, rtol=0)  # the write did not reach it
    assert torch.autograd.gradcheck(f, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, inputs, check_fwd_over_rev=True)


def test_complex_numbers():
    f = tape.to_torch(lambda z: (np.exp(z) * z.conj(), abs(z)))
    z = (leaf(X + 1j * X[::-1]),)
    assert torch.autograd.gradcheck(f, z, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, z)


@each_form
def test_torch_func(form):
    f = tape.to_torch(FORMS[form])

    def theirs(x):
        return (f(x, torch.tensor(W)) ** 2).sum()

    slopes = [tape.grad(loss)(x) for x in BATCH]
    assert_allclose(torch.func.vmap(torch.func.grad(theirs))(torch.tensor(BATCH)), slopes)
    total = torch.func.grad(lambda xs: torch.func.vmap(theirs, 1)(xs).sum())
    assert_allclose(total(torch.tensor(BATCH.T)).T, slopes)
    assert_allclose(torch.func.jacfwd(theirs)(torch.tensor(X)), slopes[0])
    assert_allclose(torch.func.hessian(theirs)(torch.tensor(X)), tape.hessian(loss)(X))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_nests_other_arguments_and_dtypes(dtype):
    a, b = torch.tensor([1.0, 2.0], dtype=dtype, requires_grad=True), torch.tensor([3], dtype=dtype)
    result = tape.to_torch(nested)({"a": a, "b": [b[0]]}, 2, power=3)
    (value, nothing), top = result["sum"], result["top"]
    assert (value.item(), value.dtype, nothing, top.item()) == (54, dtype, None, 1)
    value += 1
    value.backward()
    assert (a.grad.tolist(), a.grad.dtype) == ([18, 72], dtype)


def test_an_argument_is_not_copied_and_a_result_never_aliases_it():
    x, seen = torch.ones(3), []
    y = tape.to_torch(lambda v: seen.append(v._array.ctypes.data) or v)(x)
    assert seen == [x.data_ptr()] != [y.data_ptr()]


def test_a_function_that_does_not_repeat_itself_is_refused():
    with pytest.raises(tape.TapeError, match="gave another result"):
        tape.to_torch(noisy)(leaf(X)).sum().backward()


def test_it_pickles():
    f = pickle.loads(pickle.dumps(tape.to_torch(simulate)))
    assert_allclose(f(torch.tensor(X), torch.tensor(W)), simulate(X.copy(), W))
