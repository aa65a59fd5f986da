"""HTTP plumbing: middleware, tokens, errors, and the shapes of requests and answers."""
