"""The moderation calls about people: who is behind a tag, who decided what, and erasure."""

from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from serving_layer.backend import Backed
from serving_layer.http import admin_schemas as shapes
from serving_layer.http.parameters import Kind, Where, WindowName
from serving_layer.http.problems import Problem, blaming
from serving_layer.http.tokens import Holder
from serving_layer.query.authors import find_authors
from serving_layer.routes.admin import Containing, Limit, Tag, UserId, record
from upswell.core.moderation.decisions import Action
from upswell.core.windows import WINDOWS, iso
from upswell.storage import erasures
from upswell.storage.decisions import load_log, load_rules, undos

Offset = Annotated[int, Query(ge=0, description="Rows to skip.")]

router = APIRouter(prefix="/api/v1/admin", tags=["Moderation"])


@router.get("/hashtags/{tag:path}/authors")
def list_authors(
    backend: Backed,
    tag: Tag,
    where: Where,
    window: WindowName = "1h",
    kind: Kind = "post",
    limit: Limit = 1000,
    offset: Offset = 0,
) -> shapes.Authors:
    """The accounts behind a tag or search, most posts first. `POST /bans` bans any number of them."""
    rules = load_rules(backend.store())
    found = find_authors(backend.settings, rules, tag, WINDOWS[window], where.region, where.lang, kind)
    return shapes.Authors(
        authors=[shapes.Author(**asdict(one)) for one in found.accounts[offset : offset + limit]],
        total=len(found.accounts),
        anonymous_posts=found.anonymous_posts,
        window=window,
        start=iso(found.start),
        complete=found.complete,
    )


@router.get("/log")
def log(
    backend: Backed,
    q: Containing = "",
    action: Annotated[Literal[Action, ""], Query(description="Only this action.")] = "",
    by: Annotated[str, Query(description="Only this moderator's decisions.")] = "",
    limit: Limit = 100,
    offset: Offset = 0,
) -> shapes.Log:
    """Every decision and every lifting, newest first."""
    found = load_log(backend.store(), q, action, by)
    return shapes.Log(log=list(map(shapes.Logged.of, found[offset : offset + limit])), total=len(found))


@router.post("/log/undo")
def undo(backend: Backed, by: Holder, body: shapes.Undo) -> shapes.Changed:
    """Goes back to what stood before each of these entries. If one can't be undone, none is."""
    with blaming("ids"):
        wanted = undos(backend.store(), body.ids, body.note)
    return shapes.Changed(read=len(wanted), changed=len(record(backend, by, wanted)))


@router.delete("/users/{userId:path}", status_code=202)
def erase(backend: Backed, by: Holder, user: UserId) -> shapes.Erasure:
    """Erases a user, for good. The stream starts at once, and the tables follow in the next batch run."""
    with blaming("userId"):
        erasures.request(backend.settings, backend.store(), backend.sender, [user], by)
    backend.refresh()
    return erasure(backend, user)


@router.get("/users/{userId:path}")
def erasure(backend: Backed, user: UserId) -> shapes.Erasure:
    """How far a user's erasure has come, and what it has removed."""
    if (found := erasures.status(backend.settings, backend.store(), user)) is None:
        raise Problem(404, "has not been erased", "userId")
    return shapes.Erasure(
        status="done" if found.tables_done and found.stream_done else "pending",
        pseudonym=found.name,
        asked_at=iso(found.asked_at),
        removed=shapes.Removed(messages=found.messages, posts=found.posts, decisions=found.decisions),
        kafka_expires_at=iso(found.kafka_expires_at) if found.kafka_expires_at else None,
    )
