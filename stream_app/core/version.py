"""The release's version. The build reads it from here, and each partition records it for the offsets it processes."""

VERSION = "0.2.0"
