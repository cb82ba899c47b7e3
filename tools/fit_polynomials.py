"""Writes src/lanewise/library/float32.py and float64.py: every constant that the math library needs.

Run `python tools/fit_polynomials.py` after a change here. It prints the error of each polynomial, in
units of the format's relative rounding error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial.chebyshev import chebvander

LIBRARY = Path(__file__).resolve().parents[1] / "src" / "lanewise" / "library"
POINTS = 400
mp.mp.prec = 1400  # Enough for the bits of 1/pi. The fits use fewer.


@dataclass(frozen=True)
class Fit:
    """A polynomial close to `target`, where an error of 1 is a relative error of `weight` in the result."""

    formula: str
    target: Callable
    weight: Callable
    low: float
    high: float
    terms: int


def rounded(number, bits):
    with mp.workprec(bits):
        return float(+mp.mpf(number))


def split(number, *widths):
    """Floats with these numbers of significant bits, whose sum is close to `number`."""
    parts = []
    for bits in widths:
        parts.append(rounded(number - mp.fsum(parts), bits))
    return tuple(parts)


def minimax(columns, values):
    """The combination of columns with the least largest error, by Lawson's reweighted least squares."""
    emphasis = np.ones(len(values))
    for _ in range(40):
        root = np.sqrt(emphasis)
        # The weights span many orders of magnitude, so no singular value is small enough to drop.
        solution = np.linalg.lstsq(columns * root[:, None], values * root, rcond=1e-30)[0]
        emphasis *= np.abs(columns @ solution - values)
        emphasis = emphasis / emphasis.max() + 1e-9
    return solution


def chebyshev_as_powers(count, middle, radius):
    """Row k holds the coefficients of T_k((x - middle) / radius), lowest power first."""
    rows = np.full((count + 1, count + 1), mp.mpf(0))
    rows[0, 0], rows[1, 0], rows[1, 1] = mp.mpf(1), -middle / radius, 1 / radius
    for k in range(2, count):
        rows[k] = 2 * (np.roll(rows[k - 1], 1) - middle * rows[k - 1]) / radius - rows[k - 2]
    return rows[:count, :count]


@mp.workprec(200)
def solve(fit, bits):
    """The coefficients, highest power first, and their error.

    They are rounded one at a time from the lowest power, and the others are fitted again to make up for it.
    """
    middle, radius = (mp.mpf(fit.high) + fit.low) / 2, (mp.mpf(fit.high) - fit.low) / 2
    nodes = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
    points = np.array([middle + radius * node for node in nodes])
    targets = np.array([fit.target(point) for point in points])
    weights = np.array([abs(fit.weight(point)) for point in points])
    powers = chebyshev_as_powers(fit.terms, middle, radius)
    coefficients = np.full(fit.terms, mp.mpf(0))

    def errors():
        return ((targets - np.polyval(coefficients[::-1], points)) * weights).astype(float)

    # The first rounds repeat, because one solve in float64 leaves an error above float64's own.
    for fixed in (0, 0, *range(fit.terms)):
        free = fit.terms - fixed
        if fixed:
            coefficients[fixed - 1] = mp.mpf(rounded(coefficients[fixed - 1], bits))
        columns = chebvander(nodes, free - 1) * (weights * points**fixed).astype(float)[:, None]
        coefficients[fixed:] += minimax(columns, errors()) @ powers[:free, :free]
    coefficients[-1] = mp.mpf(rounded(coefficients[-1], bits))
    return tuple(map(float, coefficients[::-1])), np.abs(errors()).max() * 2.0**bits


def series(name, function, limit, terms):
    """An odd function whose slope at 0 is 1."""

    def target(z):
        return (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    formula = f"{name}(x) = x + x**3 * P(x**2)"
    return Fit(formula, target, lambda z: z / (1 + z * target(z)), 0, limit**2, terms)


def fits(single):
    def scaled_erfc(q):
        a = 2 * (1 + q) / (1 - q)
        return mp.erfc(a) * mp.exp(a * a) * (1 + a / 2)

    def atanh_tail(z):
        return (2 * mp.atanh(mp.sqrt(z) / 2) / mp.sqrt(z) - 1) / z

    def lgamma_ratio(t):
        return mp.loggamma(2 + t) / (t * (1 + t))

    erfc_limit = 10.1 if single else 27.3
    result = {
        # The ranges allow for a quotient that was rounded the wrong way in the reduction.
        # Whether cos(0) and erfc(0) round to exactly 1 depends on their ranges too: the tests check it.
        "SIN": series("sin", mp.sin, 1.68 if single else 1.58, 4 if single else 8),
        "TAN": series("tan", mp.tan, 0.83 if single else 0.79, 6 if single else 14),
        "ASIN": series("asin", mp.asin, 0.5, 5 if single else 12),
        "ATAN": series("atan", mp.atan, 1, 8 if single else 19),
        "EXP": Fit(
            "exp(x) = 1 + x + x**2 * P(x)",
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x * x / mp.expm1(x),
            -0.3467,
            0.3467,
            5 if single else 10,
        ),
        "ERF": Fit(
            "erfc(x) = exp(-x - x * P(x))",
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            lambda x: x * mp.erfc(x) / mp.erf(x),
            0,
            4 if single else 6,
            8 if single else 23,
        ),
        "ERFC": Fit(
            "erfc(x) = exp(-x**2) * t * P(x * t - 1), with t = 1 / (1 + x / 2)",
            scaled_erfc,
            lambda q: 1 / scaled_erfc(q),
            -1,
            erfc_limit / (1 + erfc_limit / 2) - 1,
            10 if single else 25,
        ),
        "LGAMMA": Fit(
            "lgamma(2 + t) = t * (1 + t) * P(t)",
            lgamma_ratio,
            lambda t: 1 / lgamma_ratio(t),
            -1,
            1,
            13 if single else 28,
        ),
    }
    extended = "2 * atanh(s / 2) = s + s**3 * "
    if single:
        result["LOG"] = Fit(
            "log(1 + x) = x + x**2 * P(x)",
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x * x / mp.log1p(x),
            -0.293,
            0.4143,
            8,
        )
        result["LOG_EXTENDED"] = Fit(extended + "P(s**2)", atanh_tail, lambda z: z, 0, 0.1178, 3)
    else:
        result["LOG"] = Fit(extended + "P(s**2)", atanh_tail, lambda z: z, 0, 0.1178, 7)
        result["LOG_EXTENDED"] = Fit(
            extended + "(1 / 12 + s**2 * P(s**2))",
            lambda z: (atanh_tail(z) - mp.mpf(1) / 12) / z,
            lambda z: z * z,
            0,
            0.1178,
            7,
        )
    return result


def constants(width):
    """Each constant's name, value and comment."""
    info = np.finfo(f"float{width}")
    single, bits, bias = width == 32, info.nmant + 1, info.maxexp - 1
    # A whole number as large as an exponent times this many bits is exact.
    short = bits - info.nexp - 1
    words = (bias - bits) // width + 5
    inverse_pi = int(mp.ldexp(1 / mp.pi, width * (words - 1)))
    stirling = [mp.bernoulli(2 * k) / (2 * k * (2 * k - 1)) for k in range(2 if single else 5, 0, -1)]
    return [
        ("WIDTH", width, None),
        ("FRACTION_BITS", bits - 1, None),
        ("FRACTION_MASK", (1 << (bits - 1)) - 1, None),
        ("SIGN_MASK", -(1 << (width - 1)), None),
        ("BIAS", bias, None),
        ("SMALLEST_NORMAL", float(info.smallest_normal), None),
        ("EPSILON", float(info.eps), None),
        ("BELOW_HALF", 0.5 - 2.0 ** -(bits + 1), None),
        ("ROOT_HALF_BITS", int(info.dtype.type(0.5**0.5).view(f"int{width}")), None),
        ("ROUNDER", 1.5 * 2.0 ** (bits - 1), "Adding this rounds to a whole number, held in the low bits."),
        ("PI", split(mp.pi, bits, bits, bits), "Each of these tuples sums to its constant."),
        ("LN2", split(mp.ln2, short, bits), None),
        ("LN10", split(mp.ln10, bits, bits), None),
        ("LOG2_E", split(1 / mp.ln2, bits, bits), None),
        ("LOG10_E", split(1 / mp.ln10, bits, bits), None),
        ("LOG10_2", split(mp.log10(2), short, bits), None),
        ("TWELFTH", split(mp.mpf(1) / 12, bits, bits), None),
        ("REDUCTION_LIMIT", 2.0 ** (20 if single else 44), "Up to here, three terms of pi reduce an angle."),
        ("EXP_LIMIT", rounded(2 * bias * mp.ln2, bits), "exp of this is the square of the top power of two."),
        ("SINH_LIMIT", rounded((bias + 2.25) * mp.ln2, bits), "Just past where sinh and cosh overflow."),
        ("TANH_LIMIT", 10.0 if single else 20.0, "From these on, the functions round to 1."),
        ("ERF_LIMIT", 4.0 if single else 6.0, None),
        ("ERFC_LIMIT", 10.5 if single else 27.5, "From here on, erfc rounds to 0."),
        (
            "INVERSE_PI_WORDS",
            tuple(inverse_pi >> (width * k) & ((1 << width) - 1) for k in reversed(range(words))),
            "The bits of 1/pi, after a word of zeros.",
        ),
        (
            "STIRLING",
            tuple(rounded(term, bits) for term in stirling),
            "lgamma(x) = (x - 1/2) * log(x) - x + log(2 * pi) / 2 + P(1 / x**2) / x",
        ),
    ]


def assignment(name, value, comment):
    text = f"{name} = {value!r}\n"
    if len(text) > 110:
        text = f"{name} = (\n" + "".join(f"    {each!r},\n" for each in value) + ")\n"
    return f"\n# {comment}\n{text}" if comment else text


def write(width):
    entries = constants(width)
    for name, fit in fits(width == 32).items():
        coefficients, error = solve(fit, np.finfo(f"float{width}").nmant + 1)
        print(f"float{width} {name:12} {fit.terms:2} terms, error {error:.3g}")
        entries.append((name, coefficients, fit.formula))
    header = (
        f'"""The constants for float{width}, written by tools/fit_polynomials.py.\n\n'
        'A polynomial P lists its highest power first.\n"""\n\n'
        "import numpy as np\n\n"
        f"Real = np.float{width}\nSigned = np.int{width}\nUnsigned = np.uint{width}\n\n"
    )
    (LIBRARY / f"float{width}.py").write_text(header + "".join(assignment(*entry) for entry in entries))


if __name__ == "__main__":
    write(32)
    write(64)
