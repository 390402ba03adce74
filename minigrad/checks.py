"""Validation of common argument types, with uniform error messages."""

from numbers import Integral


def check_count(name: str, value: object, minimum: int = 1, *, optional: bool = False) -> None:
    """Raise ValueError unless `value` is an integer ≥ `minimum`, or is None and `optional`."""
    if optional and value is None:
        return
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise ValueError unless `value` is in `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_bool_or_auto(name: str, value: object) -> None:
    """Raise ValueError unless `value` is True, False or "auto"."""
    if value not in (True, False, "auto"):
        raise ValueError(f'{name} must be True, False or "auto", not {value!r}')
