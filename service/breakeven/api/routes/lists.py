"""The routes that show and change lists."""

from typing import Annotated, TypedDict

from fastapi import APIRouter, Query, Request
from msgspec import Struct, ValidationError, convert
from pydantic import BaseModel, Field

from breakeven.api.codecs.json_text import parse_json
from breakeven.api.responses import JsonRoute
from breakeven.api.routes.monitoring import Text, log_of
from breakeven.api.routes.queries import body_of, queued, worker_of
from breakeven.errors import InputError
from breakeven.log.replies import ListChange, ListPage, ListSize

router = APIRouter(prefix="/lists", tags=["lists"], route_class=JsonRoute)


class Lists(TypedDict):
    lists: list[ListSize]


class ListQuery(BaseModel, extra="forbid"):
    after: Annotated[Text, Field(description="The last value of the page before")] = None
    limit: Annotated[int, Field(ge=1, le=10_000)] = 1000


class ListChanges(Struct, forbid_unknown_fields=True):
    """`add` creates the list if need be. `expires` says how long the added values stay, such as 7d."""

    add: list[str | int | float | bool] | None = None
    remove: list[str | int | float | bool] = []
    expires: str | None = None


@router.get("")
@queued("lists")
def lists(request: Request) -> Lists:
    """Every list, with its number of entries."""
    log = log_of(request)
    from breakeven.log.lists import list_sizes

    return {"lists": list_sizes(log)}


@router.get("/{list_name}")
@queued("lists")
def entries(request: Request, list_name: str, query: Annotated[ListQuery, Query()]) -> ListPage:
    """A list's entries, a page at a time."""
    log = log_of(request)
    from breakeven.log.lists import list_entries, list_size

    return {**list_size(log, list_name), "values": list_entries(log, list_name, query.after or "", query.limit)}


@router.post("/{list_name}")
@queued("lists")
def change(request: Request, list_name: str) -> ListChange:
    """Add and remove values. Every worker's next decision sees the change."""
    log = log_of(request)
    from breakeven.log.lists import change_list

    try:
        changes = convert(parse_json(body_of(request), worker_of(request).settings.max_rows), ListChanges)
    except (ValidationError, UnicodeError):
        raise InputError(
            'the body must be {"add": [VALUE, ...], "remove": [VALUE, ...], "expires": "7d"}, or a part of that'
        ) from None
    return change_list(log, list_name, changes.add, changes.remove, changes.expires)
