"""Absorbed workers, firms and years, beside fixest and within-py; and `C(g)` beside `| g`."""

from functools import partial

import numpy as np
from harness import Case, r_peer

import phifit

YEARS, EFFECTS = 10, ("worker", "firm", "year")


def panel(kind, n):
    """n/10 workers seen for ten years at n/100 firms, with both inputs correlated with the effects.

    In an "easy" one each row draws its firm. In the others few workers move: to a neighbour on a ring
    ("hard", a long and thin graph), or to any firm ("sparse", on which a factorisation fills in).
    """
    rng, shape, firms = np.random.default_rng(0), (n // YEARS, YEARS), n // 100
    mobility, reach = {"easy": (1.0, firms // 2), "hard": (0.05, 3), "sparse": (0.03, firms // 2)}[kind]
    moves = rng.integers(1, reach + 1, shape) * rng.choice([-1, 1], shape) * (rng.random(shape) < mobility)
    moves[:, 0] = rng.integers(firms, size=shape[0])
    worker, year = np.divmod(np.arange(n), YEARS)
    data = {"worker": worker, "firm": (moves.cumsum(axis=1) % firms).ravel(), "year": year}
    a, b, c = (rng.standard_normal(codes.max() + 1)[codes] for codes in data.values())
    x1, x2 = (a + b) / 2 + rng.standard_normal(n), (b + c) / 2 + rng.standard_normal(n)
    return data | {"x1": x1, "x2": x2, "y": x1 - x2 / 2 + a + b + c + rng.standard_normal(n)}


def by_within(codes, columns):
    import within

    left = within.solve_batch(codes, columns).demeaned
    gram = left.T @ left
    return np.linalg.solve(gram[:2, :2], gram[:2, 2])


def contenders(kind, n, count):
    data, effects = panel(kind, n), EFFECTS[:count]
    codes = np.array([data[name] for name in effects], np.uint32).T
    peers = {"within-py": partial(by_within, codes, np.array([data["x1"], data["x2"], data["y"]]).T)}
    if kind == "easy" and n <= 10**6:  # On the others it takes ten times as long as within-py.
        absorbed = " + ".join(f"X{j}" for j in range(3, 3 + count))
        frame = "if (!exists('P')) { P <- data.frame(y, X); P[-(1:3)] <- lapply(P[-(1:3)], as.integer) }"
        model = f"y ~ X1 + X2 | {absorbed}"
        call = f"{{ {frame}; coef(feols({model}, P, 'iid', nthreads = 0)) }}"
        peers["fixest"] = r_peer("fixest", call, np.column_stack([data["x1"], data["x2"], codes]), data["y"])
    return lambda: phifit.fit(f"y ~ x1 + x2 | {' + '.join(effects)}", data).coef, peers


def as_terms(n):
    data = panel("easy", n)
    peers = {"the same, absorbed": lambda: phifit.fit("y ~ x1 + x2 | firm", data).coef}
    return lambda: phifit.fit("y ~ x1 + x2 + C(firm)", data).coef[1:3], peers


def cases():
    for kind, n, counts, target in [
        ("easy", 10**6, (2, 3), 2),
        ("hard", 10**6, (2, 3), 5),
        ("sparse", 10**6, (2, 3), 5),
        ("easy", 10**7, (2,), 3),
        ("hard", 10**7, (2,), 3),
    ]:
        for count in counts:
            yield Case(f"{count} effects, {kind}, {n // 10**6}M", partial(contenders, kind, n, count), target)
    yield Case("C(g), 1M rows of 10k levels", partial(as_terms, 10**6), 1 / 1.25)
