"""The `oci` sandbox: one container for each command, on Docker or Podman."""
