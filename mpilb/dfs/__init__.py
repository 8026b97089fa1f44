"""The distributed file system: a name space in SQLite, and blocks on the hosts' own disks."""
