"""Finding the secrets in variables and files, and making a stand-in for each."""
