"""What commands wrote to files that run later: kept in copies until the user accepts it."""
