"""Aliases at query time, for counts that were made under other aliases than today's.

Both layers apply aliases as they count. Until one has caught up with a change, a stored tag may hold posts of
another group, and a post may be stored under two tags of one group. The bounds here allow for both.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from upswell.core.candidates import Candidates
from upswell.core.moderation.rules import Rules

Aliases = dict[int, int]  # tag → the tag that it counts as


def changed_groups(rules: Rules, counted_under: Sequence[Aliases]) -> set[int]:
    """Every tag whose count, as stored or as shown, is affected by the difference."""
    versions = [rules.aliases, *counted_under]
    changed = {tag for old in counted_under for pair in old.items() ^ rules.aliases.items() for tag in pair}
    while True:
        linked = {tag for one in versions for pair in one.items() if changed & {*pair} for tag in pair}
        if linked <= changed:
            return changed
        changed |= linked


def merge_aliases(candidates: Candidates, rules: Rules, counted_under: Sequence[Aliases]) -> Candidates:
    """`counted_under` has each set of aliases that some of the counts were made under.

    A group shows the sum of its tags. Only its largest tag that holds no other group's posts is certain;
    `overlaps` has the rest. Its authors are those of its largest tag, so that none counts twice.
    """
    changed = changed_groups(rules, counted_under)
    if not changed:
        return candidates
    stored_under: dict[int, set[int]] = defaultdict(set)  # group → the tags that may hold its posts
    groups_in: dict[int, set[int]] = defaultdict(set)  # the reverse
    for tag in changed:
        for aliases in counted_under:
            stored_under[rules.counted_as(tag)].add(aliases.get(tag, tag))
            groups_in[aliases.get(tag, tag)].add(rules.counted_as(tag))

    is_changed = np.isin(candidates.tags, np.array(list(changed), np.uint64))
    row_of = dict(zip(candidates.tags[is_changed].tolist(), np.flatnonzero(is_changed).tolist(), strict=True))
    members: dict[int, list[int]] = defaultdict(list)
    for tag, row in row_of.items():
        members[rules.counted_as(tag)].append(row)
    largest = [max(rows, key=candidates.authors.__getitem__) for rows in members.values()]
    merged = candidates.take(np.append(np.flatnonzero(~is_changed), largest).astype(np.int64))
    overlaps = {}
    for place, (group, rows) in enumerate(members.items(), len(merged.tags) - len(members)):
        sources = stored_under[group]
        own_name = candidates.names[row_of[group]] if group in row_of else ""
        merged.tags[place], merged.names[place] = group, own_name or rules.alias_names.get(group, "")
        for name in ("low", "previous", "decayed"):
            getattr(merged, name)[place] = getattr(candidates, name)[rows].sum()
        highs = (candidates.high[row_of[tag]] if tag in row_of else candidates.ceiling for tag in sources)
        merged.high[place] = max(sum(highs), merged.low[place])
        unmixed = (row_of[tag] for tag in sources if tag in row_of and groups_in[tag] == {group})
        overlaps[group] = int(merged.low[place] - max((candidates.low[row] for row in unmixed), default=0))
    ceiling = candidates.ceiling * max(map(len, stored_under.values()))
    return replace(merged, ceiling=ceiling, overlaps={tag: posts for tag, posts in overlaps.items() if posts})
