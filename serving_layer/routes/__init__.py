"""The calls of the API. They only translate HTTP."""
