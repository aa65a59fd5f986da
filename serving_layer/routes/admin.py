"""The moderation calls. The app puts the whole router behind a moderator's or the admin token."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from serving_layer.backend import Backed, Backend
from serving_layer.http import admin_schemas as shapes
from serving_layer.http.problems import Problem, blaming
from serving_layer.http.tokens import Holder
from serving_layer.query.review import review_queue
from serving_layer.reconciliation import reconciling_decisions
from upswell.core.moderation.blocklist import read_blocks, unread_columns, write_blocks
from upswell.core.moderation.decisions import Action, BadDecision, Decision, asked, side_effect, typed
from upswell.core.windows import iso
from upswell.storage.decisions import decide, load_decisions, load_standing

Tag = Annotated[str, Path(description="A tag or search, in any spelling.", examples=["BadTag"])]
UserId = Annotated[str, Path(alias="userId", description="As in events.", examples=["user_17"])]
Limit = Annotated[int, Query(ge=1, le=1_000_000, description="The most rows; `total` counts all.")]
Containing = Annotated[str, Query(max_length=500, description="Only rows that contain this text.")]
CSV: dict[str, Any] = {"text/csv": {"schema": {"type": "string"}, "example": "hashtag,note\n#BadTag,Slur\n"}}
SPARSE: dict[str, Any] = {"response_model_exclude_none": True}

router = APIRouter(prefix="/api/v1/admin", tags=["Moderation"], lifespan=reconciling_decisions)


async def _body(request: Request) -> bytes:
    return await request.body()


def _tag_call(method: str, path: str, action: Action, description: str) -> None:
    """Adds a call that makes one decision about a tag."""

    def make(backend: Backed, by: Holder, tag: Tag, body: shapes.Note | None = None) -> shapes.Outcome:
        return _decide(backend, by, action, tag, body)

    router.add_api_route(path, make, methods=[method], name=action, description=description, **SPARSE)


@router.get("/blocks", response_model=shapes.Blocks, responses={200: {"content": CSV}})
def list_blocks(
    backend: Backed,
    q: Containing = "",
    limit: Limit = 1000,
    format: Annotated[Literal["json", "csv"], Query(description="`csv` exports every block.")] = "json",
) -> shapes.Blocks | Response:
    """The blocked tags, newest first."""
    found = load_decisions(backend.store(), "block", containing=q)
    if format == "csv":
        saved = {"Content-Disposition": 'attachment; filename="blocks.csv"'}
        return Response(write_blocks(found), media_type="text/csv", headers=saved)
    rows = [
        shapes.Block(hashtag=one.subject, note=one.note, by=one.by, at=iso(one.at)) for one in found[:limit]
    ]
    return shapes.Blocks(blocks=rows, total=len(found))


@router.post("/blocks", openapi_extra={"requestBody": {"content": CSV}}, **SPARSE)
def import_blocks(backend: Backed, by: Holder, body: Annotated[bytes, Depends(_body)]) -> shapes.Imported:
    """Adds the blocks of an export, or of a file with one tag a line. A bad line refuses the whole file."""
    with blaming("body"):
        blocks = read_blocks(body)
    return shapes.Imported(
        read=len(blocks), added=len(record(backend, by, blocks)), unread_columns=unread_columns(body) or None
    )


_tag_call(
    "PUT",
    "/blocks/{tag:path}",
    "block",
    "Shows a tag, and its aliases, nowhere. It need not have been used yet.",
)
_tag_call(
    "DELETE",
    "/blocks/{tag:path}",
    "unblock",
    "Lifts a block. The tag was counted all along, so it comes back whole.",
)


@router.get("/bans")
def list_bans(backend: Backed, q: Containing = "", limit: Limit = 1000) -> shapes.Bans:
    """The banned authors, newest first."""
    found = load_decisions(backend.store(), "ban", containing=q)
    rows = [
        shapes.Ban(user_id=one.subject, note=one.note, by=one.by, at=iso(one.at)) for one in found[:limit]
    ]
    return shapes.Bans(bans=rows, total=len(found))


@router.post("/bans")
def ban_many(backend: Backed, by: Holder, body: shapes.UserIds) -> shapes.Changed:
    """Bans many authors in one step. A bad id refuses them all."""
    with blaming("userIds"):
        bans = [asked("ban", user, note=body.note) for user in dict.fromkeys(body.user_ids)]
    return shapes.Changed(read=len(bans), changed=len(record(backend, by, bans)))


@router.put("/bans/{userId:path}", **SPARSE)
def ban(backend: Backed, by: Holder, user: UserId, body: shapes.Note | None = None) -> shapes.Outcome:
    """Takes back an author's posts: the last hour's within seconds, and older ones by the next batch run."""
    return _decide(backend, by, "ban", user, body)


@router.delete("/bans/{userId:path}", **SPARSE)
def unban(backend: Backed, by: Holder, user: UserId, body: shapes.Note | None = None) -> shapes.Outcome:
    """Lifts a ban, and counts the author's posts again."""
    return _decide(backend, by, "unban", user, body)


@router.get("/aliases")
def list_aliases(backend: Backed, q: Containing = "", limit: Limit = 1000) -> shapes.Aliases:
    """The aliases, newest first."""
    found = load_decisions(backend.store(), "alias", containing=q)
    rows = [
        shapes.Alias(hashtag=one.subject, target=one.target, note=one.note, by=one.by, at=iso(one.at))
        for one in found[:limit]
    ]
    return shapes.Aliases(aliases=rows, total=len(found))


@router.put("/aliases/{tag:path}", **SPARSE)
def alias(backend: Backed, by: Holder, tag: Tag, body: shapes.Target) -> shapes.Outcome:
    """Counts and shows a tag as another. Chains are followed, and a circle is refused."""
    return _decide(backend, by, "alias", tag, body, body.target)


_tag_call("DELETE", "/aliases/{tag:path}", "unalias", "Counts a tag as itself again.")


@router.get("/review")
def review(
    backend: Backed,
    region: Annotated[str, Query(description="Only this region. Default: all scopes.")] = "",
    lang: Annotated[str, Query(description="Only this language.")] = "",
    limit: Limit = 1000,
) -> shapes.Review:
    """The held tags and then the reported ones, by their authors, and the verdicts that stand."""
    verdicts = load_decisions(backend.store(), "approve", "reject")
    with blaming("lang" if lang and not region else "region"):
        found = review_queue(backend.views, region, lang)
    return shapes.Review(
        queue=found.held[:limit],
        total=len(found.held),
        scopes_left_out=found.scopes_left_out,
        decided=[
            shapes.Verdict(
                hashtag=one.subject,
                verdict="approved" if one.action == "approve" else "rejected",
                note=one.note,
                by=one.by,
                at=iso(one.at),
            )
            for one in verdicts[:limit]
        ],
    )


_tag_call("POST", "/review/{tag:path}/approve", "approve", "Lets a tag trend, and holds it no more.")
_tag_call(
    "POST",
    "/review/{tag:path}/reject",
    "reject",
    "Keeps a tag out of trends and suggestions. `sort=count` and the reports still show it.",
)
_tag_call("DELETE", "/review/{tag:path}", "reopen", "Takes back an approval or a rejection.")


def _decide(
    backend: Backend, by: str, action: Action, subject: str, body: shapes.Note | None, target: str = ""
) -> shapes.Outcome:
    try:
        decision = typed(action, subject, target, body.note if body else "")
        changed = bool(record(backend, by, [decision]))
    except BadDecision as error:
        raise Problem(422, error.reason, error.field) from None
    warning = side_effect(decision, load_standing(backend.store()))
    return shapes.Outcome(action=action, subject=decision.subject, changed=changed, warning=warning)


def record(backend: Backend, by: str, decisions: list[Decision]) -> list[Decision]:
    made = decide(backend.settings, backend.store(), backend.sender, decisions, by)
    backend.refresh()
    return made
