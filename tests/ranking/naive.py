"""The scores as loops over pairs, straight from their definitions. A configuration is a tuple."""

import math
from collections import Counter, defaultdict
from itertools import combinations, permutations
from statistics import mean


def sign(x):
    return int(x > 0) - int(x < 0)


def differing(one, other):
    return [index for index, (a, b) in enumerate(zip(one, other, strict=True)) if a != b]


def granulated(mu, g, configs, column):
    cells = defaultdict(list)
    for i, j in combinations(range(len(g)), 2):
        if differing(configs[i], configs[j]) == [column]:
            rest = configs[i][:column] + configs[i][column + 1 :]
            cells[rest].append((sign(mu[i] - mu[j]), sign(g[i] - g[j])))
    taus = []
    for pairs in cells.values():
        in_mu, in_g = (sum(pair[side] != 0 for pair in pairs) for side in (0, 1))
        if in_g:
            taus.append(sum(s * t for s, t in pairs) / math.sqrt(in_mu * in_g) if in_mu else 0)
    return mean(taus) if taus else None


def mutual_information(mu, g, configs):
    ratios = []
    for chosen in (s for size in (0, 1, 2) for s in combinations(range(len(configs[0])), size)):
        strata = defaultdict(list)
        for i, j in permutations(range(len(g)), 2):
            u = tuple((configs[i][h], configs[j][h]) for h in chosen)
            strata[u].append((sign(mu[i] - mu[j]), sign(g[i] - g[j])))
        information = entropy = 0
        for pairs in strata.values():
            n, of_mu, of_g = len(pairs), Counter(s for s, _ in pairs), Counter(t for _, t in pairs)
            information += sum(
                k * math.log(k * n / (of_mu[s] * of_g[t])) for (s, t), k in Counter(pairs).items()
            )
            entropy -= sum(k * math.log(k / n) for k in of_g.values())
        if entropy > 0:
            ratios.append(information / entropy)
    return min(ratios)


def sign_errors(mu, g, configs, n_test):
    """One for each environment that is kept."""
    errors = []
    for one, other in combinations(sorted(set(configs)), 2):
        if len(differing(one, other)) != 1:
            continue
        weights, losses = [], []
        for i in (i for i, own in enumerate(configs) if own == one):
            for j in (j for j, own in enumerate(configs) if own == other):
                chi = math.prod(max(0, 1 - 2 * math.exp(-n_test[k] * (g[i] - g[j]) ** 2 / 2)) for k in (i, j))
                weights.append(max(0, chi - 0.5))
                losses.append((1 - sign(mu[i] - mu[j]) * sign(g[i] - g[j])) / 2)
        if any(weights) and sum(weights) ** 2 / sum(w * w for w in weights) >= 12 - 1e-9:
            errors.append(sum(w * loss for w, loss in zip(weights, losses, strict=True)) / sum(weights))
    return errors
