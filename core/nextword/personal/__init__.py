"""Any model with one user's history mixed in. `nextword.personalize` makes one."""
