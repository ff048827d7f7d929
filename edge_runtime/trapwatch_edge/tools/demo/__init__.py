"""The whole chain on one machine: a camera, the daemon, a broker and the subscriber."""
