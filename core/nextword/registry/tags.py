"""The tags of names and versions, within the limits that Unity Catalog sets on them."""

from collections.abc import Mapping

from nextword.registry.store import UNITY_CATALOG, registry_uri

MOST_TAGS = 50  # on one name or version in Unity Catalog
MOST_CHARACTERS = 1000  # in one value there


def is_unity_catalog() -> bool:
    return registry_uri().startswith(UNITY_CATALOG)


def tag_key(key: str) -> str:
    """Return the key under which the registry holds a tag. Unity Catalog refuses dots in keys."""
    return key.replace(".", "_") if is_unity_catalog() else key


def as_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {tag_key(key): value for key, value in tags.items()}
