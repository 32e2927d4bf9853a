"""Keeping a fit small however many examples there are: a capability's most alike texts are pooled, and none is lost."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from reach_routing.free_text.ngrams import Floats, Rows

#: Clustering needs the distance of every pair, so a capability's texts are taken this many at a time.
_AT_ONCE = 1000


def groups(vectors: Floats, labels: Rows, most: int) -> Rows:
    """Each text's group, numbered from 0. Texts stay alone until there are more than `most`.

    Then the merges that lose least are made first (Ward's method), and never one of two capabilities.
    """
    count = len(labels)
    merges: list[tuple[float, int, int]] = []
    for own in np.split(np.arange(count), np.flatnonzero(np.diff(labels)) + 1) if count > most else ():
        for rows in np.array_split(own, 1 + len(own) // _AT_ONCE):
            members = rows.tolist()
            for one, other, loss, _ in linkage(vectors[rows], "ward") if len(rows) > 1 else ():
                merges.append((loss, members[int(one)], members[int(other)]))
                members.append(members[int(one)])
    group = np.arange(count)
    for _, kept, merged in reversed(sorted(merges, key=lambda merge: merge[0])[: count - most]):
        group[merged] = group[kept]
    return np.unique(group, return_inverse=True)[1]
