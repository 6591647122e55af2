"""How many invocations share a row: the host's side of team.glsl."""

from typing import NamedTuple

from vkconv.kernels import serial, split
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div
from vkrt import DeviceInfo

MAX_LENGTH = 1 << 20
"""The longest row that one team takes. It keeps each member's loops under 16,384 steps."""

_INVOCATIONS = 128
_BUSY_INVOCATIONS = 1024  # For each core of a GPU.
# The most members, and the fewest teams: 8 vectors fill a cache line.
_ACROSS_MEMBERS, _ACROSS_TEAMS = 32, 8
_BATCH = 4
_BLOCK = 64  # The terms in a block of team.glsl's sums.


class Teams(NamedTuple):
    teams: int
    members: int
    across: bool = False
    lanes: int = 0
    """The size of the subgroups within which members shuffle, or 0 if they don't."""
    batch: int = 1
    long: bool = False

    @classmethod
    def of(cls, target: Target, rows: int, steps: int, across: bool = False) -> "Teams":
        """The teams for rows of `steps` accesses each. With `across`, neighbours in memory are in
        different rows.
        """
        on_cpu, most = target.policy.serial, _most_invocations(target)
        if on_cpu:  # Barriers are costly, and a few invocations fill a core.
            wanted, invocations = 1 if rows >= 16 else 8, 16
        else:
            filling = _BUSY_INVOCATIONS * target.cores // rows
            wanted = min(filling, _ACROSS_MEMBERS) if across else max(filling, 32)
            invocations = _INVOCATIONS
        wanted = max(min(wanted, steps // _BATCH), ceil_div(steps, 8192), 1)
        members = min(1 << (wanted - 1).bit_length(), most)
        if across and not on_cpu:
            invocations = max(invocations, min(_ACROSS_TEAMS * min(members, _ACROSS_MEMBERS), most))
        teams, each = max(1, invocations // members), ceil_div(steps, members)
        lanes = shuffle_lanes(target, teams * members) if members > 1 else 0
        batch = 1 if each == 1 else _BATCH
        return cls(teams, members, across, lanes, batch, each > _BLOCK)

    @property
    def invocations(self) -> int:
        return self.teams * self.members

    @property
    def constants(self) -> dict[str, float]:
        return {
            "TEAMS": self.teams,
            "MEMBERS": self.members,
            "ACROSS": self.across,
            "BATCH": self.batch,
            "LONG": self.long,
            **({"SUBGROUP": self.lanes} if self.lanes else {}),
        }

    def grid(self, rows: int) -> tuple[int, int, int]:
        return ceil_div(rows, self.teams), 1, 1

    def work(self, info: DeviceInfo, rows: int, each: float) -> float:
        """The work of one dispatch, given the work for each row."""
        return serial.work(info, rows * each, each / self.members)

    def most_rows(self, info: DeviceInfo, length: int, work: float) -> int:
        """The most rows in one dispatch, given the work for each element."""
        length = max(length, 1)
        return min(split.most(info, self.teams, length * work), max(1, (1 << 26) // length))


def vector_widths(length: int, inner: int, *offsets: int) -> tuple[int, int]:
    """The neighbours that one access to x[outer][length][inner] takes, on each of the two axes."""
    vector_width = 1 if any(n % 4 for n in (inner if inner > 1 else length, *offsets)) else 4
    return (1, vector_width) if inner > 1 else (vector_width, 1)


def _most_invocations(target: Target) -> int:
    most = min(target.policy.team_invocations, target.info.max_invocations)
    return 1 << most.bit_length() - 1


def shuffle_lanes(target: Target, invocations: int) -> int:
    """The subgroup size for shuffles, or 0 if it cannot be pinned. A subgroup that is not pinned
    may be partial, or have another size than the device reports.
    """
    low, high = target.info.subgroup_range
    lanes = min(max(target.policy.team_lanes, low), high)
    usable = target.shuffles and not target.policy.serial
    return lanes if usable and target.info.can_pin(lanes, invocations) else 0
