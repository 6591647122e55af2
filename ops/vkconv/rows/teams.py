"""How many invocations share a row: the host's side of team.glsl."""

from typing import NamedTuple

from vkconv import boxes
from vkconv.schedule import ceil_div
from vkrt import DeviceInfo

MAX_LENGTH = 1 << 20
"""Of a row that one team takes. It keeps each member's sums and loops under 16,384 steps."""

_INVOCATIONS = 128
_BUSY_INVOCATIONS = 1024  # For each core of a GPU.


class Teams(NamedTuple):
    teams: int
    members: int
    across: bool

    @classmethod
    def of(cls, info: DeviceInfo, rows: int, steps: int, across: bool = False) -> "Teams":
        """For rows that take so many steps. With `across`, neighbours are in different rows."""
        if info.kind == "cpu":  # Barriers are dear, and a few invocations fill a core.
            wanted, invocations = 1 if rows >= 16 else 8, 16
        else:
            filling = _BUSY_INVOCATIONS * (info.cores or 16) // rows
            wanted, invocations = min(filling, 16) if across else max(filling, 32), _INVOCATIONS
        wanted = max(min(wanted, steps // 4), ceil_div(steps, 8192), 1)
        members = min(1 << (wanted - 1).bit_length(), _INVOCATIONS)
        return cls(max(1, invocations // members), members, across)

    @property
    def invocations(self) -> int:
        return self.teams * self.members

    @property
    def constants(self) -> dict[str, float]:
        return {"TEAMS": self.teams, "MEMBERS": self.members, "ACROSS": self.across}

    def grid(self, rows: int) -> tuple[int, int, int]:
        return ceil_div(rows, self.teams), 1, 1

    def most_rows(self, info: DeviceInfo, length: int, work: float) -> int:
        """In one dispatch, given the work for each element."""
        length = max(length, 1)
        return min(boxes.most(info, self.teams, length * work), max(1, (1 << 26) // length))
