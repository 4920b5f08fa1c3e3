"""Where the time went: two cells' profiles compared, put in words, and drawn."""
