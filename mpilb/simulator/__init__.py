"""The real scheduler on virtual time, with make-believe workers, disks and links."""
