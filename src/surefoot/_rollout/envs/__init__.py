"""Every kind of environment, behind two interfaces: `HostEnvs` and `JaxEnvs`."""
