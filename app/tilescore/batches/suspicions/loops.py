"""Compiled loops over a sample. As NumPy calls, their overhead would slow scoring by a fifth."""

import numpy as np

from tilescore.backends.arrays import Array
from tilescore.backends.compiling import cached


@cached
def invalidate(values: Array, low: float, high: float, ignored: float) -> None:
    """Make a hole of each value that is ignored, or not strictly between the bounds."""
    flat = values.reshape(-1)
    for place in range(len(flat)):
        if not low < flat[place] < high or flat[place] == ignored:
            flat[place] = np.nan


@cached
def moments(prediction: Array, reference: Array, by_move: Array) -> None:
    """Fill each row of `by_move` with a `Comparison` of the sides, after one more of eight moves.

    The bits of a row's number say whether rows are reversed, whether columns are, and whether the
    prediction is transposed before that. Transposing needs a square.
    """
    rows, columns = reference.shape
    for move in range(len(by_move)):
        count = differing = first_p = first_r = sum_p = sum_r = pp = rr = pr = 0.0
        for y in range(rows):
            down = rows - 1 - y if move & 1 else y
            for x in range(columns):
                across = columns - 1 - x if move & 2 else x
                p = prediction[across, down] if move & 4 else prediction[down, across]
                r = reference[y, x]
                if p == p and r == r:
                    if count == 0:  # Sums about a value of their own stay exact at any datum.
                        first_p, first_r = p, r
                    count, differing = count + 1, differing + (p != r)
                    p, r = p - first_p, r - first_r
                    sum_p, sum_r = sum_p + p, sum_r + r
                    pp, rr, pr = pp + p * p, rr + r * r, pr + p * r
        share = 1 / max(count, 1.0)
        p, r = sum_p * share, sum_r * share
        by_move[move, 0], by_move[move, 1] = count, differing * share
        by_move[move, 2], by_move[move, 3] = first_p + p, first_r + r
        by_move[move, 4], by_move[move, 5] = pp * share - p * p, rr * share - r * r
        by_move[move, 6] = pr * share - p * r


@cached
def range_without(values: Array, value: float) -> tuple[float, float]:
    """The least and the greatest of the values other than one; infinite if there are none."""
    least, greatest = np.inf, -np.inf
    for other in values.reshape(-1):
        if other == other and other != value:
            least, greatest = min(least, other), max(greatest, other)
    return least, greatest


@cached
def count_labels(predicted: Array, true: Array, by_label: Array) -> int:
    """Fill rows of `by_label` with each of the reference's labels, its points and the right ones.

    Returns the number of rows that were filled. Labels beyond the last row are left out.
    """
    labels = 0
    for place in range(len(true)):
        row = 0
        while row < labels and by_label[row, 0] != true[place]:
            row += 1
        if true[place] == true[place] and row < len(by_label):
            labels, by_label[row, 0] = max(labels, row + 1), true[place]
            by_label[row, 1] += 1
            by_label[row, 2] += predicted[place] == true[place]
    return labels
