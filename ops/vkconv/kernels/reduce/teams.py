"""How many invocations share a row: the host's side of team.glsl."""

from typing import NamedTuple

from vkconv.kernels import serial
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div
from vkrt import DeviceInfo

_INVOCATIONS = 128
_BUSY_INVOCATIONS = 1024  # For each core of a GPU.
_ACROSS_MEMBERS = 32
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
    def of(
        cls,
        target: Target,
        rows: int,
        steps: int,
        across: bool = False,
        side: int = 8,
        most_each: int = 8192,
    ) -> "Teams":
        """The teams for rows of `steps` accesses, up to `most_each` for a member if possible.

        With `across`, neighbours in memory are in different rows, and `side` teams fill a line.
        """
        if target.policy.serial:  # Barriers are costly, and a few invocations fill a core.
            wanted, invocations, side = 1 if rows >= 16 else 8, 16, 1
        else:
            filling = _BUSY_INVOCATIONS * target.cores // rows
            wanted = min(filling, _ACROSS_MEMBERS) if across else max(filling, 32)
            invocations, side = _INVOCATIONS, side if across else 1
        batch = target.policy.team_batch
        wanted = max(min(wanted, steps // batch), ceil_div(steps, most_each), 1)
        members = min(power_of_2(wanted), most_invocations(target) // side)
        teams, each = max(side, invocations // members), ceil_div(steps, members)
        lanes = shuffle_lanes(target, teams * members) if members > 1 else 0
        return cls(teams, members, across, lanes, 1 if each == 1 else batch, each > _BLOCK)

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


def power_of_2(least: int) -> int:
    return 1 << (least - 1).bit_length()


def most_invocations(target: Target) -> int:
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
