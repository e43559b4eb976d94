"""Our own formulas for the ufuncs whose namesakes in CuPy overflow, cancel or round differently.

Each is the body of an ElementwiseKernel, from `x` and `y` to `z`. Their type `T` has single or
double precision. A formula that names `theirs` is also given CuPy's result.
"""

from typing import Any, NamedTuple


class Correction(NamedTuple):
    kind: str
    """Of the dtypes that it is for: "f" or "c"."""
    inputs: str
    body: str

    @property
    def uses_theirs(self) -> bool:
        return "theirs" in self.inputs


def _scaled_bessel(order: int, second_kind: bool) -> Correction:
    """CuPy multiplies by an exponential, which overflows. Far out, use DLMF 10.40.1 and 10.40.2."""
    far = "x" if second_kind else "fabs(x)"
    sign, scale = (1, "1.2533141373155003") if second_kind else (-1, "0.3989422804014327")
    parity = "copysign(sum, double(x))" if order else "sum"
    body = f"""
        double a = {far}, term = {scale} / sqrt(a), sum = term;
        for (int k = 1; k < 20 && a >= 30; k++) {{
            term *= {sign} * ({4 * order**2} - (2 * k - 1) * (2 * k - 1)) / (8 * k * a);
            sum += term;
        }}
        z = a >= 30 ? T({parity}) : theirs
    """
    return Correction("f", "T x, T theirs", body)


def _beta(at_pole: str) -> Correction:
    """CuPy gives NaN where only the gamma function in the denominator has a pole."""
    body = f"""
        double sum = double(x) + y;
        z = sum <= 0 && sum == floor(sum) && x != floor(x) && y != floor(y) ? {at_pole} : theirs
    """
    return Correction("f", "T x, T y, T theirs", body)


def _with_log1p(w: str, result: str) -> str:
    return f"""
        double a = {w}.real(), b = {w}.imag();
        double size = hypot(a, b) < 0.5 ? log1p(a * (2 + a) + b * b) / 2 : log(hypot(1 + a, b));
        T logarithm(size, atan2(b, 1 + a));
        z = {result}
    """


CORRECTIONS = {
    # CuPy takes floor(x / y), so that 1.0 // 0.1 is 10. These are as in the compiler's kernels.
    "floor_divide": Correction(
        "f",
        "T x, T y",
        """
        T r = fmod(x, y), q = (x - r) / y - (r != 0 && (r < 0) != (y < 0));
        z = y == 0 ? x / y : q == 0 ? copysign(T(0), x / y) : rint(q)
        """,
    ),
    "remainder": Correction(
        "f",
        "T x, T y",
        "T r = fmod(x, y); z = r == 0 ? copysign(T(0), y) : (r < 0) != (y < 0) ? r + y : r",
    ),
    "logaddexp2": Correction(
        "f",
        "T x, T y",
        "z = x == y ? x + 1 : fmax(x, y) + log1p(exp2(-fabs(x - y))) * T(1.4426950408889634)",
    ),
    "exprel": Correction(
        "f", "T x", "double a = x; z = a == 0 ? 1 : a > 717 ? exp(a) : expm1(a) / a"
    ),
    "pseudo_huber": Correction(
        "f",
        "T x, T y",
        """
        double r = y, ratio = r / x;
        z = x < 0 ? 1 / 0.0 : x == 0 || r == 0 ? 0 : r * (r / (1 + hypot(1.0, ratio)))
        """,
    ),
    "beta": _beta("T(0)"),
    "betaln": _beta("T(-1 / 0.0)"),
    "i0e": _scaled_bessel(0, second_kind=False),
    "i1e": _scaled_bessel(1, second_kind=False),
    "k0e": _scaled_bessel(0, second_kind=True),
    "k1e": _scaled_bessel(1, second_kind=True),
    "expm1": Correction(
        "c",
        "T x",
        """
        double a = x.real(), b = x.imag(), sine = sin(b / 2);
        z = T(expm1(a) * cos(b) - 2 * sine * sine, b == 0 ? b : exp(a) * sin(b))
        """,
    ),
    "log1p": Correction("c", "T x", _with_log1p("x", "logarithm")),
    "xlog1py": Correction(
        "c", "T x, T y", _with_log1p("y", "x == T(0) && y == y ? T(0) : x * logarithm")
    ),
}


def build(cupy: Any) -> dict[str, Any]:
    return {
        name: cupy.ElementwiseKernel(inputs, "T z", body, f"tape_{name}")
        for name, (_, inputs, body) in CORRECTIONS.items()
    }
