"""Other engines, each doing only the top 50 tags per region over 5 minutes sliding by the minute."""
