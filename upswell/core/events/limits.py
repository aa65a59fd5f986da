"""What one event or request may hold. Each limit lies well above what real platforms allow."""

MAX_EVENT_BYTES = 256 * 1024
MAX_REQUEST_BYTES = 32 * 1024 * 1024
MAX_NESTING = 256
MAX_TAGS = 500
MAX_TAG_LENGTH = 500  # characters, for a search query too
MAX_REGION_LENGTH = 256
MAX_REGION_DEPTH = 8
