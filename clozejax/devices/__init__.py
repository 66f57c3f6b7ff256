"""The mesh, the hosts, and the precision and kernel that suit a device."""
