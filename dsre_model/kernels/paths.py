"""Find the KB paths between a pair's entities. No path of several hops uses a fact between those two."""

import numpy as np

from dsre_model.kernels.compiled import compiled

ROLES = 256  # a relation's two directions, 2r and 2r + 1; a path's kind is its roles, as digits
_MAX_DEGREE = 300  # paths of three hops skip entities with more edges: paths through hubs are many, and say little


@compiled(nogil=True)
def volumes(offsets: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return how many edges a search from each entity would visit, so that a search can start at the cheaper one."""
    found = np.zeros(len(offsets) - 1, np.int64)
    for entity in range(len(found)):
        for target in targets[offsets[entity] : offsets[entity + 1]]:
            degree = offsets[target + 1] - offsets[target]
            found[entity] += 1 + (degree if degree <= _MAX_DEGREE else 0)
    return found


@compiled(nogil=True)
def find_paths(
    offsets: np.ndarray,  # of each entity's edges, which are sorted by target
    targets: np.ndarray,
    roles: np.ndarray,
    leaving: np.ndarray,  # for each edge, 1 / sqrt(the edges that leave its source in that role)
    arriving: np.ndarray,  # and likewise for those that arrive at its target
    volume: np.ndarray,
    heads: np.ndarray,  # -1 for an entity that the graph lacks
    tails: np.ndarray,
    hops: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pair, the kind and the total weight, for each kind of path from each pair's head to its tail.

    A path of one hop is a fact of the pair itself, which the caller must hide.
    """
    pairs, kinds, weights = [0][:0], [0][:0], [0.0][:0]
    for pair in range(len(heads)):
        start, end = heads[pair], tails[pair]
        if start < 0 or end < 0 or start == end:
            continue
        backwards = volume[start] > volume[end]
        if backwards:
            start, end = end, start
        first, last = offsets[end], offsets[end + 1]
        near_end, found = targets[first:last], {0: 0.0}
        for i in range(offsets[start], offsets[start + 1]):
            x = targets[i]
            if x == end:
                kind = 1 + (roles[i] ^ 1 if backwards else roles[i])
                found[kind] = found.get(kind, 0.0) + 1
                continue
            if hops < 2:
                continue
            j = first + np.searchsorted(near_end, x)
            while j < last and targets[j] == x:
                a, c = (roles[j], roles[i]) if backwards else (roles[i], roles[j])
                kind = (1 + a) * (ROLES + 1) + 1 + (c ^ 1)
                found[kind] = found.get(kind, 0.0) + arriving[i] * arriving[j]
                j += 1
            if hops < 3 or offsets[x + 1] - offsets[x] > _MAX_DEGREE:
                continue
            for m in range(offsets[x], offsets[x + 1]):
                y = targets[m]
                if y == start or offsets[y + 1] - offsets[y] > _MAX_DEGREE:
                    continue
                j = first + np.searchsorted(near_end, y)
                while j < last and targets[j] == y:
                    a, b, c = (roles[j], roles[m] ^ 1, roles[i]) if backwards else (roles[i], roles[m], roles[j])
                    kind = ((1 + a) * (ROLES + 1) + 1 + b) * (ROLES + 1) + 1 + (c ^ 1)
                    found[kind] = found.get(kind, 0.0) + arriving[i] * leaving[m] * arriving[m] * arriving[j]
                    j += 1
        for kind, weight in found.items():
            if kind:
                pairs.append(pair)
                kinds.append(kind)
                weights.append(weight)
    return np.array(pairs), np.array(kinds), np.array(weights)
