"""A version's place in its model's release history."""

from collections.abc import Sequence

from breakeven.registry.history import Release
from breakeven.report.wording import percent


def standing_in_words(version: int | None, history: Sequence[Release]) -> tuple[bool, str]:
    """Return whether the version answers requests, and a sentence on its release status."""
    if version is None:
        return False, "This model is stored in no registry, and is not live."
    if not history:
        return False, "Whether this version is live is not known: the report was made without its release history."
    last = history[-1]
    if last.canary and last.canary.version == version:
        return True, (
            f"This version is a canary, for {percent(last.canary.share)} of the requests, since {_describe(last)}. "
            f"Version {last.version} answers the rest."
        )
    if last.version == version:
        since = max((i + 1 for i, release in enumerate(history) if release.version != version), default=0)
        beside = f" Version {last.canary.version} is a canary beside it." if last.canary else ""
        return True, f"This version is live, since {_describe(history[since])}.{beside}"
    served = [i for i, past in enumerate(history) if version in (past.version, past.canary and past.canary.version)]
    when = f"It was last served until {history[served[-1] + 1].at[:10]}" if served else "It has never been released"
    return False, f"This version is not live: version {last.version} is. {when}."


def _describe(release: Release) -> str:
    """Say how, when, by whom and why a release was made."""
    how = "a rollback" if release.action == "rollback" else "a forced release" if release.forced else "its release"
    return f"{how} on {release.at[:10]} by {release.by}" + (f" (“{release.reason}”)" if release.reason else "")
