"""The `stabilizer` argument, which every public name takes."""

from cachekeel import Stabilizer


def checked(stabilizer: object) -> Stabilizer | None:
    if stabilizer is None or isinstance(stabilizer, Stabilizer):
        return stabilizer
    raise TypeError(
        f"`stabilizer` must be a cachekeel.Stabilizer or None, not {type(stabilizer).__name__}. "
        "Options go to the stabilizer, as in Stabilizer(split=True)."
    )
