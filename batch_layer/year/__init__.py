"""The year in review: daily counts choose each list, and the uses give its authors and spellings."""
