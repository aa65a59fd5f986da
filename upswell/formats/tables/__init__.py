"""Tables to events: CSV, Parquet and workbooks, with their columns matched by name."""
