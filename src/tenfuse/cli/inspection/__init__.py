"""`tenfuse inspect`: the facts about an engine, as JSON, as text and as a page."""
