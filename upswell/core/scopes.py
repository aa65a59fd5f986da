"""A scope is one ranking's audience: everyone, a region or a language, for posts or for searches."""

GLOBAL = "global"
REGION = "region:"
LANGUAGE = "lang:"
SEARCH = "search:"


def scope_name(region: str | None = None, lang: str | None = None, kind: str = "post") -> str:
    """Takes a region or a language as `places` normalises them."""
    if lang:
        name = LANGUAGE + lang
    elif region and region != GLOBAL:
        name = REGION + region
    else:
        name = GLOBAL
    return SEARCH + name if kind == "search" else name


def scopes_of(region: str | None, lang: str | None, kind: str = "post") -> list[str]:
    """Every scope that a post counts in, parents first."""
    steps = region.split("/") if region else []
    paths = ["/".join(steps[:depth]) for depth in range(len(steps) + 1)]
    names = [scope_name(region=path, kind=kind) for path in paths]
    if lang:
        names.append(scope_name(lang=lang, kind=kind))
    return list(dict.fromkeys(names))
