"""How often an equation's optimum is found: `python benchmarks/equation_study.py [CASES [FAMILY ...]]`.

A case has random parameters, noise of 0.2% to 5% of the curve's range, and its own units for each input and
for y, from 1e-6 to 1e6. It is a miss if phifit refuses it, or ends more than a millionth above either SciPy's
descent from the true parameters, in the original units, or its own search with another seed.
The families are by default those of `UNSEEN`.
"""

# ruff: noqa: E501
import sys
import time
import warnings
import zlib
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

import phifit

FUNCTIONS = vars(np) | {"erf": special.erf, "erfc": special.erfc}


class Family(NamedTuple):
    """A range that spans a factor of 5 is logarithmic. Any second input, z, is from 0.1 to 1."""

    equation: str
    x: np.ndarray
    ranges: dict[str, tuple[float, float]]


def family(equation, x, **ranges):
    return Family(equation, np.asarray(x, float), ranges)


def summed(term, count, rest, x, **ranges):
    """`count` terms, each with its number for #. The centres `m#` lie in turn along x."""
    cuts = np.linspace(x.min(), x.max(), 5 * count + 1)
    own = {f"m{k}": (cuts[5 * k + 1], cuts[5 * k + 4]) for k in range(count) if "m#" in term}
    for name, span in ranges.items():
        own |= {f"{name}{k}": span for k in range(count)} if f"{name}#" in term else {name: span}
    return family(" + ".join([*(term.replace("#", str(k)) for k in range(count)), rest]), x, **own)


even, spread = np.linspace, np.geomspace
UNEVEN = np.sort(np.random.default_rng(0).uniform(0, 1, 160))

# fmt: off
#: The search was improved after it had seen these.
SEEN = {
    "4 Gaussians by area": summed("a#/(w#*sqrt(pi/2))*exp(-2*((x - m#)/w#)**2)", 4, "c", even(1200, 1800, 250), a=(10, 60), w=(10, 80), c=(0, 2)),
    "3 Lorentzian dips on a slope": summed("-a#/(1 + 4*(x - m#)**2/w#**2)", 3, "c + b*x", even(-10, 10, 256), a=(0.2, 1), w=(0.3, 3), c=(5, 9), b=(-0.1, 0.1)),
    "5 peaks of one width": summed("a#*exp(-(x - m#)**2/v)", 5, "b*exp(-x/t)", even(0, 100, 300), a=(0.2, 1), v=(2, 40), b=(0.5, 2), t=(20, 100)),
    "2 sech² pulses": summed("a#/cosh((x - m#)/w#)**2", 2, "c", even(-5, 5, 120), a=(0.3, 2), w=(0.1, 1), c=(-1, 1)),
    "2 Pearson VII peaks": summed("a#*(1 + ((x - m#)/w#)**2)**(-p#)", 2, "c", even(20, 24, 200), a=(0.3, 2), w=(0.05, 0.3), p=(1, 3), c=(0, 1)),
    "3 narrow peaks in 30,000 rows": summed("a#*exp(-0.5*(x - m#)**2/w#**2)", 3, "c", even(0, 1000, 30000), a=(0.3, 2), w=(0.1, 3), c=(0, 1)),
    "2 cosines, unevenly sampled": summed("a#*cos(2*pi*f#*x - p#)", 2, "c", UNEVEN, a=(0.2, 1), f=(1, 60), p=(-3, 3), c=(-5, 5)),
    "4 sines by period": summed("a#*sin(2*pi*(x + d#)/t#)", 4, "c", even(0, 499, 500), a=(0.2, 1), t=(3, 200), d=(0, 3), c=(-5, 5)),
    "2 cycles on a trend, in years": summed("a#*sin(w#*x) + b#*cos(w#*x)", 2, "c + d*x", even(1900, 2020, 241), a=(0.2, 1), b=(-1, 1), w=(0.2, 5), c=(0, 1), d=(-0.03, 0.03)),
    "Ramsey fringes": family("c + a*exp(-(x/t)**2)*cos(2*pi*f*x + p)", even(0, 10, 151), c=(0, 1), a=(0.3, 0.5), t=(2, 10), f=(0.3, 5), p=(-3, 3)),
    "Rabi line": family("a*w**2/(w**2 + (x - m)**2)*sin(t*sqrt(w**2 + (x - m)**2))**2", even(-10, 10, 201), a=(0.5, 1), w=(0.8, 1.5), m=(-4, 4), t=(0.8, 2)),
    "Malus": family("a*cos(k*x - p)**2 + c", even(0, 360, 37), a=(0.5, 3), k=(0.01, 0.05), p=(-1, 1), c=(0, 1)),
    "Hormesis": family("c + (d - c + f*x)/(1 + (x/e)**b)", np.r_[0, spread(0.01, 100, 11)].repeat(3), c=(0, 0.2), d=(1, 1.2), f=(0.2, 2), e=(0.3, 5), b=(1.5, 4)),
    "Two binding sites": family("a*x/(k + x) + b*x/(l + x) + n*x", spread(0.003, 300, 24), a=(0.5, 2), b=(0.5, 2), k=(0.02, 0.2), l=(3, 30), n=(0, 0.003)),
    "Toth": family("q*k*x/(1 + (k*x)**t)**(1/t)", even(0, 10, 21), q=(1, 5), k=(0.3, 10), t=(0.4, 1.5)),
    "Bass": family("m*(1 - exp(-(p + q)*x))/(1 + q/p*exp(-(p + q)*x))", even(0, 20, 21), m=(1, 5), p=(0.003, 0.05), q=(0.2, 0.8)),
    "Baranyi": family("a + s*(m*x - log(1 + (exp(m*x) - 1)/exp(h)))", even(0, 30, 25), a=(2, 4), m=(0.4, 1), h=(5, 9), s=(0.9, 1.1)),
    "Light response": family("(a*x + p - sqrt((a*x + p)**2 - 4*t*a*x*p))/(2*t) - r", [0, 25, 50, 100, 200, 400, 600, 900, 1200, 1600, 2000], a=(0.03, 0.08), p=(10, 30), t=(0.3, 0.95), r=(0.5, 3)),
    "Melting curve": family("(a + b*x + (c + d*x)*exp(h*(1/m - 1/x)))/(1 + exp(h*(1/m - 1/x)))", even(290, 370, 81), a=(0, 1), b=(-0.003, 0.003), c=(4, 6), d=(-0.003, 0.003), h=(15000, 60000), m=(315, 345)),
    "Two Arrhenius paths": family("a*exp(-e/x) + b*exp(-f/x)", even(200, 500, 30), a=(1, 3), e=(200, 500), b=(300, 900), f=(2500, 3500)),
    "Butler-Volmer": family("i*(exp(a*(x - e)) - exp(-b*(x - e)))", even(-0.6, -0.3, 40), i=(0.1, 10), a=(10, 30), b=(10, 30), e=(-0.5, -0.4)),
    "Correlation spectroscopy": family("c + (1 + f*exp(-x/s))/(n*(1 + x/t)*sqrt(1 + x/(25*t)))", spread(0.001, 10000.0, 100), c=(0, 1), f=(0.1, 0.5), s=(0.005, 0.05), n=(0.3, 5), t=(0.5, 30)),
    "Herschel-Bulkley": family("t + k*x**n", spread(0.1, 1000, 20), t=(1, 20), k=(0.2, 5), n=(0.25, 1.4)),
    "Smoothly broken power": family("a*(x/b)**(-p)*(1 + (x/b)**s)**((p - q)/s)", spread(1, 300, 50), a=(1, 3), b=(5, 50), p=(-1, -0.3), q=(0.5, 2), s=(1.5, 5)),
    "Quadratic plateau": family("c - a*minimum(x - k, 0)**2", even(0, 250, 11).repeat(3), c=(5, 9), a=(0.0001, 0.0003), k=(70, 200)),
    "Heating and cooling": family("c + h*maximum(t - x, 0) + k*maximum(x - u, 0)", 45 * UNEVEN - 10, c=(5, 9), h=(0.3, 2), k=(0.3, 2), t=(3, 14), u=(18, 28)),
    "Edge with a peak": family("a*arctan((x - e)/w) + b*exp(-((x - m)/s)**2) + c", even(7100, 7160, 120), a=(0.2, 0.4), e=(7115, 7130), w=(0.5, 3), b=(0.3, 1), m=(7130, 7145), s=(1.5, 6), c=(0, 1)),
    "Skew normal": family("a*exp(-((x - m)/s)**2/2)*(1 + erf(k*(x - m)/s))", even(-10, 10, 80), a=(1, 3), m=(-4, 4), s=(1, 3), k=(-4, 4)),
    "Padé 1/3": family("(a + b*x)/(1 + c*x + d*x**2 + e*x**3)", even(0, 5, 40), a=(-1, 1), b=(0.5, 3), c=(-1, 0.5), d=(0.5, 2), e=(0.05, 1)),
    "Scaling law, 2 inputs": family("e + a/x**p + b/z**q", spread(1, 1000, 60), e=(1, 2), a=(1, 4), p=(0.2, 0.8), b=(0.2, 1), q=(0.3, 1.2)),
    "Synergy, 2 inputs": family("m/(1 + (x/a + z/b + s*x*z/(a*b))**h)", even(0, 10, 80), m=(1, 3), a=(1, 6), b=(0.3, 2), s=(0, 3), h=(1, 3)),
    "Heat pulse, 2 inputs": family("a/sqrt(z)*exp(-(x - v*z)**2/(4*d*z))", even(0, 10, 150), a=(1, 3), v=(3, 9), d=(0.1, 2)),
}
#: These were written later. No rule of the search was made for them.
UNSEEN = {
    "3 pseudo-Voigt peaks": summed("a#*(f/(1 + ((x - m#)/w#)**2) + (1 - f)*2**(-((x - m#)/w#)**2))", 3, "c", even(30, 36, 240), a=(0.3, 2), w=(0.04, 0.3), f=(0.2, 0.8), c=(0, 1)),
    "5 Lorentzians by area": summed("a#*w#/pi/((x - m#)**2 + w#**2)", 5, "c + b*x", even(-200, 300, 400), a=(10, 60), w=(3, 25), c=(0, 1), b=(-0.001, 0.001)),
    "3 log-normal modes": summed("a#*exp(-log(x/m#)**2/(2*s#**2))", 3, "c", even(1, 100, 200), a=(0.3, 2), s=(0.04, 0.2), c=(0, 0.2)),
    "4 overlapping absorption bands": summed("-a#*exp(-2.773*(x - m#)**2/w#**2)", 4, "c", even(400, 700, 150), a=(0.1, 0.5), w=(25, 70), c=(1, 2)),
    "2 Gumbel peaks": summed("a#*exp(-(x - m#)/w# - exp(-(x - m#)/w#))", 2, "c", even(0, 30, 150), a=(0.5, 3), w=(0.3, 2), c=(0, 1)),
    "3 tides": summed("a#*cos(w#*(x - t#))", 3, "c", even(0, 720, 721), a=(0.1, 1), w=(0.2, 1.2), t=(0, 6), c=(2, 5)),
    "5 sines, unevenly sampled": summed("a#*sin(2*pi*x/t# + p#)", 5, "c", 100 * UNEVEN, a=(0.3, 1), t=(2, 60), p=(-3, 3), c=(10, 12)),
    "2 damped modes": summed("exp(-x/t#)*(a#*cos(w#*x) + b#*sin(w#*x))", 2, "c", even(0, 20, 300), a=(0.3, 1), b=(-1, 1), t=(2, 20), w=(1, 25), c=(-1, 1)),
    "Growing season": family("(a + b*x)*(1 + m*sin(w*x + p))", even(0, 143, 144), a=(80, 150), b=(1, 3), m=(0.1, 0.3), w=(0.15, 1.5), p=(-3, 3)),
    "Etalon": family("a/(1 + f*sin(k*x + p)**2) + c", even(0, 10, 300), a=(1, 2), f=(2, 40), k=(0.6, 4), p=(-1.5, 1.5), c=(0, 0.3)),
    "3 waves of adoption": summed("a#/(1 + exp(-k#*(x - m#)))", 3, "c", even(1900, 2020, 121), a=(0.5, 3), k=(0.15, 1), c=(0, 1)),
    "Diprotic titration": family("(a + b*k/x + c*k*l/x**2)/(1 + k/x + k*l/x**2)", spread(1e-11, 1e-2, 36), a=(0, 0.3), b=(0.6, 1), c=(1.3, 2), k=(1e-5, 1e-3), l=(1e-10, 1e-7)),
    "Redlich-Peterson": family("k*x/(1 + (a*x)**g)", spread(0.5, 300, 14), k=(1, 10), a=(0.03, 0.5), g=(0.6, 1)),
    "Wood's lactation curve": family("a*x**b*exp(-c*x)", even(5, 305, 31), a=(10, 20), b=(0.1, 0.4), c=(0.002, 0.006)),
    "Siler mortality": family("a*exp(-b*x) + c + d*exp(e*x)", even(0, 90, 91), a=(0.05, 0.3), b=(0.2, 1.5), c=(0.001, 0.01), d=(5e-5, 2e-4), e=(0.07, 0.1)),
    "Nelson-Siegel": family("a + (b + c)*t/x*(1 - exp(-x/t)) - c*exp(-x/t)", [0.08, 0.25, 0.5, 1, 2, 3, 5, 7, 10, 20, 30], a=(3, 6), b=(-3, 3), c=(-5, 5), t=(0.5, 5)),
    "Birch-Murnaghan": family("e + b*v*(((v/x)**(2/3) - 1)**3*p + ((v/x)**(2/3) - 1)**2*(6 - 4*(v/x)**(2/3)))", even(14, 22, 15), e=(-20, -5), b=(0.2, 1), v=(16, 20), p=(3.5, 5.5)),
    "Varshni": family("e - a*x**2/(x + b)", even(0, 400, 21), e=(1, 3), a=(3e-4, 9e-4), b=(100, 900)),
    "Einstein solid": family("a*(t/x)**2*exp(t/x)/(exp(t/x) - 1)**2 + g*x", even(10, 400, 40), a=(10, 50), t=(60, 600), g=(0, 0.01)),
    "Langevin": family("m*(1/tanh(x/h) - h/x) + c*x", even(-10, 10, 60), m=(1, 3), h=(0.2, 3), c=(-0.05, 0.05)),
    "Cole-Cole": family("e + d*(1 + (x*t)**a*cos(a*pi/2))/(1 + 2*(x*t)**a*cos(a*pi/2) + (x*t)**(2*a))", spread(0.01, 1e4, 40), e=(2, 5), d=(5, 70), t=(0.005, 2), a=(0.4, 1)),
    "Cardinal temperatures": family("m*(x - h)*(x - l)**2/((o - l)*((o - l)*(x - o) - (o - h)*(o + l - 2*x)))", even(10, 42, 17), m=(0.5, 2), l=(2, 9), o=(32, 37), h=(43, 47)),
    "Ramp between levels": family("a + b*minimum(maximum(x, s), t)", 20 * UNEVEN[::2], a=(-3, 3), b=(-2, -0.2), s=(2, 8), t=(11, 18)),
    "Mogi source, 2 inputs": family("v*d/((x - a)**2 + (k*z - b)**2 + d**2)**1.5", even(0, 10, 200), v=(1, 5), d=(0.8, 3), a=(2, 8), b=(3, 8), k=(8, 12)),
    "Rate law, 2 inputs": family("k*exp(-e/x)*z/(1 + b*z)**2", even(300, 400, 50), k=(1, 9), e=(1000, 5000), b=(1, 10)),
}
#: The hardest that are known. Their best optimum often spends a peak on the noise.
CROWDED = {
    "6 crowded peaks": family(" + ".join(f"a{k}*exp(-0.5*((x - m{k})/w{k})**2)" for k in range(6)) + " + c", even(0, 100, 300), c=(0, 1), **{f"{name}{k}": span for k in range(6) for name, span in zip("amw", [(0.2, 1.5), (18, 82), (1.5, 8)], strict=True)}),
}
# fmt: on
FAMILIES = SEEN | UNSEEN | CROWDED


def drawn(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high))) if 0 < 5 * low <= high else rng.uniform(low, high)


def is_found(name, seed):
    """Whether a case's optimum was found, and the seconds that the fit took."""
    equation, x, ranges = FAMILIES[name]
    rng, code = np.random.default_rng([seed, zlib.crc32(name.encode())]), compile(equation, name, "eval")
    inputs = {"x": x, "z": rng.uniform(0.1, 1, len(x))}

    def curve(theta):
        return eval(code, FUNCTIONS, inputs | dict(zip(ranges, theta, strict=True)))

    truth = np.array([drawn(rng, *span) for span in ranges.values()])
    y = curve(truth) + np.ptp(curve(truth)) * drawn(rng, 0.002, 0.05) * rng.standard_normal(len(x))
    reference = optimize.least_squares(lambda t: curve(t) - y, truth, x_scale="jac", ftol=1e-12, xtol=1e-12)
    units = dict(zip("xzy", 10 ** rng.uniform(-6, 6, 3), strict=True))
    data = {key: values * units[key] for key, values in (inputs | {"y": y}).items()}

    def loss(seed):
        try:
            fit = phifit.fit(f"y = {equation}", data, seed=seed, se=None)
        except phifit.PhifitError:
            return np.inf
        return np.sum((fit.predict(data) / units["y"] - y) ** 2)

    start = time.process_time()
    ours = loss(seed)
    seconds = time.process_time() - start
    return ours <= min(2 * reference.cost, loss(seed + 1_000_000)) * (1 + 1e-6), seconds


def main():
    warnings.simplefilter("ignore")
    count, total = int(sys.argv[1]) if sys.argv[1:] else 50, []
    print("| Family | Parameters | Found | Median ms | Missed seeds |\n|---|--:|--:|--:|---|")
    for name in sys.argv[2:] or UNSEEN:
        found, seconds = zip(*(is_found(name, seed) for seed in range(count)), strict=True)
        missed = " ".join(str(seed) for seed in range(count) if not found[seed])
        size = len(FAMILIES[name].ranges)
        print(f"| {name} | {size} | {sum(found)} | {1e3 * np.median(seconds):.1f} | {missed} |", flush=True)
        total += found
    print(f"\n{sum(total)} of {len(total)}: {np.mean(total):.2%}")


if __name__ == "__main__":
    main()
