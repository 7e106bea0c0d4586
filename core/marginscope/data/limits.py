"""How much an import may hold."""

from dataclasses import dataclass

from marginscope.errors import TooLargeError


@dataclass(frozen=True)
class Limits:
    """The server fills these from its settings of the same names."""

    max_unpacked_bytes: int = 16 * 2**30
    max_archive_members: int = 2_000_000
    max_image_pixels: int = 64_000_000
    max_dataset_bytes: int = 4 * 2**30
    max_table_cells: int = 60_000_000

    def check(self, limit: str, amount: int, subject: str, remedy: str = "") -> None:
        refuse_above(getattr(self, limit), limit, amount, subject, remedy)


def refuse_above(allowed: int, setting: str, amount: int, subject: str, remedy: str = "") -> None:
    if amount > allowed:
        unit = setting.rpartition("_")[2]
        raise TooLargeError(
            f"{subject} is beyond the limit of {allowed:,} {unit} (MARGINSCOPE_{setting.upper()}). "
            f"{remedy}".rstrip()
        )
