"""Real servers, and clients for them."""
