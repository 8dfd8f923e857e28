"""Many scripts call this library to look for Spark, which they do not need here."""


def init(*_places: object, **_options: object) -> None:
    """Has no effect."""
