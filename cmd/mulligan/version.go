package main

import "runtime/debug"

// release is set by scripts/release.sh, through the linker.
var release string

// version is the release's, or else the module's as the go command recorded it.
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
