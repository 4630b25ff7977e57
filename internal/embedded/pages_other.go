//go:build !linux

package embedded

func releasePages(uintptr, int64) {}
