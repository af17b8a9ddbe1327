"""From the containers and files that users have to checked arrays."""
