"""From the broker into the database, with nothing lost and nothing stored twice."""
