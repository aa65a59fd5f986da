"""TikTok and Instagram, as their sites and apps give posts and as scrapers save them."""

from upswell.formats.mapping.records import Mapping
from upswell.formats.platforms.platform import Platform, Shape, under

INSTAGRAM_EPOCH = 1_314_220_021_721

TIKTOK = Platform(
    "id desc createTime | id createTime challenges | aweme_id desc | id authorMeta"
    " | id create_time video_description | id create_time hashtag_names",
    "TikTok",
    Mapping(
        {
            "postId": "id | aweme_id",
            "hashtags": "challenges.title + textExtra.hashtagName | text_extra.hashtag_name"
            " + cha_list.cha_name | hashtags | hashtag_names",
            "text": "desc | text | video_description",
            "timestamp": "createTime | create_time | createTimeISO",
            "region": "locationCreated | region_code | region",
            "lang": "textLanguage | desc_language",
            "userId": "author.id | author.uid | authorId | authorMeta.id | author.uniqueId | authorMeta.name"
            " | username | author",
        },
        {
            "public": "!privateItem & !secret & !forFriend & !author.privateAccount & !author.secret"
            " & !authorMeta.privateAccount & !status.private_status"
        },
    ),
    lambda number: (number >> 32) * 1000,
)
INSTAGRAM = Platform(
    "code taken_at | pk taken_at | id taken_at caption.text | code pk caption | edge_media_to_caption"
    " | shortcode taken_at_timestamp | shortCode caption",
    "Instagram",
    Mapping(
        {
            # Every form has the code of a post's link, while its number is written in several ways.
            "postId": "code | shortcode | shortCode | pk | id",
            "number": "pk | id",
            "hashtags": "hashtags",
            "text": "caption.text | edge_media_to_caption.edges.node.text | caption_text | caption",
            "timestamp": "taken_at | taken_at_timestamp | timestamp | date | caption.created_at",
            "userId": under("user owner", "pk id")
            + " | ownerId | "
            + under("user owner", "username")
            + " | ownerUsername",
        },
        {"public": "!user.is_private & !owner.is_private & audience != besties"},
    ),
    lambda number: INSTAGRAM_EPOCH + (number >> 23),
)

SHAPES: list[Shape] = [TIKTOK, INSTAGRAM]
