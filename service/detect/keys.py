"""What names a field."""

from colonnade.service.types.points import PLAIN_FIELD, Kind

FieldKey = tuple[str, int]  # A name and a kind: text and numbers under one name are two fields.
PLAIN_KEY: FieldKey = (PLAIN_FIELD, int(Kind.NUMBER))
