"""Best subsets by branch and bound (Furnival and Wilson, 1974), on a triangular factor of the Gram.

This is the dropping-columns tree of Gatu and Kontoghiorghes (2006). A node has some fixed terms, and an ordered list of
free ones with the factor R of their columns and y, after the fixed ones are projected out. R gives the RSS of the fixed
terms plus any leading part of the list. Child j fixes the first j free terms and drops the next, and Givens rotations
make its factor. No subset has a lower RSS than its node, so a child is cut off once a smaller model does as well.

Nodes near the root put the terms that cost most to drop in front (Hofmann, Gatu and Kontoghiorghes, 2007), so that the
largest subtrees have the highest bounds. A term always comes after those that it needs, and is dropped with them.
"""

from __future__ import annotations

import math

import numpy as np

from leastwise.core.jit import Bools, Floats, Ints, helper, inlined, kernel

MARGIN = 1 - 1e-12  # an RSS must be under this share of another to count as lower
_WORK_AT_A_TIME = 10**8  # multiplications, after which Python can see an interrupt
_WORK_OF_A_NODE = 300  # besides its rotations
_RADIUS = 6  # a node with no more terms fixed or dropped than this is worth ordering

# A node's counts: its free terms and their columns, its fixed columns, and its children that are still to be visited.
_TERMS, _COLUMNS, _FIXED, _CHILDREN = range(4)


def best_subsets(root: Floats, widths: Ints, needs: Bools, max_size: int, most_work: float) -> Bools | None:
    """For each size up to `max_size`, the terms of the model of least RSS with no more columns: (sizes, terms).

    `root` is the non-singular upper triangular factor of [X y], in which term t has the next widths[t] columns.
    needs[t, u] says that t is only allowed beside the earlier u. None if the search takes over `most_work`.
    """
    count = len(widths)
    m = len(root)
    factors = np.empty((count + 1, m, m))
    free = np.empty((count + 1, count), np.int64)
    nodes = np.zeros((count + 1, 4), np.int64)
    factors[0] = root
    free[0] = np.arange(count)
    nodes[0] = count, m - 1, 0, -1
    least = np.full(max_size + 1, root[:, -1] @ root[:, -1])
    best = np.zeros((max_size + 1, count), np.bool_)
    scratch = np.empty((m + 1, m))
    places = np.empty((3, m), np.int64)
    depth = 0
    for _ in range(math.ceil(most_work / _WORK_AT_A_TIME)):
        depth = _descend(factors, free, nodes, depth, widths, needs, least, best, scratch, places)
        if depth < 0:
            return best
    return None


@kernel
def _descend(
    factors: Floats,
    free: Ints,
    nodes: Ints,
    depth: int,
    widths: Ints,
    needs: Bools,
    least: Floats,
    best: Bools,
    scratch: Floats,
    places: Ints,
) -> int:
    """Search depth first for a while, and return the depth to go on from, or -1 at the end.

    The first three arrays hold the node at each depth. One that has not been visited has -1 children.
    """
    work = 0
    while depth >= 0 and work < _WORK_AT_A_TIME:
        factor, terms, node = factors[depth], free[depth], nodes[depth]
        width = node[_COLUMNS]
        if node[_CHILDREN] < 0:
            if node[_TERMS] >= len(widths) - _RADIUS:
                _order(factor, terms, node[_TERMS], width, widths, needs, scratch, places)
                work += 2 * width**3
            _record(factor, free, nodes, depth, widths, least, best)
            node[_CHILDREN] = max(node[_TERMS] - 1, 0)
        if not node[_CHILDREN]:
            depth -= 1
            continue
        node[_CHILDREN] -= 1
        dropped = node[_CHILDREN]
        start = 0
        for k in range(dropped):
            start += widths[terms[k]]
        size = node[_FIXED] + start
        if size + 1 >= len(least) or factor[width, width] ** 2 >= MARGIN * least[size + 1]:
            continue
        child = nodes[depth + 1]
        _drop(factor, terms, node, start, widths, needs, factors[depth + 1], free[depth + 1], child, places[0])
        work += 2 * (width - start) ** 2 + _WORK_OF_A_NODE
        if factors[depth + 1, child[_COLUMNS], child[_COLUMNS]] ** 2 < MARGIN * least[size + 1]:
            depth += 1
    return depth


@inlined
def _record(factor: Floats, free: Ints, nodes: Ints, depth: int, widths: Ints, least: Floats, best: Bools) -> None:
    """Keep each leading part of a node's free terms that beats the `best` model of its size, for larger sizes too."""
    y = nodes[depth, _COLUMNS]
    end = y
    rss = factor[y, y] ** 2
    for count in range(nodes[depth, _TERMS], 0, -1):
        size = nodes[depth, _FIXED] + end
        if size < len(least) and rss < MARGIN * least[size]:
            while size < len(least) and MARGIN * rss <= least[size]:
                least[size] = rss
                for term in range(len(widths)):
                    best[size, term] = False
                for level in range(depth + 1):  # each ancestor has fixed the terms before the one that it dropped
                    for k in range(count if level == depth else nodes[level, _CHILDREN]):
                        best[size, free[level, k]] = True
                size += 1
        for _ in range(widths[free[depth, count - 1]]):
            end -= 1
            rss += factor[end, y] ** 2


@inlined
def _drop(
    factor: Floats,
    terms: Ints,
    node: Ints,
    start: int,
    widths: Ints,
    needs: Bools,
    child_factor: Floats,
    child_terms: Ints,
    child: Ints,
    columns: Ints,
) -> None:
    """Make the node's next child, which lacks the term whose columns begin at `start`, and any that need it."""
    dropped = node[_CHILDREN]
    count = 0
    width = 0
    column = start
    for k in range(dropped, node[_TERMS]):
        term = terms[k]
        if k > dropped and not needs[term, terms[dropped]]:
            child_terms[count] = term
            count += 1
            for j in range(widths[term]):
                columns[width] = column + j
                width += 1
        column += widths[term]
    columns[width] = column
    _triangularise(factor, start, columns, width + 1, child_factor)
    child[_TERMS] = count
    child[_COLUMNS] = width
    child[_FIXED] = node[_FIXED] + start
    child[_CHILDREN] = -1


@helper
def _order(
    factor: Floats, terms: Ints, count: int, width: int, widths: Ints, needs: Bools, scratch: Floats, places: Ints
) -> None:
    """Sort the free terms and their factor by the cost of dropping each, or any term that needs it."""
    costs = scratch[-1]
    columns, starts, order = places[0], places[1], places[2]
    start = 0
    for k in range(count):
        starts[k] = start
        costs[k] = _cost_of_dropping(factor, width, start, widths[terms[k]], scratch)
        start += widths[terms[k]]
        for earlier in range(k):
            if needs[terms[k], terms[earlier]]:
                costs[earlier] = max(costs[earlier], costs[k])
    for k in range(count):  # an insertion sort, which is stable
        place = k
        while place and costs[order[place - 1]] < costs[k]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = k
    column = 0
    for k in range(count):
        source = order[k]
        order[k] = terms[source]
        for j in range(widths[order[k]]):
            columns[column] = starts[source] + j
            column += 1
    columns[width] = width
    _triangularise(factor, 0, columns, width + 1, scratch)
    for i in range(width + 1):
        for j in range(width + 1):
            factor[i, j] = scratch[i, j]
    for k in range(count):
        terms[k] = order[k]


@helper
def _cost_of_dropping(factor: Floats, width: int, start: int, count: int, rows: Floats) -> float:
    """What the RSS gains without `count` columns from `start`: y's squared projection on those rows of R^-1."""
    cost = 0.0
    for k in range(count):
        row = rows[k]
        for j in range(start, width):
            row[j] = 1.0 if j == start + k else 0.0
        for i in range(start + k, width):
            row[i] /= factor[i, i]
            _subtract(row[i + 1 : width], row[i], factor[i, i + 1 : width])
        part = row[start:width]
        for earlier in range(k):
            other = rows[earlier, start:width]
            _subtract(part, _dot(part, other) / _dot(other, other), other)
        cost += _dot(part, factor[start:width, width]) ** 2 / _dot(part, part)
    return cost


@inlined
def _triangularise(factor: Floats, start: int, columns: Ints, count: int, result: Floats) -> None:
    """Write the factor of the first `count` of these `columns`, from row `start` on, by Givens rotations."""
    for i in range(columns[count - 1] + 1 - start):  # the last column is y
        for j in range(count):
            result[i, j] = factor[start + i, columns[j]]
    lowest = 0
    for j in range(count):
        lowest = max(lowest, columns[j] - start)
        for i in range(lowest, j, -1):
            upper, lower = result[i - 1, j], result[i, j]
            if lower * lower > 0.0:
                inverse = 1.0 / math.sqrt(upper * upper + lower * lower)
                cosine, sine = upper * inverse, lower * inverse
                for k in range(np.uint64(j), np.uint64(count)):  # unsigned, so that the loop is vectorised
                    upper, lower = result[i - 1, k], result[i, k]
                    result[i - 1, k] = cosine * upper + sine * lower
                    result[i, k] = cosine * lower - sine * upper
            result[i, j] = 0.0


@helper
def _subtract(values: Floats, multiple: float, other: Floats) -> None:
    for j in range(len(values)):
        values[j] -= multiple * other[j]


@helper
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for j in range(len(one)):
        total += one[j] * other[j]
    return total
