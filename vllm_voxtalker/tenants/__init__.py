"""Who the tenants are: their file, and whose each stored folder is. The commands use it too."""
