"""Static memory planning: tensors with disjoint lifetimes share offsets in one array."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass
class Allocation:
    size: int
    first_use: int
    last_use: int
    offset: int = 0

    def overlaps_lifetime(self, other: "Allocation") -> bool:
        return self.first_use <= other.last_use and other.first_use <= self.last_use


def assign_offsets(allocations: Collection[Allocation]) -> int:
    """Set each `offset` by first fit, largest allocation first. Returns the array's length."""
    assigned: list[Allocation] = []
    for allocation in sorted(allocations, key=lambda allocation: -allocation.size):
        live_allocations = filter(allocation.overlaps_lifetime, assigned)
        for other in sorted(live_allocations, key=lambda other: other.offset):
            if allocation.offset + allocation.size <= other.offset:
                break
            allocation.offset = max(allocation.offset, other.offset + other.size)
        assigned.append(allocation)
    return max((allocation.offset + allocation.size for allocation in assigned), default=0)
