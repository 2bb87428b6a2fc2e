"""What sets a trend's scale: a reference cycle, an item bank, published moments, and bridges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from irt_core._base.errors import IrtError


class LinkKind(StrEnum):
    """How a cycle comes onto the scale: the values of the column `kind` of `scale_links`."""

    REFERENCE = "reference"
    BANK = "bank"
    COMMON_ITEMS = "common_items"
    EQUIVALENT_GROUPS = "equivalent_groups"
    PUBLISHED = "published"  # by other software
    CARRIED = "carried"  # from a release that an earlier method computed
    HEADLINE = "headline"  # matched to another analysis, which is on a bank's metric


class Matched(NamedTuple):
    """The mean and SD that a cycle must have, in the trend's units, and where they come from."""

    mean: float
    sd: float
    kind: LinkKind = LinkKind.PUBLISHED


class ScaleLink(NamedTuple):
    kind: LinkKind
    base: str | None  # the cycle that it leads from


@dataclass(frozen=True)
class ScaleDefinition:
    reference: str  # changes are measured from it. Unless the next two say otherwise, it has mean 0 and SD 1
    on_bank: bool = False  # whether the trend keeps the metric of the item bank
    matched: Mapping[str, Matched] = field(default_factory=dict)
    equivalent: Mapping[str, str] = field(default_factory=dict)  # bridge: an earlier sample of its population

    def settings(self) -> dict[str, Any]:
        """As JSON can hold them."""
        matched = {cycle: [mean, sd, kind.value] for cycle, (mean, sd, kind) in self.matched.items()}
        return {
            "reference": self.reference,
            "on_bank": self.on_bank,
            "matched": matched,
            "equivalent_to": dict(self.equivalent),
        }

    def check(self, cycles: Sequence[str]) -> None:
        for name in (self.reference, *self.matched, *self.equivalent, *self.equivalent.values()):
            if name not in cycles:
                raise IrtError(
                    f"{name} is not among the cycles with responses, which are {', '.join(cycles)}."
                )
        for bridge, earlier in self.equivalent.items():
            if cycles.index(earlier) >= cycles.index(bridge):
                raise IrtError(f"{bridge} is equivalent to {earlier}, so it must be listed after it.")

    def segments(self, cycles: Sequence[str]) -> list[list[str]]:
        """The runs of cycles that common items link. Each bridge starts a new one."""
        segments: list[list[str]] = []
        for cycle in cycles:
            if not segments or cycle in self.equivalent:
                segments.append([])
            segments[-1].append(cycle)
        return segments

    def ties(self, cycles: Sequence[str]) -> dict[str, str]:
        """For each cycle, the matched cycle whose map it shares: the last up to it, or else the first."""
        if not self.matched:
            return {}
        ties, tie = dict[str, str](), next(cycle for cycle in cycles if cycle in self.matched)
        for cycle in cycles:
            if cycle in self.matched:
                tie = cycle
            elif cycle in self.equivalent:
                tie = ties[self.equivalent[cycle]]
            ties[cycle] = tie
        return ties

    def origin(self, segment: Sequence[str], cycles: Sequence[str]) -> str:
        """The cycle at which a segment is standardised: the reference or its tie, or else its first."""
        origin = self.ties(cycles).get(self.reference, self.reference)
        return origin if origin in segment else segment[0]

    def links(self, cycles: Sequence[str]) -> tuple[ScaleLink, ...]:
        """Each cycle's link, which leads from a neighbour on the side of the cycle that sets the scale."""
        origin = 0 if self.on_bank else cycles.index(self.ties(cycles).get(cycles[0], self.reference))
        links = []
        for c, cycle in enumerate(cycles):
            if cycle in self.matched:
                links.append(ScaleLink(self.matched[cycle].kind, None))
            elif cycle in self.equivalent:
                links.append(ScaleLink(LinkKind.EQUIVALENT_GROUPS, self.equivalent[cycle]))
            elif c == origin:
                links.append(ScaleLink(LinkKind.BANK if self.on_bank else LinkKind.REFERENCE, None))
            elif c > origin or (c > 0 and cycles[c + 1] in self.equivalent):
                links.append(ScaleLink(LinkKind.COMMON_ITEMS, cycles[c - 1]))
            else:
                is_bridged = cycles[c + 1] in self.equivalent
                kind = LinkKind.EQUIVALENT_GROUPS if is_bridged else LinkKind.COMMON_ITEMS
                links.append(ScaleLink(kind, cycles[c + 1]))
        return tuple(links)

    def within(self, part: Sequence[str], cycles: Sequence[str]) -> "ScaleDefinition":
        """For a `part` of the cycles, standardised at the reference or, without that, at its first.

        Common items never link across a bridge, so `check` fails if the part spans one and lacks its samples.
        """
        bridges = [segment[0] for segment in self.segments(cycles) if set(segment) & set(part)][1:]
        reference = self.reference if self.reference in part else part[0]
        return ScaleDefinition(reference, equivalent={bridge: self.equivalent[bridge] for bridge in bridges})
